//! The three schedulers behind one interface, in terms of what jobs get and what an administrator sees.

use crate::{
    common::{host::Host, site::Site, wait_until},
    gridengine::rig::Cell,
    oar::rig::{Oar, cpuset},
    slurm::rig::{self as slurm, Slurm},
};

/// One core and one GPU on each of two sockets, so GPU `i` is local to CPU `i` alone.
pub const TOPOLOGY: &str = "2-cores-2-gpus.xml";
pub const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];

/// How a job is told its GPU.
#[derive(Debug)]
pub enum Device {
    Minor(u32),
    Uuid(String),
}

pub trait Rig {
    fn host(&self) -> &Host;
    /// In write mode, with no collector running.
    fn site(&self) -> Site<'_>;
    /// Asks for one GPU of the node.
    fn submit(&self, node: &str) -> u32;
    /// Asks for two GPUs of this node, or of any one.
    fn submit_for_two_gpus(&self, node: Option<&str>) -> u32;
    /// Waits until the job runs, and gives its GPU and its CPU.
    fn granted(&self, job: u32) -> (Device, u32);
    fn runs(&self, job: u32) -> bool;
    /// Asserts that the scheduler has considered the job and not started it.
    fn assert_waits(&self, job: u32);
    fn cancel(&self, job: u32);
    /// How the scheduler describes the node, apart from fences; empty if it does not offer it.
    fn definition(&self, node: &str) -> String;
    /// The text of our fence, if that is in effect.
    fn fence(&self, node: &str) -> Option<String>;
    /// What a rolling reboot or a careless script does.
    fn erase_fence(&self, node: &str);
    fn drain_by_hand(&self, node: &str);
    fn is_drained_by_hand(&self, node: &str) -> bool;
    fn resume_by_hand(&self, node: &str) {
        self.erase_fence(node);
    }
    /// Our fences, records and hooks, wherever they are in the scheduler.
    fn traces(&self) -> String;
    /// Reserves the node for tomorrow.
    fn reserve(&self, node: &str);
    fn stop(&self);
    fn start(&self);
}

impl Rig for Oar {
    fn host(&self) -> &Host {
        &self.host
    }
    fn site(&self) -> Site<'_> {
        let site = Site::init(&self.host, "--scheduler oar --mode write");
        site.set("oar", "settle_time = '5s'");
        site
    }
    fn submit(&self, node: &str) -> u32 {
        Oar::submit(self, &format!("-p \"host = '{node}'\" -l /gpu=1"))
    }
    fn submit_for_two_gpus(&self, node: Option<&str>) -> u32 {
        let hosts = node.map_or("host LIKE 'n_'".into(), |node| format!("host IN ('{node}', 'n9')"));
        Oar::submit(self, &format!("-p \"{hosts} AND (gpu_mem > 4000 OR deploy = 'YES')\" -l /host=1/gpu=2"))
    }
    fn traces(&self) -> String {
        self.host.run("oarnodes | grep -o 'hwmuster[^,]*' | sort").stdout
    }
    fn granted(&self, job: u32) -> (Device, u32) {
        let rows = Oar::granted(self, job);
        assert_eq!(rows.len(), 1);
        (Device::Minor(rows[0].get("gpudevice").parse().unwrap()), cpuset(&rows).pop_first().unwrap())
    }
    fn runs(&self, job: u32) -> bool {
        self.state(job) == "Running"
    }
    fn assert_waits(&self, job: u32) {
        Oar::assert_waits(self, job);
    }
    fn cancel(&self, job: u32) {
        Oar::cancel(self, job);
    }
    fn definition(&self, node: &str) -> String {
        let rows = format!("FROM resources WHERE network_address = '{node}' AND state <> 'Dead' ORDER BY 1");
        if self.sql("SELECT count(*) FROM resources") == "0" {
            return String::new();
        }
        self.sql(&format!("SELECT resource_id, cpu, core, cpuset, gpu, gpudevice, gpu_model, memnode {rows}"))
    }
    fn fence(&self, node: &str) -> Option<String> {
        let rows = self.resources(&format!("network_address = '{node}' AND drain = 'YES'"));
        rows.iter().map(|row| row.get("hwmuster_fence")).find(|text| !text.is_empty())
    }
    fn erase_fence(&self, node: &str) {
        self.host.ok(&format!("oarnodesetting -h {node} -p drain=NO"));
    }
    fn drain_by_hand(&self, node: &str) {
        self.host.ok(&format!("oarnodesetting -h {node} -p drain=YES"));
    }
    fn is_drained_by_hand(&self, node: &str) -> bool {
        self.of_host(node).iter().all(|row| row.get("drain") == "YES" && row.get("hwmuster_fence").is_empty())
    }
    fn reserve(&self, node: &str) {
        Oar::submit(self, &format!("-r \"$(date -d tomorrow '+%F %T')\" -p \"host = '{node}'\" -l /host=1"));
    }
    fn stop(&self) {
        self.host.ok("service postgresql stop");
    }
    fn start(&self) {
        self.host.ok("service postgresql start");
    }
}

