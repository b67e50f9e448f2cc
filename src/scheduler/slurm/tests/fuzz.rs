//! Damaged files and answers, through the parsers and the audit.

use super::{
    super::{
        Offline, Reported,
        journal::{FENCES_FILE, JOURNAL_FILE},
        pairs::Pairs,
    },
    *,
};
use crate::{
    fuzz::{commands, parts, target},
    scheduler::{Fence, FenceKind, Scheduler},
};

const FILES: &str = "GresTypes=gpu\nSlurmdParameters=l3cache_as_socket\nNodeName=DEFAULT Sockets=2 \\\n Boards=1 # c\n\
    NodeName=n[1-2] CPUs=32 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=120000 Gres=gpu:a:4 Reason=\"a b\"\n\
    NodeSet=s Nodes=n[1,2]\nPartitionName=p Nodes=s,n1 MaxCPUsPerNode=24\nInclude hwmuster-nodes.conf\n\n\
    NodeName=n1 Name=gpu Type=a File=/dev/nvidia[0-1] Cores=0-7 Links=-1,2,0,0\n\
    Name=gpu Type=a Count=2 File=/dev/nvidia2,/dev/nvidia3 CPUs=8,9\n\n\
    NodeName=n3 CPUs=32 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=9 Gres=gpu:a:4 CpuSpecList=0-1";
const MISTAKES: &str = "GresTypes=gpu\nTaskPlugin=task/cgroup\nNodeName=DEFAULT CPUs=64 \\\n RealMemory=200000 # c\n\
    NodeName=n[1-3] NodeAddr=a[1-3] Gres=gpu:a100:4,shard:8\nNodeName=n4\nPartitionName=p Nodes=n[1-5]\n\n\
    AutoDetect=nvml\nNodeName=n[1,3] AutoDetect=off Name=gpu Type=A100 File=/dev/nvidia[0-1] Cores=0-7 Count=3\n\
    NodeName=n[1,3] Name=gpu Type=v100 File=/dev/nvidia2 Links=0,0,-1,0,0 Flags=CountOnly\nName=shard\u{a0}Count=4\n\n\
    ConstrainDevices=yes\nTaskAffinity=no";
const OUR_NODES: &str = "NodeName=n[1-2] CPUs=32 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=9 \
    Gres=gpu:a:4 Features=f State=DRAIN Reason=\"hwmuster fault: x\" # cores_per_gpu=2\n\
    # Partitions for {\"gpu\":\"p\"}\nPartitionName=p Nodes=n[1-2] MaxCPUsPerNode=24";
const OUR_GRES: &str = "NodeName=n[1-2] Name=gpu Type=a File=/dev/nvidia[0-3] Cores=0-7";
const JOURNAL: &str = r#"{"delivered":5,"controller_start":1,"reverts":[1,2],"written":{"nodes":"","gres":""},
    "pending":{"n1":{"effect":"deep","delivered":5,"starts":{"controller":1,"slurmd":2}}}}"#;
const FENCES: &str =
    r#"{"drains":{"n1":"hwmuster fault: x"},"retired":["n4"],"loaded":{"n3":{"slurmd":2,"lines":"x"}},"serial":1}"#;
const CONTROLLER: &str = include_str!("../../../fuzz/slurm.txt");

fn read(folder: &Folder, transcript: &str) -> Option<Cluster> {
    commands::play(transcript);
    let dir = folder.0.path().display();
    let settings = toml::from_str(&format!("conf = '{dir}/slurm.conf'\nbin = '{dir}'\nversion = '24.11'")).unwrap();
    Cluster::read(&settings, Mode::Audit, Scope::Cluster).ok()
}

/// All that is decided from a reading, with a controller that answers from `transcript`.
fn decide([nodes, gres, journal, fences]: [&str; 4], transcript: &str) -> bool {
    let folder = Folder::ready("NodeName=n3 CPUs=32 Gres=gpu:a:4\nNodeName=n4 State=CLOUD");
    let folder =
        folder.with(NODES_FILE, nodes).with(GRES_FILE, gres).with(JOURNAL_FILE, journal).with(FENCES_FILE, fences);
    let Some(cluster) = read(&folder, transcript) else { return false };
    let fleet = [gpu_node("n1"), gpu_node("n3")];
    cluster.compare(&fleet);
    for node in &fleet {
        cluster.fence_differs(node, Some(&Fence::of_node(FenceKind::Fault, "x")));
        cluster.fence_differs(node, None);
    }
    cluster.managed.render();
    cluster.handover().ok();
    cluster.live.is_ok() & cluster.stranded_jobs(&fleet).is_ok()
}

target!(fuzz_slurm_conf_and_gres_conf, FILES, |text| {
    let [slurm_conf, gres_conf, ours] = parts(text);
    let cluster = read(&Folder::new(slurm_conf, gres_conf).with(NODES_FILE, ours), "");
    cluster.map(|cluster| cluster.compare(&[gpu_node("n1"), gpu_node("n3")])).is_some()
});

target!(fuzz_slurm_audit_and_patch, MISTAKES, |text| {
    let [slurm_conf, gres_conf, cgroup_conf] = parts(text);
    let folder = Folder::new(slurm_conf, gres_conf).with("cgroup.conf", cgroup_conf);
    let settings =
        Settings { conf: Some(folder.0.path().into()), version: "24.11".parse().ok(), ..Settings::default() };
    let fleet =
        [gpu_node("n1"), with_minors("n2", [1, 0, 3, 2], true), with_minors("n3", [2, 3, 0, 1], false), cpu_node("n4")];
    let reports = fleet.map(|node| Reported { node, name: None, is_blind: false });
    let tree = Default::default();
    let audit = Offline::new(&settings, &reports, &tree).unwrap();
    audit.findings().is_ok() && audit.patch().is_ok_and(|patch| patch.is_ok())
});

target!(fuzz_slurm_own_files, [OUR_NODES, OUR_GRES, JOURNAL, FENCES].join("\n\n"), |text| {
    decide(parts(text), CONTROLLER)
});

target!(fuzz_slurm_commands, CONTROLLER, |text| decide([OUR_NODES, OUR_GRES, JOURNAL, FENCES], text));

target!(fuzz_slurm_pairs, "NodeName=n[1-2] Gres=gpu:a:4(S:0),nic:1 Reason=\"a b\" CPUs = 4", |text| {
    text.parse::<Pairs>().map(|pairs| pairs.to_string()).is_ok()
});

target!(fuzz_slurm_jobs, jobs::PRINTED, {
    let (cluster, node) = (jobs::lab(), gpu_node("n1"));
    move |text| jobs::named(&cluster, &node, text, 0).contains('[')
});
