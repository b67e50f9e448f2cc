//! A real Slurm with a collector beside it, and the means to run jobs on it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    changes::rigs::{Rig, SlurmLab},
    common::{cpus, host::Host, site::Site, wait_until},
};

/// Two sockets of 8 cores with 2 threads, and two GPUs on each. Slurm's CPUs 0-15 are socket 0.
pub const GPU_NODE: &str = "32-threads-4-gpus.xml";
/// The same without GPUs.
pub const CPU_NODE: &str = "32-threads.xml";
pub const CONF: &str = "/etc/slurm/slurm.conf";
pub const NODES_FILE: &str = "/etc/slurm/hwmuster-nodes.conf";
pub const GRES_FILE: &str = "/etc/slurm/hwmuster-gres.conf";
/// The keys of `[slurm]` that let the collector restart the lab's daemons.
pub const RESTARTS: &str =
    "restart_controller = 'slurm-lab restart controller'\nrestart_slurmd = 'slurm-lab restart \"$HWMUSTER_NODES\"'";
/// Gives each NUMA node of the topology files that follow 64 MiB, since slurmd compares with this machine's memory.
pub const SHRINK_MEMORY: &str = r#"sed -i 's/local_memory="[1-9][0-9]*"/local_memory="67108864"/'"#;
const HOSTS: &str = "n1 n2 n3 n4 n5 n6 n7 n8 n9 node01 node02 node03 node04 node05 node06";

/// A lab in which n[1-9] and node[01-06] resolve. `variables` are those of `labs/slurm/start.sh`.
pub fn lab(release: &str, variables: &[(&str, &str)]) -> Host {
    Host::lab("slurm", release, &[&[("LAB_HOSTS", HOSTS)], variables].concat())
}

pub struct Slurm<'a> {
    pub host: &'a Host,
    pub site: Site<'a>,
}

/// What a running job was given.
#[derive(Debug, PartialEq, Eq)]
pub struct Given {
    /// In Slurm's numbering: core x threads + thread.
    pub cpus: BTreeSet<u32>,
    /// `CUDA_VISIBLE_DEVICES`, or else `ROCR_VISIBLE_DEVICES`.
    pub gpus: BTreeSet<u32>,
    /// The GPU device files that it may open: all of them, unless the lab has `LAB_CONFINE`.
    pub devices: Vec<String>,
}

impl<'a> Slurm<'a> {
    /// A site in write mode that restarts the daemons by itself. Its collector is running.
    pub fn start(host: &'a Host) -> Self {
        let mut slurm = Self::init(host, RESTARTS);
        slurm.site.start();
        slurm
    }

    /// A site in write mode with these keys under `[slurm]`, and `init`'s advice followed. No collector is running.
    pub fn init(host: &'a Host, keys: &str) -> Self {
        let slurm = Self::with_options(host, "--mode write");
        host.ok(&format!("printf '%s\\n' GresTypes=gpu 'Include hwmuster-nodes.conf' >>{CONF}"));
        host.ok("echo 'Include hwmuster-gres.conf' >/etc/slurm/gres.conf; slurm-lab restart controller");
        slurm.site.set("slurm", keys);
        slurm
    }

    /// For jobs and Slurm's own commands, where another value has set up the site.
    pub fn beside(host: &'a Host) -> Self {
        Self { host, site: Site::idle(host) }
    }

    /// Only runs `init`, with these further options.
    pub fn with_options(host: &'a Host, options: &str) -> Self {
        let site = Site::init(host, &format!("--scheduler slurm {options}"));
        host.ok(&format!("{SHRINK_MEMORY} *.xml"));
        host.ok(&format!("sed 's/0302 \\[10de/0200 [8086/' {GPU_NODE} >{CPU_NODE}"));
        Self { host, site }
    }

    /// Gives the node's slurmd this topology, and has its agent report the same.
    #[track_caller]
    pub fn plug_in(&self, node: &str, topology: &str) {
        self.host.ok(&format!("cp {topology} /etc/slurm-lab/{node}.xml"));
        self.site.push(node, topology);
    }