pub struct SlurmLab(Host);

impl SlurmLab {
    pub fn start(release: &str) -> Self {
        Self(slurm::lab(release, &[("LAB_CONFINE", "1")]))
    }
}

/// Slurm's rig owns a site, which the jobs' side has no use for.
impl Rig for SlurmLab {
    fn host(&self) -> &Host {
        &self.0
    }
    fn site(&self) -> Site<'_> {
        let mut slurm = Slurm::init(&self.0, slurm::RESTARTS);
        for node in NODES {
            self.0.ok(&format!("cp {TOPOLOGY} /etc/slurm-lab/{node}.xml"));
        }
        std::mem::replace(&mut slurm.site, Site::idle(&self.0))
    }
    fn submit(&self, node: &str) -> u32 {
        Slurm::beside(&self.0).submit(&format!("-w {node} --gres=gpu:1 --cpus-per-gpu=1 --gres-flags=enforce-binding"))
    }
    fn submit_for_two_gpus(&self, node: Option<&str>) -> u32 {
        Slurm::beside(&self.0)
            .submit(&format!("--gres=gpu:2 {}", node.map(|it| format!("-w {it}")).unwrap_or_default()))
    }
    fn traces(&self) -> String {
        self.0.run("(sinfo -hN -o %E; ls /etc/slurm | grep json) | grep hwmuster").stdout
    }
    fn granted(&self, job: u32) -> (Device, u32) {
        let mut given = Slurm::beside(&self.0).given(job);
        // Slurm shuts a job out only from the devices that it lists.
        let minors = given.devices.iter().filter_map(|path| path.strip_prefix("/dev/nvidia")?.parse().ok());
        let minors: Vec<u32> = minors.filter(|&minor| minor < 2).collect();
        (Device::Minor(minors[0]), given.cpus.pop_first().unwrap())
    }
    fn runs(&self, job: u32) -> bool {
        Slurm::beside(&self.0).is_running(job)
    }
    fn assert_waits(&self, job: u32) {
        let reason = || self.0.ok(&format!("squeue -h -j {job} -t pending -o %r"));
        wait_until("Slurm has a reason to keep the job waiting", || reason().trim() != "None");
        assert_eq!(Slurm::beside(&self.0).job_state(job), "PENDING");
    }
    fn cancel(&self, job: u32) {
        Slurm::beside(&self.0).cancel(job);
    }
    fn definition(&self, node: &str) -> String {
        let lines = format!("grep -h ^NodeName {} {}", slurm::NODES_FILE, slurm::GRES_FILE);
        let of_node = format!(
            "while read -r name rest; do ! scontrol show hostnames ${{name#*=}} | grep -x {node} || echo $rest; done"
        );
        self.0.run(&format!("{lines} | {of_node}")).stdout
    }
    fn fence(&self, node: &str) -> Option<String> {
        Slurm::beside(&self.0).drained(node).filter(|reason| reason.starts_with("hwmuster"))
    }
    fn erase_fence(&self, node: &str) {
        self.0.ok(&format!("scontrol update nodename={node} state=resume"));
    }
    fn drain_by_hand(&self, node: &str) {
        self.0.ok(&format!("scontrol update nodename={node} state=drain reason=fan"));
    }
    fn is_drained_by_hand(&self, node: &str) -> bool {
        Slurm::beside(&self.0).drained(node).as_deref() == Some("fan")
    }
    fn reserve(&self, node: &str) {
        self.0.ok(&format!("scontrol create reservation starttime=now+1days duration=60 users=jobuser nodes={node}"));
    }
    fn stop(&self) {
        Slurm::beside(&self.0).daemons("stop", "controller");
    }
    fn start(&self) {
        Slurm::beside(&self.0).daemons("start", "controller");
    }
}

