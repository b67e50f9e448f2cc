//! A cluster that was described by hand.

use super::rig::{CONF, GPU_NODE, RESTARTS, Slurm, lab};
use crate::common::site::CONFIG;

const GRES: &str = "/etc/slurm/gres.conf";

pub fn hand_written_mistakes_and_their_cure(release: &str) {
    let host = lab(release, &[]);
    let node =
        "NodeName=node[05-06] CPUs=32 Boards=1 SocketsPerBoard=2 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:tesla:4";
    host.ok(&format!("printf '%s\\n' GresTypes=gpu '{node}' 'PartitionName=GPU Nodes=node[05-07]' >>{CONF}"));
    host.write(
        "/etc/slurm/gres.conf",
        "Name=gpu Type=tesla File=/dev/nvidia[0-1] CPUs=0,1\nName=gpu Type=tesla File=/dev/nvidia[2-3] CPUs=2,3\n",
    );
    let mut slurm = Slurm::with_options(&host, "");
    slurm.site.start();
    ["node05", "node06"].iter().for_each(|node| slurm.plug_in(node, GPU_NODE));
    let findings =
        ["slurm.conf:21: no NodeName line defines node07", "gres.conf:2: CPUs=2,3 puts its GPUs on socket 0"];
    let plan = slurm.site.admin("plan").exits(3).says(findings[0]).says(findings[1]).stdout;
    assert!(!plan.contains("Boards") && !plan.contains("rejects"), "{plan}");

    // The partition does kill the controller, and the plan does not need one.
    host.run("slurm-lab restart controller; while scontrol ping; do sleep 0.1; done");
    assert!(host.read("/var/log/slurm/controller.log").contains("node07"));
    let plan =
        slurm.site.admin("plan").exits(3).says(findings[0]).says(findings[1]).says("from the files alone").stdout;

    let after = |mark: &str| {
        plan.lines().filter_map(|line| Some(format!("{}\n", line.split_once(mark)?.1))).collect::<String>()
    };
    host.write("/etc/slurm/gres.conf", after("right line for gres.conf: "));
    host.write(CONF, host.read(CONF).replace("PartitionName=GPU Nodes=node[05-07]\n", &after("use the line: ")));
    slurm.daemons("start", "controller");
    slurm.daemons("start", "node[05-06]");
    slurm.wait_for_state("node05", "IDLE");
    slurm.fill_gpus("node05", "-p GPU --cpus-per-gpu=2");
    slurm.site.admin("plan").exits(0);
    host.ok("! ls /etc/slurm | grep hwmuster");
}

pub fn hand_written_nodes_are_fenced_for_their_own_hardware_alone(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, "");
    host.ok(&format!(
        "echo 'NodeName=n[1-3] Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:4' >>{CONF}
         printf 'NodeName=n[1-3] Name=gpu File=/dev/nvidia[%s] Cores=%s\\n' 0-1 0-7 2-3 0-7 >>/etc/slurm/gres.conf
         for n in n1 n2 n3; do cp {GPU_NODE} /etc/slurm-lab/$n.xml; done; slurm-lab restart controller 'n[1-3]'"
    ));
    slurm.site.start();
    let mut reports = ["n1", "n2", "n3"].map(|node| slurm.report(node, [0, 1, 2, 3]));
    reports[2]["gpus"][3]["state"] = "lost".into();
    reports.iter().for_each(|report| slurm.send(report));
    slurm.wait_for_drain("n3", "hwmuster fault");

    // A swap means nothing to Slurm, whatever was wrong with the lines before. Other minors make them false.
    reports[0]["gpus"][0]["uuid"] = "GPU-spare".into();
    slurm.send(&reports[0]);
    slurm.send(&slurm.report("n2", [2, 3, 0, 1]));
    slurm.wait_for_drain("n2", "hwmuster change");
    // The lines still offer the GPU that this gives up.
    slurm.site.admin("accept n3").exits(0);
    assert_eq!(["n1", "n2", "n3"].map(|node| slurm.drained(node).is_some()), [false, true, true]);

    // A typo in the very line that is false mends nothing, in either mode.
    host.ok(&format!("sed -i 's/^mode = .*/mode = \"fence\"/' {CONFIG}"));
    for (file, right, typo) in [(GRES, "Cores=", "Cores "), (GRES, "File=", "Fiel="), (CONF, "Sockets=", "Sockets ")] {
        let text = host.read(file);
        host.write(file, text.replace(right, typo));
        slurm.site.admin("apply");
        host.write(file, text);
        slurm.site.admin("apply");
        assert_eq!(["n1", "n2"].map(|node| slurm.drained(node).is_some()), [false, true]);
    }

    // The cure counts once slurmd has read it.
    let job = slurm.submit_gpu_job("n2");
    let cure =
        "NodeName=n2 Name=gpu File=/dev/nvidia[2-3] Cores=0-7\nNodeName=n2 Name=gpu File=/dev/nvidia[0-1] Cores=8-15\n";
    host.write(GRES, host.read(GRES).replace("n[1-3]", "n[1,3]") + cure);
    slurm.site.admin("apply").says("n2: written, but not in effect yet").says("restart its slurmd");
    assert_eq!(slurm.job_state(job), "PENDING");
    host.ok(if release == "bookworm" { "slurm-lab restart n2 controller" } else { "scontrol reconfigure" });
    slurm.given(job);
}

pub fn lines_that_slurm_takes_hold_up_no_write(release: &str) {
    let host = lab(release, &[]);
    let function = if release == "bookworm" { "" } else { "PartitionName=typed Nodes=feature{a100}" };
    let lines =
        format!("MaxNodeCount=20\nDownNodes=gone7 State=DOWN Reason=gone\nNodeName=192.0.2.1,localhost\n{function}\n");
    host.write(CONF, host.read(CONF) + &lines);
    let mut slurm = Slurm::init(&host, RESTARTS);
    host.ok(&format!("scontrol create NodeName=n9 State=CLOUD; echo PartitionName=later Nodes=n9 >>{CONF}"));
    slurm.daemons("restart", "controller");
    slurm.site.start();
    slurm.bring_up(&["n1"], GPU_NODE);
    slurm.fill_gpus("n1", "--cpus-per-gpu=2");
    slurm.site.admin("plan").exits(0);

    // Slurm takes this line too, and then finds no GPU.
    host.write(GRES, host.read(GRES) + "NodeName=n2 Name=gpu\u{a0}File=/dev/nvidia0\n");
    slurm.site.admin("plan").exits(3).says("gres.conf:2: the line has a no-break space");
}
