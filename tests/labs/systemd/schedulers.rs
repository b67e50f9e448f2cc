//! The packaged collector, under its unit and drop-in, writes to each real scheduler.

use super::rig::{COLLECTOR, FOUR, Machine};
use crate::slurm::rig::SHRINK_MEMORY;

const IN_SYNC: &str = "\"in_sync\": true";
const INCLUDES: &str = "printf '%s\\n' GresTypes=gpu 'Include hwmuster-nodes.conf' >>/etc/slurm/slurm.conf
    echo 'Include hwmuster-gres.conf' >/etc/slurm/gres.conf";

fn start(machine: &Machine, scheduler: &str, variables: &str) {
    machine.host.ok(&format!("{variables} /labs/{scheduler}/start.sh >lab.log 2>&1 || {{ cat lab.log; false; }}"));
}

/// Doctor is content, the sandbox still scores well, and the commands of root work beside the unit.
fn check_service(machine: &Machine, user: &str) {
    let host = &machine.host;
    host.run("hwmuster doctor").exits(0).says("ok       rights");
    machine.assert_hardened(COLLECTOR);
    let pid = machine.property(COLLECTOR, "MainPID");
    assert_eq!(host.ok(&format!("ps -o user= {pid}")).trim(), user);
    host.ok("hwmuster hold n1; hwmuster release n1; hwmuster apply");
}

pub fn the_unit_writes_to_oar(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    start(&machine, "oar", "LAB_HOSTS=n1");
    assert!(machine.init("--scheduler oar").contains("may now read /etc/oar/oar.conf"));
    machine.start();
    machine.wait_for("hwmuster nodes --format json", IN_SYNC);
    host.run_as_user("oarsub -t noop -l gpu=1 x").exits(0);
    machine.wait_for("oarstat -s -j 1", "Running");
    check_service(&machine, "hwmuster");
    host.run("hwmuster doctor").says("OAR version");
    host.run("chmod 600 /etc/oar/oar.conf; hwmuster doctor").exits(3).says("oar.conf").says("hwmuster grant");
}

pub fn the_unit_writes_to_grid_engine(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    start(&machine, "gridengine", "LAB_SIMULATED=n1");
    machine.init("--scheduler gridengine --mode write");
    host.run("hwmuster doctor").exits(3).says("GE 8.1.9").says("qconf -am hwmuster");
    host.ok("qconf -am hwmuster");
    machine.start();
    machine.wait_for("hwmuster nodes --format json", IN_SYNC);
    host.run_as_user("qsub -l gpu=4 -b y sleep 3600").exits(0);
    machine.wait_for("qstat -u '*' -s r", "all.q@n1");
    check_service(&machine, "hwmuster");
}

/// Slurm's controller runs under its own unit, as the user slurm, and is restarted through the shipped polkit rule.
pub fn the_unit_writes_to_slurm(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    start(&machine, "slurm", "LAB_HOSTS='n1 n2'");
    host.ok("slurm-lab stop controller");
    host.ok("sed -i 's/^SlurmUser=.*/SlurmUser=slurm/' /etc/slurm/slurm.conf
        chown -R slurm: /var/spool/slurm/state /var/log/slurm; systemctl start slurmctld");
    machine.wait_for("scontrol ping", "UP");
    host.ok(&format!("{SHRINK_MEMORY} {FOUR}"));
    assert!(machine.init("--scheduler slurm").contains("audit mode"));
    machine.start();
    machine.wait_for("hwmuster plan", "n1");
    host.run("hwmuster doctor").says("made as hwmuster").says("Slurm 22.05; its controller answers");

    host.ok("sed -i -e 's/^mode = .*/mode = \"write\"/' -e 's/^#restart_controller/restart_controller/' /etc/hwmuster/collector.toml");
    host.run("hwmuster doctor").exits(3).says("hwmuster is not SlurmUser").says("hwmuster grant");
    host.ok(&format!(
        "cp /usr/share/hwmuster/examples/50-hwmuster-slurm.rules /etc/polkit-1/rules.d
         systemctl stop {COLLECTOR}; hwmuster grant; hwmuster apply || test -e /etc/slurm/hwmuster-nodes.conf
         {INCLUDES}
         systemctl daemon-reload; systemctl restart slurmctld {COLLECTOR}"
    ));
    // This node is new to a collector that is already running, so nobody else can have written it.
    host.ok(&format!("cp {FOUR} /etc/slurm-lab/n2.xml; hwmuster agent --once --node n2 --topology {FOUR}"));
    machine.wait_for("scontrol show node n2", "Gres=gpu:");
    // This slurmd confines nothing, and refuses the cgroup2 that it would detect inside a host with both kinds.
    host.ok("echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf");
    host.ok("slurm-lab start n2 || { cat /var/log/slurm/n2.*; false; }");
    machine.wait_for("sinfo -h -n n2 -o %T.", "idle.");
    host.run_as_user("timeout 80 srun -w n2 --gres=gpu:2 printenv CUDA_VISIBLE_DEVICES").exits(0).says("0,1");
    assert_eq!(host.ok("stat -c %U /etc/slurm/hwmuster-* | uniq"), "slurm\n");
    host.run("runuser -u slurm -- mv /etc/slurm/slurm.conf /etc/slurm/other.conf").exits(1);
    check_service(&machine, "slurm");
}

pub fn the_unit_writes_to_a_slurm_that_runs_as_root(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    start(&machine, "slurm", "LAB_HOSTS=n1");
    host.run("hwmuster init --listen 127.0.0.1:7443 --state-dir /var/lib").exits(1).says("a folder of its own");
    assert!(machine.init("--scheduler slurm --mode write --state-dir /srv/inventory").contains("as the user root"));
    host.ok(&format!("{INCLUDES}; slurm-lab restart controller"));
    machine.start();
    machine.wait_for("cat /etc/slurm/hwmuster-nodes.conf", "NodeName=n1");
    host.ok("slurm-lab restart controller; scontrol show node n1");
    let status = host.ok(&format!("cat /proc/{}/status", machine.property(COLLECTOR, "MainPID")));
    assert!(status.contains("CapEff:\t0000000000000000"), "{status}");
    machine.assert_hardened(COLLECTOR);
}