impl Rig for Cell {
    fn host(&self) -> &Host {
        &self.host
    }
    fn site(&self) -> Site<'_> {
        let site = Site::init(&self.host, "--scheduler gridengine --mode write");
        site.set("gridengine", "hooks = true");
        site
    }
    fn submit(&self, node: &str) -> u32 {
        Cell::submit(self, &format!("-l gpu=1,hostname={node}"))
    }
    fn submit_for_two_gpus(&self, node: Option<&str>) -> u32 {
        Cell::submit(self, &format!("-l 'gpu=2,gpu_model=*A100*|T4,hostname={}'", node.unwrap_or("*")))
    }
    fn resume_by_hand(&self, node: &str) {
        self.host.ok(&format!("qmod -e all.q@{node}"));
    }
    fn traces(&self) -> String {
        self.host.run("(qconf -sc -sq all.q -shgrpl -srqs; qconf -se n1 -se n2 -se n3 -se n4) | grep hwmuster").stdout
    }
    fn granted(&self, job: u32) -> (Device, u32) {
        let got = self.got(job);
        (Device::Uuid(got.gpus), got.cpus.parse().unwrap())
    }
    fn runs(&self, job: u32) -> bool {
        Cell::runs(self, job)
    }
    fn assert_waits(&self, job: u32) {
        self.wait_held(job, "cannot run");
    }
    fn cancel(&self, job: u32) {
        self.delete(&[job]);
    }
    fn definition(&self, node: &str) -> String {
        // A fence on one GPU lowers `gpu`; the hooks' list is what stays.
        let values = self.values(node);
        values.get("hwmuster_gpus").map(|gpus| format!("{gpus} {:?}", values.get("slots"))).unwrap_or_default()
    }
    fn fence(&self, node: &str) -> Option<String> {
        let values = self.values(node);
        let in_effect = values.contains_key("hwmuster_faulty") && values["gpu"] != "2"
            || values.get("slots").is_some_and(|slots| slots == "0")
            || self
                .host
                .run("qconf -shgrp_resolved @hwmuster_fenced")
                .stdout
                .split_whitespace()
                .any(|host| host == node);
        Cell::fence(self, node).filter(|_| in_effect).map(|text| text.replace('_', " "))
    }
    fn erase_fence(&self, node: &str) {
        self.host.ok(&format!(
            "qconf -dattr hostgroup hostlist {node} @hwmuster_fenced; qconf -mattr exechost complex_values gpu=2 {node}"
        ));
    }
    fn drain_by_hand(&self, node: &str) {
        self.host.ok(&format!("qmod -d all.q@{node}"));
    }
    fn is_drained_by_hand(&self, node: &str) -> bool {
        self.host.ok("qstat -f -qs d").contains(&format!("all.q@{node}"))
    }
    fn reserve(&self, node: &str) {
        self.host.ok(&format!("qrsub -a $(date -d tomorrow +%Y%m%d%H%M) -d 3600 -q all.q@{node}"));
    }
    fn stop(&self) {
        self.stop_qmaster();
    }
    fn start(&self) {
        self.start_qmaster();
    }
}
