//! Damaged files, through the parser and the audit.

use super::*;

#[test]
fn fuzz_slurm_conf_and_gres_conf() {
    let files = "GresTypes=gpu\nSlurmdParameters=l3cache_as_socket\nNodeName=DEFAULT Sockets=2 \\\n Boards=1 # c\n\
        NodeName=n[1-2] CPUs=32 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=120000 Gres=gpu:a:4 Reason=\"a b\"\n\
        NodeSet=s Nodes=n[1,2]\nPartitionName=p Nodes=s,n1 MaxCPUsPerNode=24\nInclude hwmuster-nodes.conf\n\n\
        NodeName=n1 Name=gpu Type=a File=/dev/nvidia[0-1] Cores=0-7 Links=-1,2,0,0\n\
        Name=gpu Type=a Count=2 File=/dev/nvidia2,/dev/nvidia3 CPUs=8,9\n\n\
        NodeName=n3 CPUs=32 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=9 Gres=gpu:a:4 CpuSpecList=0-1";
    let fleet = [gpu_node("n1"), gpu_node("n3")];
    crate::fuzz::each(files, 10, |text| {
        let mut parts = text.splitn(3, "\n\n");
        let [slurm_conf, gres_conf, ours] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let folder = Folder::new(slurm_conf, gres_conf).with(NODES_FILE, ours);
        let dir = folder.0.path().display();
        let settings = toml::from_str(&format!("conf = '{dir}/slurm.conf'\nbin = '{dir}'\nversion = '24.11'")).unwrap();
        Cluster::read(&settings, Mode::Audit, Scope::Cluster).map(|cluster| cluster.compare(&fleet)).is_ok()
    });
}
