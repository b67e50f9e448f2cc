//! Clusters that were described by hand.

use insta::assert_snapshot;

use super::*;

const NODES: &str =
    "GresTypes=gpu\nNodeName=n[1-2] Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=120000 Gres=gpu:a:4\n";
const GPUS: &str =
    "Name=gpu Type=a File=/dev/nvidia[0-1] Cores=0-7\nName=gpu Type=a File=/dev/nvidia[2-3] Cores=8-15\n";

#[test]
fn a_beginners_mistakes_by_version() {
    let slurm_conf = "GresTypes=gpu\n\
        NodeName=node[05-06] CPUs=32 Boards=1 SocketsPerBoard=2 CoresPerSocket=8 ThreadsPerCore=2 Gres=gpu:4\n\
        PartitionName=GPU Nodes=node[05-07] State=UP\n";
    let gres_conf =
        "Name=gpu Type=tesla File=/dev/nvidia[0-1] CPUs=0,1\nName=gpu Type=tesla File=/dev/nvidia[2-3] CPUs=2,3\n";
    let folder = Folder::new(slurm_conf, gres_conf);
    let fleet = [gpu_node("node05"), gpu_node("node06")];
    let plans = ["2.6", "14.03", "17.02", "22.05", "24.11"].map(|version| {
        let plan = folder.plan(version, &fleet);
        format!("## {version}\n{}\n", plan.lines().filter(|line| !line.starts_with("node06")).join("\n"))
    });
    assert_snapshot!(plans.concat());
}

#[test]
fn a_right_description_passes_however_it_is_written() {
    let fleet = [gpu_node("n1.example.org"), gpu_node("host2")];
    let slurm_conf = "clustername=Mine # the name\r\n\r\n  grestypes = gpu,mps\r\nINCLUDE %c.conf\r\n\
                      nodeset=both nodes=n[1-2]\r\npartitionname=DEFAULT Nodes=ALL\r\n\
                      PartitionName=p nodes=both,n1\r\nPartitionName=none Nodes=\"\"";
    let nodes = "NodeName=DEFAULT sockets=2 \\\n  corespersocket=8 # cores\n\
                 nodename=default ThreadsPerCore=2\tGres=gpu:a:4\n\
                 NodeName=n[1,2] NodeHostname=n1,host2 \\ # more below\n RealMemory=120000 Reason=\"a b\"";
    let gres_conf = "nodename=n[1-2] name=gpu type=a file=/dev/nvidia0,/dev/nvidia1 cores=[0-7]\n\
                     Name=mps Count=100\ninclude more.conf";
    let more = "NodeName=n1,n2 Name=gpu Type=a File=/dev/nvidia[2,3] COREs=8,9,10-15";
    let folder = Folder::new(slurm_conf, gres_conf).with("mine.conf", nodes).with("more.conf", more);
    assert_eq!(folder.plan("24.11", &fleet), "");
    assert_eq!(Folder::new(NODES, GPUS).plan("22.05", &fleet[..1]), "");
}

#[test]
fn each_mistake_is_named_with_its_place() {
    let in_slurm_conf = [
        ("Sockets=2 CoresPerSocket=8 ThreadsPerCore=2", "CPUs=32"),
        ("CoresPerSocket=8", "CoresPerSocket=16"),
        ("RealMemory=120000", "RealMemory=131072"),
        ("RealMemory=120000", "RealMemory=128517"),
        ("RealMemory=120000", "RealMemory=120G"),
        ("gpu:a:4", "gpu:a:3,nic:1"),
        ("gpu:a:4", "gpu:A:4"),
        ("gpu:a:4", "gpu:a:4 RestrictedCoresPerGPU=1 Colour=red"),
        ("gpu:a:4", "gpu:a:4\nNodeName=n[2-3]"),
        ("gpu:a:4", "gpu:a:4\nInclude gone.conf\nInclude slurm.conf\nloose words\nPartitionName=p Nodes=n[1"),
        ("gpu:a:4", "gpu:a:4\nPartitionName=p MaxCPUsPerSocket=2\nPartitionName=p\nDownNodes=n9"),
        ("GresTypes=gpu", "\u{feff}GresTypes=mps"),
    ];
    let in_gres_conf = [
        ("Cores=0-7", "Cores=0-7,16-23"),
        (" Cores=0-7", ""),
        ("[2-3]", "[1-2]"),
        ("[2-3]", "[2-4]"),
        ("Cores=8-15", "Cores=8..15"),
        ("\n", "\r"),
        (GPUS, "Name=gpu Type=a File=/dev/nvidia[2-3] Cores=8-15\nName=gpu Type=a File=/dev/nvidia[0-1] Cores=0-7"),
    ];
    let cases = in_slurm_conf.iter().map(|(a, b)| (b, NODES.replace(a, b), GPUS.to_owned()));
    let cases = cases.chain(in_gres_conf.iter().map(|(a, b)| (b, NODES.to_owned(), GPUS.replace(a, b))));
    let mut plans = cases.map(|(change, slurm_conf, gres_conf)| {
        format!("## {change:?}\n{}", Folder::new(&slurm_conf, &gres_conf).plan("22.05", &[gpu_node("n1")]))
    });
    assert_snapshot!(plans.join(""));
}

#[test]
fn assumed_minors_accuse_nobody_and_real_ones_do() {
    let permuted = "Name=gpu Type=a File=/dev/nvidia[2-3] Cores=0-7\nName=gpu Type=a File=/dev/nvidia[0-1] Cores=8-15";
    let folder = Folder::new(NODES, permuted);
    assert_eq!(folder.plan("24.11", &[with_minors("n1", [0, 1, 2, 3], true)]), "");
    assert_eq!(folder.plan("24.11", &[with_minors("n1", [2, 3, 0, 1], false)]), "");
    assert!(folder.plan("24.11", &[gpu_node("n1")]).contains("gres.conf:1: Cores=0-7 puts its GPUs on socket 0"));
}
