//! A new cluster of four CPU nodes and two GPU nodes.

use super::rig::{CONF, CPU_NODE, GPU_NODE, GRES_FILE, NODES_FILE, RESTARTS, Slurm, lab};
use crate::common::{site::CONFIG, wait_until};

pub fn from_agents_to_jobs(release: &str) {
    let host = lab(release, &[]);
    host.ok(&format!(
        "slurm-lab stop controller; rm -r /var/spool/slurm/state/*; sed -i '/^NodeName\\|^PartitionName/d' {CONF}"
    ));
    let mut slurm = Slurm::with_options(&host, "");
    for advice in ["Include hwmuster-nodes.conf", "Include hwmuster-gres.conf", "GresTypes=gpu"] {
        assert!(
            format!("{}{}", slurm.site.init.stdout, slurm.site.init.stderr).contains(advice),
            "{:?}",
            slurm.site.init
        );
    }
    host.ok(&format!("printf '%s\\n' GresTypes=gpu 'Include hwmuster-nodes.conf' >>{CONF}"));
    host.write("/etc/slurm/gres.conf", "Include hwmuster-gres.conf\n");
    let theirs = host.read(CONF);
    slurm.site.set("slurm", RESTARTS);
    slurm.site.configure("[slurm.partitions]");
    slurm.site.start();
    slurm.bring_up(&["node01", "node02", "node03", "node04"], CPU_NODE);
    slurm.bring_up(&["node05", "node06"], GPU_NODE);
    let dialect = if release == "bookworm" { release } else { "trixie" };
    insta::assert_snapshot!(format!("files-{dialect}"), host.read(NODES_FILE) + &host.read(GRES_FILE));

    // The GPU jobs come first on one node, and last on the other.
    let mut jobs = slurm.fill_gpus("node05", "-p gpu").to_vec();
    for node in ["node05", "node06"] {
        let job = slurm.submit(&format!("-p cpu -w {node} -N1 -n24"));
        assert_eq!(slurm.given(job).cpus.len(), 24);
        jobs.push(job);
    }
    let excess = slurm.submit("-p cpu -w node06 -n1");
    jobs.extend(slurm.fill_gpus("node06", "-p gpu"));
    assert_eq!(slurm.job_state(excess), "PENDING");
    let whole = slurm.submit(if release == "bookworm" { "-p cpu-whole -N1 -n32" } else { "-p cpu -N1 -n32" });
    assert_eq!(slurm.given(whole).cpus.len(), 32);
    jobs.push(whole);

    slurm.bring_up(&["n7"], GPU_NODE);
    slurm.fill_gpus("n7", "-p gpu");
    assert!(jobs.iter().all(|&job| slurm.is_running(job)));
    let step = host.run_as_user("timeout 60 srun -p cpu -w node03,node04 -N2 printenv SLURMD_NODENAME | sort").exits(0);
    assert_eq!(step.stdout, "node03\nnode04\n", "{step:?}");
    host.ok("for file in /run/slurm-*.pid; do kill -0 $(cat $file); done; ! grep fatal /var/log/slurm/*.log");

    let before = host.ok("stat -c %y /etc/slurm/*; cat /var/log/slurm/control.log; scontrol show config | grep BOOT");
    slurm.site.admin("plan").exits(0);
    slurm.site.admin("apply").exits(0);
    assert_eq!(
        host.ok("stat -c %y /etc/slurm/*; cat /var/log/slurm/control.log; scontrol show config | grep BOOT"),
        before
    );
    assert_eq!(host.read(CONF), theirs);
}

/// Also: an audit writes nothing, a site can go on from it to write mode, and an empty store removes no node.
pub fn many_nodes_in_one_activation(release: &str) {
    let host = lab(release, &[]);
    let before = host.ok("ls -A /etc/slurm");
    let mut slurm = Slurm::with_options(&host, "");
    slurm.site.set("slurm", "restart_controller = 'slurm-lab restart controller'");
    slurm.site.start();
    let nodes = ["n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8"];
    nodes.iter().for_each(|node| slurm.plug_in(node, GPU_NODE));
    slurm.site.admin("plan").exits(3).says("Include hwmuster-nodes.conf").says("GresTypes=gpu").says("n[1-8]");
    assert_eq!(host.ok("ls -A /etc/slurm"), before);

    slurm.site.collector = None;
    host.ok(&format!("sed -i 's/^mode = .*/mode = \"write\"/' {CONFIG}"));
    slurm.site.admin("apply").says("Include hwmuster-nodes.conf");
    assert!(host.read(NODES_FILE).starts_with('#') && !host.read(NODES_FILE).contains("NodeName"));
    host.ok(&format!("printf '%s\\n' GresTypes=gpu 'Include hwmuster-nodes.conf' >>{CONF}"));
    host.ok("echo 'Include hwmuster-gres.conf' >/etc/slurm/gres.conf; slurm-lab restart controller");
    host.ok(": >/var/log/slurm/controller.log");
    slurm.site.start();
    slurm.site.wait_synced(&nodes);
    assert_eq!(host.ok("grep -c 'slurmctld version .* started' /var/log/slurm/controller.log"), "1\n");
    assert_eq!(host.ok(&format!("grep -o '^NodeName=[^ ]*' {NODES_FILE}")), "NodeName=n[1-8]\n");

    slurm.site.collector = None;
    host.ok("rm $(find site -name 'inventory.db*')");
    slurm.site.start();
    slurm.plug_in("n9", GPU_NODE);
    wait_until("Slurm has n9", || !slurm.node("n9", "State").is_empty());
    assert_eq!(host.ok(&format!("grep -o '^NodeName=[^ ]*' {NODES_FILE}")), "NodeName=n[1-9]\n");
}
