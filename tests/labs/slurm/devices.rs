//! Which GPUs a job is given.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::rig::{GPU_NODE, GRES_FILE, NODES_FILE, RESTARTS, Slurm, lab};
use crate::common::{
    kfd::{self, AmdGpu},
    wait_until,
};

/// Judged by the device files that a job can open under `ConstrainDevices=yes`.
pub fn renumbering_gaps_and_mig(release: &str) {
    let host = lab(release, &[("LAB_CONFINE", "1")]);
    // Slurm shuts a job out only from the devices that it knows, so there are no others.
    host.ok("rm /dev/nvidia{4..15}; mv /dev/nvidia-caps /dev/later");
    let slurm = Slurm::start(&host);
    slurm.bring_up_with_driver("n1");
    // Fills the node with jobs for one device each, and gives what each can open, with its socket.
    let offered = |count: usize, line: &str| {
        wait_until(&format!("gres.conf has {line}"), || host.read(GRES_FILE).contains(line));
        slurm.site.wait_synced(&["n1"]);
        slurm.wait_for_state("n1", "IDLE");
        let jobs: Vec<_> = (0..count).map(|_| slurm.submit_gpu_job("n1")).collect();
        let given = jobs.iter().map(|&job| slurm.given(job));
        let seen: BTreeSet<_> = given
            .map(|it| format!("{} on {}", it.devices.join(" ").replace("/dev/", ""), it.cpus.first().unwrap() / 16))
            .collect();
        host.run_as_user(&format!("sbatch -w n1 --gres=gpu:{} --wrap true", count + 1)).exits(1);
        jobs.into_iter().for_each(|job| slurm.cancel(job));
        Vec::from_iter(seen)
    };

    let mut report = slurm.report("n1", [3, 2, 0, 1]);
    slurm.send(&report);
    assert_eq!(offered(4, "nvidia3 Cores=0-7"), ["nvidia0 on 1", "nvidia1 on 1", "nvidia2 on 0", "nvidia3 on 0"]);

    report["gpus"].as_array_mut().unwrap().remove(1);
    host.ok("rm /dev/nvidia2");
    slurm.send(&report);
    slurm.wait_for_drain("n1", "hwmuster fault");
    let cgroup = host.read("/etc/slurm/cgroup.conf");
    host.write("/etc/slurm/cgroup.conf", cgroup.replace("=yes", "=no"));
    slurm.site.admin("accept n1");
    slurm.site.admin("plan").exits(3).says("a gap at /dev/nvidia2").says("ConstrainDevices=yes");
    assert!(slurm.drained("n1").is_some(), "a node whose description is wrong stays closed");
    host.write("/etc/slurm/cgroup.conf", cgroup);
    slurm.site.admin("apply");
    assert_eq!(
        offered(
            3,
            "nvidia3 Cores=0-7 Flags=nvidia_gpu_env\nNodeName=n1 Name=gpu Type=tesla_m2090 File=/dev/nvidia[0-1]"
        ),
        ["nvidia0 on 1", "nvidia1 on 1", "nvidia3 on 0"]
    );

    let instance = |profile: &str, number: u32| -> Value {
        let capability = |minor: u32| format!("/dev/nvidia-caps/nvidia-cap{minor}");
        let devices = ["/dev/nvidia3".into(), capability(2 * number), capability(2 * number + 1)];
        json!({ "profile": profile, "gpu_instance": number, "compute_instance": 0, "devices": devices })
    };
    host.ok("mkdir /dev/nvidia-caps; mv /dev/later/nvidia-cap{2..5} /dev/nvidia-caps/");
    report["gpus"][0]["mig"] = json!([instance("1g.5gb", 1), instance("2g.10gb", 2)]);
    slurm.send(&report);
    let sliced = |first: u32| format!("nvidia3 nvidia-caps/nvidia-cap{first} nvidia-caps/nvidia-cap{} on 0", first + 1);
    assert_eq!(offered(4, "tesla_m2090_2g.10gb"), ["nvidia0 on 1".into(), "nvidia1 on 1".into(), sliced(2), sliced(4)]);

    report["gpus"][0]["mig"] = json!([]);
    slurm.send(&report);
    slurm.site.admin("accept n1");
    wait_until("the instances are gone", || !host.read(GRES_FILE).contains("nvidia3"));
    host.ok("rm -r /dev/nvidia-caps /dev/nvidia3");
    assert_eq!(
        offered(2, "last.\nNodeName=n1 Name=gpu Type=tesla_m2090 File=/dev/nvidia[0-1]"),
        ["nvidia0 on 1", "nvidia1 on 1"]
    );
}