    /// With the rig of [`Self::start`]: reports the nodes, and waits until they take jobs.
    #[track_caller]
    pub fn bring_up(&self, nodes: &[&str], topology: &str) {
        nodes.iter().for_each(|node| self.plug_in(node, topology));
        nodes.iter().for_each(|node| self.wait_for_state(node, "IDLE"));
        self.site.wait_synced(nodes);
    }

    /// The report of a [`GPU_NODE`] whose driver gave its four GPUs these minors, for [`Self::send`].
    pub fn report(&self, node: &str, minors: [u16; 4]) -> Value {
        let mut report = self.site.report(node, GPU_NODE);
        for (position, minor) in minors.into_iter().enumerate() {
            let gpu = &mut report["gpus"][position];
            gpu["minor"] = minor.into();
            gpu["minor_assumed"] = false.into();
            gpu["device"] = format!("/dev/nvidia{minor}").into();
            gpu["uuid"] = format!("GPU-{node}-{position}").into();
        }
        report["findings"] = Value::Array(Vec::new());
        report
    }

    #[track_caller]
    pub fn send(&self, report: &Value) {
        let (status, answer) = self.site.send(report);
        assert_eq!(status, 200, "{answer}");
    }

    /// Like [`Self::bring_up`], for a [`GPU_NODE`] with a driver. Gives its report.
    #[track_caller]
    pub fn bring_up_with_driver(&self, node: &str) -> Value {
        self.host.ok(&format!("cp {GPU_NODE} /etc/slurm-lab/{node}.xml"));
        let report = self.report(node, [0, 1, 2, 3]);
        self.send(&report);
        self.wait_for_state(node, "IDLE");
        self.site.wait_synced(&[node]);
        report
    }

    #[track_caller]
    pub fn wait_for_plan(&self, text: &str) {
        wait_until(&format!("the plan says {text:?}"), || self.site.admin("plan").stdout.contains(text));
    }

    /// `start`, `stop` or `restart`, and `controller` or a hostlist.
    #[track_caller]
    pub fn daemons(&self, action: &str, which: &str) {
        self.host.ok(&format!("slurm-lab {action} '{which}'"));
    }

    /// A value of `scontrol show node`; empty if there is none, or no answer.
    pub fn node(&self, node: &str, key: &str) -> String {
        let shown = self.host.run(&format!("scontrol ping >/dev/null; scontrol show node {node}")).stdout;
        let value = shown.split_once(&format!(" {key}=")).map_or("", |(_, rest)| rest);
        let end = if key == "Reason" { value.find(" [").or(value.find('\n')) } else { value.find([' ', '\n']) };
        value[..end.unwrap_or(0)].to_owned()
    }

    /// The reason for which the node is drained or in the state FAIL, if it is.
    pub fn drained(&self, node: &str) -> Option<String> {
        let state = self.node(node, "State");
        (state.contains("DRAIN") || state.contains("FAIL")).then(|| self.node(node, "Reason"))
    }

    /// Waits until the node is drained for a reason that starts with this text.
    #[track_caller]
    pub fn wait_for_drain(&self, node: &str, start: &str) {
        let is_drained = || self.drained(node).is_some_and(|reason| reason.starts_with(start));
        wait_until(&format!("{node} is drained for {start:?}"), is_drained);
    }

    #[track_caller]
    pub fn wait_for_state(&self, node: &str, state: &str) {
        wait_until(&format!("{node} is {state}"), || self.node(node, "State") == state);
    }

    /// Waits until this is its state, or one of its flags.
    #[track_caller]
    pub fn wait_for_flag(&self, node: &str, flag: &str) {
        wait_until(&format!("{node} is {flag}"), || self.node(node, "State").split('+').any(|it| it == flag));
    }

