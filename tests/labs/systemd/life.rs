//! An installation from its first command to its removal, without a scheduler.

use super::{
    packages,
    rig::{AGENT, COLLECTOR, FOUR, Machine},
};
use crate::common::{
    data,
    kernel::KernelLog,
    nvml::{Error, Nvml, Scenario, Start},
};

const CONFIG: &str = "/etc/hwmuster/collector.toml";

/// The lines of the first block of code under the README's heading.
fn readme() -> Vec<String> {
    let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md")).unwrap();
    let block = text.split_once("\n## Install\n").unwrap().1.split("```").nth(1).unwrap();
    block.lines().skip(1).map(str::to_owned).collect()
}

pub fn the_readme_then_upgrade_kill_and_remove(release: &str) {
    let machine = Machine::boot(release);
    let (host, commands) = (&machine.host, readme());
    assert_eq!(commands.len(), 5);
    host.ok("cp ./*.deb /home/jobuser; echo 127.0.1.1 head >>/etc/hosts");
    commands.iter().for_each(|command| drop(host.run_as_user(command).exits(0)));
    machine.wait_for(&commands[4], "head");
    machine.wait_for(&format!("journalctl -u {COLLECTOR} -p info..info -o cat"), "\nhead: ");
    machine.wait_for(&format!("journalctl -u {AGENT}"), "head: the collector has the report");
    machine.wait_for_status(AGENT, "acknowledged by head:7443");
    machine.wait_for_status(COLLECTOR, "1 node, 0 needing attention");
    // A user's rank reads the agent's report, and so keeps none of its own. It gets a fresh /proc as the agent's sandbox
    // does, because nspawn has put another boot id over the kernel's.
    let rank = "cd; mkdir own; TMPDIR=own hwmuster bind --strict -- rmdir own";
    host.ok(&format!("unshare --mount-proc runuser -u jobuser -- sh -ec '{rank}'"));
    host.run(&format!("hwmuster agent --once --node stranger --topology {FOUR}")).exits(1);
    assert!(!host.ok("cat /run/hwmuster/report.json").contains("stranger"));
    host.run("hwmuster doctor").exits(0).says("may report as head").says("made as hwmuster");
    host.run("man hwmuster-token-create").exits(0).says("--output");
    [AGENT, COLLECTOR, "hwmuster-gate"].iter().for_each(|unit| machine.assert_hardened(unit));
    assert_eq!(
        host.run_as_user("find /etc/hwmuster /var/lib/hwmuster -type f -readable 2>&-").stdout.lines().count(),
        2
    );

    // A broken file fails the reload, and the collector goes on.
    let pid = machine.property(COLLECTOR, "MainPID");
    host.ok(&format!("echo '[[policy]]\nreserved_core = 1' >>{CONFIG}"));
    host.run(&format!("systemctl reload {COLLECTOR}")).exits(1);
    machine.wait_for(&format!("journalctl -u {COLLECTOR} -p err"), "The last good configuration stays in force");
    machine.wait_for_status(COLLECTOR, "configuration is refused");
    host.ok(&format!("sed -i 's/^reserved_core /reserved_cores /' {CONFIG}; systemctl reload {COLLECTOR}"));
    machine.wait_for(&format!("journalctl -u {COLLECTOR}"), "reloaded /etc/hwmuster/collector.toml");
    host.ok(&format!("kill -HUP {pid}; hwmuster agent --once"));
    assert_eq!(machine.property(COLLECTOR, "MainPID"), pid);

    upgrade(&machine, "deb", "dpkg -i");
    host.ok(&format!("systemctl start {AGENT}"));
    for unit in [AGENT, COLLECTOR] {
        machine.restarts(unit, || drop(host.ok(&format!("systemctl kill -s KILL {unit}"))));
    }
    // A frozen daemon is ended by the watchdog, here a short one.
    host.ok("mkdir /run/systemd/system/hwmuster-.service.d; cd /run/systemd/system/hwmuster-.service.d
        echo '[Service]\nWatchdogSec=5\nRestartSec=0' >short.conf; systemctl daemon-reload");
    host.ok(&format!("systemctl restart {COLLECTOR} {AGENT}"));
    let freeze = || drop(host.ok(&format!("systemctl kill -s STOP {COLLECTOR} {AGENT}")));
    machine.restarts(AGENT, || machine.restarts(COLLECTOR, freeze));
    assert!(host.ok("journalctl -u 'hwmuster*'").matches("Watchdog timeout").count() >= 2);
    machine.wait_for_status(AGENT, "acknowledged");

    remove(&machine, "apt-get remove -y hwmuster");
    host.run("dpkg -i next.deb; hwmuster nodes").exits(0).says("head");
    host.ok("apt-get purge -y hwmuster");
    assert_eq!(host.ok("find /etc /var/lib -name 'hwmuster*'"), "");
}

/// With the collector running and the agent stopped, which is how they must be afterwards.
fn upgrade(machine: &Machine, format: &str, command: &str) {
    let host = &machine.host;
    let built = tempfile::tempdir().unwrap();
    packages::build(built.path().to_str().unwrap(), "2", &[format]);
    let package = built.path().read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::copy(package, host.file(&format!("next.{format}"))).unwrap();
    host.ok(&format!("echo '# ours' >>/etc/hwmuster/agent.env; systemctl stop {AGENT}"));
    let kept = || host.ok("cat /etc/hwmuster/{agent.env,collector.toml,credential}; hwmuster history");
    let before = kept();
    machine.restarts(COLLECTOR, || drop(host.ok(&format!("{command} next.{format}"))));
    assert_eq!((kept(), machine.property(AGENT, "ActiveState")), (before, "inactive".into()));
    host.ok(&format!("systemctl is-enabled {AGENT}; hwmuster agent --once"));
}

fn remove(machine: &Machine, command: &str) {
    machine.host.ok(command);
    machine.wait_for(&format!("journalctl -n 5 -u {COLLECTOR}"), "Deactivated successfully");
    machine.host.run("pgrep -x hwmuster || ls /usr/bin/hwmuster").exits(2);
    machine.host.ok(&format!("ls /var/lib/hwmuster/inventory.db {CONFIG} /etc/hwmuster/trust/ca.key"));
}

/// The lab is Debian, so rpm cannot see the libraries that it has.
pub fn the_rpm_upgrades_and_is_removed_alike(release: &str) {
    let machine = Machine::boot(release);
    machine.host.ok("rpm -i --nodeps ./*.rpm");
    machine.host.ok("hwmuster init --listen 127.0.0.1:7443; hwmuster token create head >/etc/hwmuster/credential");
    machine.start();
    machine.wait_for("hwmuster nodes", "head");
    upgrade(&machine, "rpm", "rpm -U --nodeps");
    remove(&machine, "rpm -e hwmuster");
    assert_eq!(machine.host.ok("find /etc/systemd/system -path '*.wants/hwmuster*'"), "");
}

pub fn the_agent_sees_what_root_sees_and_a_late_driver(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    machine.init("");
    machine.agent_options("");
    machine.start();
    machine.wait_for_status(AGENT, "acknowledged");
    let mut stored = host.run("hwmuster show head --format json").json();
    stored.as_object_mut().unwrap().remove("collector");
    assert_eq!(stored, host.run("hwmuster --probe --format json").json());
    let pid = machine.property(AGENT, "MainPID");
    let process = host.ok(&format!("ps -o uid=,ni= {pid}"));
    assert!(matches!(process.split_whitespace().collect::<Vec<_>>()[..], [uid, "10"] if uid != "0"), "{process}");

    let healthy = Scenario::of_topology(&data(FOUR));
    let nvml = Nvml::install(host, "n1", &healthy.starting(Start::Fails(Error::DriverNotLoaded)));
    machine.agent_options(&format!("--node n1 --topology /scratch/{FOUR} {}", nvml.option()));
    host.ok(&format!("systemctl restart {AGENT}"));
    machine.wait_for_status(AGENT, "fault: driver-not-ready");
    machine.wait_for(&format!("journalctl -u {AGENT} -p warning..warning"), "driver-not-ready");
    nvml.set(&healthy);
    machine.wait_for("hwmuster show n1 --format json", &healthy.gpus[3].uuid);
    // Device files that a driver makes later are there, and no rule keeps the agent from them.
    let pid = machine.property(AGENT, "MainPID");
    host.ok(&format!("mknod -m 666 /dev/nvidia0 c 240 0; test -c /proc/{pid}/root/dev/nvidia0"));
    assert_eq!([machine.property(AGENT, "DevicePolicy"), machine.property(AGENT, "DeviceAllow")], ["auto", ""]);
}

pub fn the_agent_gets_the_kernels_log_where_there_is_one(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    machine.init("");
    machine.agent_options("--node n1");
    machine.start();
    machine.wait_for_status(AGENT, "acknowledged");
    // A fresh /proc shows the boot id that the agent's sandbox does.
    let beside_agent = |command: &str| host.run(&format!("unshare --mount-proc {command}"));
    beside_agent("hwmuster doctor").exits(0).says("the agent cannot read it");

    // The lab has no log, or `ln` would fail. Only root can open the stand-in.
    let log = KernelLog::file(host, "/dev/stand-in");
    host.ok(&format!(
        "chmod 600 /dev/stand-in; ln /dev/stand-in /dev/kmsg; systemctl daemon-reload; systemctl restart {AGENT}"
    ));
    beside_agent("hwmuster doctor").exits(0).says("the agent reads it");
    log.xid("0000:ee:00.0", 79);
    machine.wait_for_status(AGENT, "fault: xid-79");
    machine.assert_hardened(AGENT);
    let status = host.ok(&format!("cat /proc/{}/status", machine.property(AGENT, "MainPID")));
    assert!(status.contains("CapBnd:\t0000000000000000"), "{status}");

    host.ok(&format!("systemctl stop {AGENT}"));
    log.wrap();
    beside_agent("runuser -u jobuser -- hwmuster --probe").exits(3).says("xid-79");
    log.xid("0000:ee:00.0", 48);
    host.ok("systemctl start hwmuster-gate");
    machine.wait_for("journalctl -u hwmuster-gate | grep -c 'Xid 79\\|Xid 48'", "2");
    host.ok(&format!("systemctl start {AGENT}"));
    machine.wait_for_status(AGENT, "fault: xid-48; fault: xid-79");
}

pub fn root_acts_as_the_service_and_a_backup_restores_it(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    machine.init("");
    machine.start();
    machine.wait_for("hwmuster nodes", "n1");
    host.ok(&format!("systemctl stop {COLLECTOR}; umask 077; rm /var/lib/hwmuster/collector.lock"));
    host.ok("hwmuster hold n1; hwmuster certificate renew; hwmuster token create n2 -o n2; hwmuster token list");
    assert_eq!(host.ok("find /var/lib/hwmuster ! -user hwmuster"), "");
    host.ok(&format!("systemctl start {COLLECTOR}; hwmuster agent --once --credential n2 --node n2 --topology {FOUR}"));
    let may = |test: &str| host.run(&format!("runuser -u hwmuster -- test {test}")).code == Some(0);
    let trust =
        ["-r /etc/hwmuster/trust/tokens.db", "-w /etc/hwmuster/trust/tokens.db", "-r /etc/hwmuster/trust/ca.key"];
    assert_eq!(trust.map(may), [true, false, false]);

    // The backup of docs/operations.md, unpacked on a host whose accounts have other numbers.
    host.ok(&format!("systemctl stop {COLLECTOR}; tar -C / -cf backup.tar etc/hwmuster; rm -r /etc/hwmuster"));
    host.ok("cd /var/lib/hwmuster; rm inventory.db*; runuser -u hwmuster -- ln -s /etc/planted inventory.db");
    host.ok("tar -C / --no-same-owner -xf backup.tar");
    host.run("hwmuster nodes").exits(1).says("Permission denied").says("this ran as hwmuster");
    host.run("hwmuster doctor").exits(3).says("hwmuster grant");
    host.ok("test ! -e /etc/planted; touch /etc/planted");
    host.run("hwmuster grant").exits(1).says("must be no link");
    assert_eq!(host.ok("stat -c %U:%G /etc/planted"), "root:root\n");
    host.ok(&format!("rm -r /var/lib/hwmuster; hwmuster grant; systemctl daemon-reload; systemctl start {COLLECTOR}"));
    machine.wait_for("hwmuster nodes", "n1");
}

pub fn the_gate_holds_a_node_daemon_back(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    machine.init("");
    host.write("/etc/systemd/system/node.service", "[Service]\nExecStart=sleep infinity\n");
    for unit in ["node", "slurmd", "oar-node", "gridengine-exec"] {
        let dir = format!("/etc/systemd/system/{unit}.service.d");
        host.ok(&format!("mkdir {dir}; ln -s /usr/share/hwmuster/systemd/gate.conf {dir}; systemctl daemon-reload"));
        assert_eq!(machine.property(unit, "LoadState"), "loaded");
        assert!(["Wants", "After"].iter().all(|key| machine.property(unit, key).contains("hwmuster-gate.service")));
    }
    host.ok("systemctl start --no-block node");
    machine.wait_for("journalctl -u hwmuster-gate", "cannot reach the collector");
    assert_eq!(machine.property("node", "ActiveState"), "inactive");
    host.ok(&format!("systemctl start {COLLECTOR}"));
    machine.wait_for("systemctl show -p SubState node", "running");
    assert_eq!(machine.property("hwmuster-gate", "Result"), "success");

    host.ok(&format!("systemctl stop {COLLECTOR} node hwmuster-gate; echo GATE_TIME=1s >>/etc/hwmuster/agent.env"));
    host.ok("systemctl start node; systemctl is-active node; systemctl is-failed hwmuster-gate");
}

pub fn the_service_serves_the_page_and_logs_json_with_priorities(release: &str) {
    let machine = Machine::with_deb(release);
    let host = &machine.host;
    machine.init("");
    // As an upgrade finds it; the service cannot convert it. SQLite would follow a lab's path to this machine's root.
    let (tokens, copy) = (host.file("/etc/hwmuster/trust/tokens.db"), tempfile::NamedTempFile::new().unwrap());
    std::fs::copy(&tokens, &copy).unwrap();
    let downgrade = "ALTER TABLE tokens DROP COLUMN reader; PRAGMA user_version = 1";
    rusqlite::Connection::open(&copy).unwrap().execute_batch(downgrade).unwrap();
    std::fs::copy(&copy, &tokens).unwrap();
    host.ok(&format!(
        "sed -i 's/^#HWMUSTER_LOG/HWMUSTER_LOG/' /etc/hwmuster/agent.env
        echo '[Service]\nEnvironment=HWMUSTER_LOG_FORMAT=json' >/etc/systemd/system/{COLLECTOR}.service.d/override.conf
        systemctl daemon-reload"
    ));
    machine.start();
    for unit in [AGENT, COLLECTOR] {
        let warnings = format!("journalctl -u {unit} -p warning..warning -o cat | grep '^{{'");
        machine.wait_for(&warnings, r#""node":"n1","kind":"finding""#);
    }
    let curl = "curl -sf --cacert /etc/hwmuster/trust/ca.pem";
    machine.wait_for(&format!("{curl} https://127.0.0.1:7443/health"), "ok");
    host.ok("hwmuster token create --read --output reader");
    machine.wait_for(&format!("{curl} -u me:$(cat reader) https://127.0.0.1:7443/nodes/n1"), "Tesla M2090");
}

pub fn the_service_notifies_from_its_sandbox(release: &str) {
    let machine = Machine::with_deb(release);
    let (host, good) = (&machine.host, Scenario::of_topology(&data(FOUR)));
    let nvml = Nvml::install(host, "n1", &good);
    machine.init("");
    machine.agent_options(&format!("--node n1 --topology /scratch/{FOUR} {}", nvml.option()));
    // The collector's own port stands for a receiver whose certificate no public CA vouches for.
    let table =
        "[notify]\nwait = '1s'\ncommand = 'cat >>/var/lib/hwmuster/alerts'\nwebhook = 'https://127.0.0.1:7443/key'";
    host.write(CONFIG, format!("{}\n{table}\n", host.read(CONFIG)));
    host.ok(&format!("chgrp hwmuster {CONFIG}; chmod 640 {CONFIG}"));
    machine.start();
    machine.wait_for("hwmuster nodes", "n1");
    host.ok(&format!("systemctl reload {COLLECTOR}"));
    nvml.set(&good.without(3));
    machine.wait_for("cat /var/lib/hwmuster/alerts", "fault on `n1`");
    machine.wait_for(&format!("journalctl -u {COLLECTOR}"), "the webhook of [notify]: invalid peer certificate");
}