/// Without a device cgroup, a job has only the number that it is told.
pub fn amd_jobs_are_told_rocms_index(release: &str) {
    let host = lab(release, &[]);
    let slurm = Slurm::start(&host);
    host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/n1.xml"));
    // Fills the node, and gives the socket of the job that is told each index.
    let sockets = |gpus: &[AmdGpu], count: usize, kind: &str| {
        slurm.site.agent(&kfd::install(&host, "n1", GPU_NODE, gpus)).exits(0);
        wait_until("Slurm has the GPUs", || slurm.node("n1", "Gres").starts_with(&format!("gpu:{kind}:{count}")));
        slurm.wait_for_state("n1", "IDLE");
        let jobs: Vec<_> = (0..count).map(|_| slurm.submit_gpu_job("n1")).collect();
        let given: BTreeSet<_> = jobs.iter().map(|&job| slurm.given(job)).map(|it| (it.gpus, it.cpus)).collect();
        jobs.into_iter().for_each(|job| slurm.cancel(job));
        assert!(given.iter().map(|(gpus, _)| gpus.clone()).eq((0..count as u32).map(|n| [n].into())), "{given:?}");
        Vec::from_iter(given.iter().map(|(_, cpus)| cpus.first().unwrap() / 16))
    };
    let [a, b, c, d] = kfd::addresses(&host, GPU_NODE).map(AmdGpu::at);
    assert_eq!(sockets(&[d.clone(), a.clone(), c.clone(), b.clone()], 4, "amd_instinct_mi300x"), [1, 0, 1, 0]);
    let halves = [c, d, b, a].map(|gpu| gpu.divided(2));
    assert_eq!(sockets(&halves, 8, "amd_instinct_mi300x_dpx_nps1"), [1, 1, 1, 1, 0, 0, 0, 0]);
}

/// Also: the cores that are kept for GPUs and those that are reserved for the system fit together.
pub fn linked_gpus_go_together(release: &str) {
    let host = lab(release, &[]);
    let mut slurm = Slurm::init(&host, RESTARTS);
    slurm.site.configure("[[policy]]\nhosts = 'n2'\ncores_per_gpu = 4\nreserved_cores = 2");
    slurm.site.start();
    host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/n1.xml"));
    let mut report = slurm.report("n1", [0, 1, 2, 3]);
    // All on one socket, since Slurm puts sockets before links.
    for (gpu, peer) in [(0, 3), (3, 0), (1, 2), (2, 1)] {
        report["gpus"][gpu]["local_cpus"] = "0-7,16-23".into();
        report["gpus"][gpu]["nvlinks"] =
            json!([{ "peer": report["gpus"][peer]["pci"], "links": 6, "via_switch": false }]);
    }
    slurm.send(&report);
    slurm.wait_for_state("n1", "IDLE");
    slurm.bring_up(&["n2"], GPU_NODE);
    assert_eq!(host.read(NODES_FILE).contains("RestrictedCoresPerGPU=3"), release != "bookworm");
    let pair = slurm.given(slurm.submit("-w n1 --gpus=2 --cpus-per-gpu=2")).gpus;
    assert!(pair == [0, 3].into() || pair == [1, 2].into(), "{pair:?}");
}

/// `AutoDetect=nvidia` reads these files of the driver's, and needs no library.
pub fn autodetect_agrees_with_our_node_line(release: &str) {
    let host = lab(release, &[]);
    host.ok("mount -t tmpfs tmpfs /proc/driver; mount -t tmpfs tmpfs /sys/bus/pci/drivers");
    let mut slurm = Slurm::init(&host, RESTARTS);
    host.write("/etc/slurm/gres.conf", "AutoDetect=nvidia\n");
    host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/n1.xml"));
    let mut report = slurm.report("n1", [0, 1, 2, 3]);
    for gpu in report["gpus"].as_array_mut().unwrap() {
        (gpu["model"], gpu["compute_capability"]) = ("NVIDIA A100-SXM4-40GB".into(), "8.0".into());
        let (pci, minor, cpus) = (gpu["pci"].as_str().unwrap(), &gpu["minor"], gpu["local_cpus"].as_str().unwrap());
        let (proc, sys) = (format!("/proc/driver/nvidia/gpus/{pci}"), format!("/sys/bus/pci/drivers/nvidia/{pci}"));
        host.ok(&format!("mkdir -p {proc} {sys}; echo {cpus} >{sys}/local_cpulist"));
        host.write(
            &format!("{proc}/information"),
            format!("Model: \t\t NVIDIA A100-SXM4-40GB\nDevice Minor: \t {minor}\n"),
        );
    }
    slurm.site.start();
    slurm.send(&report);
    slurm.wait_for_state("n1", "IDLE");
    assert_eq!(slurm.node("n1", "Gres"), "gpu:nvidia_a100-sxm4-40gb:4(S:0-1)");
    assert!(!host.read(GRES_FILE).contains("NodeName"));
    slurm.fill_gpus("n1", "--cpus-per-gpu=2");
    slurm.site.admin("plan").exits(0);
}

pub fn a_sliced_gpu_is_never_offered_whole(release: &str) {
    let host = lab(release, &[]);
    let slurm = Slurm::start(&host);
    let whole = slurm.bring_up_with_driver("n1");
    let mut sliced = whole.clone();
    sliced["gpus"][0]["mig"] = json!([]);
    slurm.send(&sliced);
    slurm.site.admin("accept n1");
    slurm.wait_for_plan("ConstrainDevices=yes");
    slurm.wait_for_drain("n1", "hwmuster");
    slurm.send(&whole);
    slurm.site.admin("accept n1");
    slurm.wait_for_state("n1", "IDLE");
}