    /// Submits a job that runs until it is cancelled, and gives its id.
    #[track_caller]
    pub fn submit(&self, options: &str) -> u32 {
        // No driver is behind the files: opening fails with "No such device" if it is allowed at all.
        let script = "for f in /dev/nvidia[0-9]* /dev/nvidia-caps/*; do \
                      cat $f 2>&1 | grep -q 'No such device' && echo $f; done; \
                      echo gpus=${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES}; exec sleep 3600";
        let script = shlex::try_quote(script).unwrap();
        let submit = format!("sbatch --parsable --no-requeue -o job-%j.out {options} --wrap {script}");
        self.host.run_as_user(&submit).exits(0).stdout.trim().parse().unwrap()
    }

    /// Submits a job for one GPU of the node and one core that is bound to it.
    #[track_caller]
    pub fn submit_gpu_job(&self, node: &str) -> u32 {
        self.submit(&format!("-w {node} --gres=gpu:1 --cpus-per-gpu=2 --gres-flags=enforce-binding"))
    }

    /// Runs one job on each of the four GPUs of a [`GPU_NODE`], checks that each has a core on its GPU's socket, and
    /// gives their ids. `options` are added to each.
    #[track_caller]
    pub fn fill_gpus(&self, node: &str, options: &str) -> [u32; 4] {
        let jobs =
            [(); 4].map(|()| self.submit(&format!("-w {node} --gres=gpu:1 --gres-flags=enforce-binding {options}")));
        let mut placed: Vec<_> = jobs.iter().map(|&job| self.given(job)).collect();
        placed.sort_by_key(|given| given.gpus.clone());
        for (given, gpu) in placed.iter().zip(0..) {
            assert_eq!(given.gpus, [gpu].into());
            assert!(given.cpus.len() == 2 && given.cpus.iter().all(|cpu| cpu / 16 == gpu / 2), "{given:?}");
        }
        jobs
    }

    /// `RUNNING`, `PENDING`, ...
    pub fn job_state(&self, job: u32) -> String {
        self.host.run(&format!("squeue -h -t all -j {job} -o %T")).stdout.trim().to_owned()
    }

    /// Whether Slurm has the job as running, and its process is alive.
    pub fn is_running(&self, job: u32) -> bool {
        let alive = format!(
            "for p in $(pgrep -x sleep); do grep -qzx SLURM_JOB_ID={job} /proc/$p/environ && exit; done; false"
        );
        self.job_state(job) == "RUNNING" && self.host.run_as_user(&alive).code == Some(0)
    }

    /// Waits until the job runs.
    #[track_caller]
    pub fn given(&self, job: u32) -> Given {
        wait_until(&format!("job {job} runs"), || self.is_running(job));
        let output = self.host.read(&format!("/home/jobuser/job-{job}.out"));
        let shown = self.host.ok(&format!("scontrol -d show job {job}"));
        Given {
            cpus: cpus(shown.split_whitespace().find_map(|word| word.strip_prefix("CPU_IDs=")).unwrap()),
            gpus: cpus(output.lines().find_map(|line| line.strip_prefix("gpus=")).unwrap()),
            devices: output.lines().filter(|line| line.starts_with("/dev/")).map(str::to_owned).collect(),
        }
    }

    /// Waits until the job is gone.
    #[track_caller]
    pub fn cancel(&self, job: u32) {
        self.host.ok(&format!("scancel {job}"));
        wait_until(&format!("job {job} has ended"), || self.job_state(job) == "CANCELLED");
    }
}

impl Drop for Slurm<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = "set +e; tail -n 60 /etc/slurm/hwmuster-*; scontrol ping && sinfo -hN -o '%N %T %E' && squeue; \
                         grep -hE 'error|fatal' /var/log/slurm/* | grep -viE 'pmix|state.*file|plugstack' | tail -n 30";
            eprintln!("--- Slurm\n{}{}", self.host.run(state).stdout, self.site.admin("plan").stdout);
        }
    }
}

/// A lab with confined jobs, whose slurm.conf has these lines too once its controller is restarted.
pub fn lab_with(release: &str, lines: &str) -> SlurmLab {
    let lab = SlurmLab::start(release);
    lab.host().write(CONF, format!("{}{lines}\n", lab.host().read(CONF)));
    lab
}
