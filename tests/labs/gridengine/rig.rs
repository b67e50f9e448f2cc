//! A Grid Engine cell in a lab, and what its administrator and its users do there.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::common::{host::Host, site::Site, wait_until};

/// Two sockets of one core and one GPU each. Any machine has its CPUs, so real jobs can be bound to them.
pub const TWO_GPUS: &str = "2-cores-2-gpus.xml";

/// Records what it got in `got.JOB`, and stays. A simulated job too lasts as many seconds as its argument says.
const JOB: &str = r#"echo "${CUDA_VISIBLE_DEVICES-${ROCR_VISIBLE_DEVICES-unset}} $(grep Cpus_allowed_list /proc/self/status | cut -f2)" >got.$JOB_ID
exec sleep "$1"
"#;

pub struct Cell {
    pub host: Host,
}

/// What a real job found when it started.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Got {
    /// `CUDA_VISIBLE_DEVICES`, or else `ROCR_VISIBLE_DEVICES`, or `unset`.
    pub gpus: String,
    pub cpus: String,
}

impl Cell {
    /// Each of these hosts is in `all.q` and runs jobs.
    pub fn real(release: &str, hosts: &str) -> Self {
        Self::start(release, &[("LAB_HOSTS", hosts)])
    }

    /// Each of these hosts is in `all.q`. Jobs are placed on them, but run nothing.
    pub fn simulated(release: &str, hosts: &str) -> Self {
        Self::start(release, &[("LAB_SIMULATED", hosts)])
    }

    /// With the variables of `labs/gridengine/start.sh`.
    pub fn start(release: &str, variables: &[(&str, &str)]) -> Self {
        let host = Host::lab("gridengine", release, variables);
        host.write("/home/jobuser/job.sh", JOB);
        Self { host }
    }

    /// A running collector in write mode, with these further keys in `[gridengine]`.
    pub fn site(&self, keys: &str) -> Site<'_> {
        let site = Site::init(&self.host, "--scheduler gridengine --mode write");
        site.set("gridengine", keys);
        site.started()
    }

    /// A collector that has defined each of `nodes` from [`two_gpus`], with the hooks installed.
    pub fn site_with_hooks(&self, nodes: &[&str], keys: &str) -> Site<'_> {
        let site = self.site(&format!("hooks = true\n{keys}"));
        for node in nodes {
            assert_eq!(site.send(&two_gpus(&site, node)).0, 200);
        }
        site.wait_synced(nodes);
        site.admin("apply").exits(0);
        site
    }

    /// Submits a job that runs until it is deleted: `-l gpu=1`.
    pub fn submit(&self, options: &str) -> u32 {
        let number = self.host.run_as_user(&format!("qsub -terse -cwd {options} job.sh 3600")).exits(0).stdout;
        number.trim().split('.').next().unwrap().parse().unwrap()
    }

    /// The job's slots on each host; none while it waits.
    pub fn placement(&self, job: u32) -> BTreeMap<String, u32> {
        let xml = self.host.ok("qstat -f -xml -u '*' -s rs");
        let document = roxmltree::Document::parse(&xml).unwrap();
        let field = |node: roxmltree::Node, name| {
            node.children().find(|child| child.has_tag_name(name)).unwrap().text().unwrap().to_owned()
        };
        let mut slots = BTreeMap::new();
        for part in document.descendants().filter(|node| node.has_tag_name("job_list")) {
            if field(part, "JB_job_number") == job.to_string() {
                let host = field(part.parent().unwrap(), "name").split_once('@').unwrap().1.to_owned();
                *slots.entry(host).or_default() += field(part, "slots").parse::<u32>().unwrap();
            }
        }
        slots
    }

    pub fn runs(&self, job: u32) -> bool {
        !self.placement(job).is_empty()
    }

    /// Gives where: `n1=54 n2=64`.
    #[track_caller]
    pub fn wait_running(&self, job: u32) -> String {
        wait_until(&format!("job {job} runs"), || self.runs(job));
        self.placement(job).iter().map(|(host, slots)| format!("{host}={slots}")).collect::<Vec<_>>().join(" ")
    }

    /// Waits until the scheduler has passed the job over with this in its reasons.
    #[track_caller]
    pub fn wait_held(&self, job: u32, reason: &str) {
        wait_until(&format!("job {job} waits for {reason:?}"), || {
            assert!(!self.runs(job), "job {job} runs");
            let details = self.host.ok(&format!("qstat -j {job}"));
            details.split_once("scheduling info:").is_some_and(|(_, reasons)| reasons.contains(reason))
        });
    }

    /// Waits until a job on a real host has started.
    #[track_caller]
    pub fn got(&self, job: u32) -> Got {
        let file = format!("/home/jobuser/got.{job}");
        wait_until(&format!("job {job} has started"), || self.host.read(&file).ends_with('\n'));
        let line = self.host.read(&file);
        let (gpus, cpus) = line.trim_end().rsplit_once(' ').unwrap();
        Got { gpus: gpus.into(), cpus: cpus.into() }
    }

    /// Deletes jobs and waits until they are gone. The lab's hosts share their processes, and an execd kills by a group
    /// id that each counts out alike, so a job on another host may end too.
    pub fn delete(&self, jobs: &[u32]) {
        for job in jobs {
            self.host.ok(&format!("qdel {job}"));
        }
        wait_until("the jobs are gone", || jobs.iter().all(|&job| !self.runs(job)));
    }

    /// A host's `complex_values`.
    pub fn values(&self, node: &str) -> BTreeMap<String, String> {
        let list = self.host.ok(&format!("SGE_SINGLE_LINE=1 qconf -se {node} | sed -n 's/^complex_values *//p'"));
        list.trim().split(',').filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
    }

    /// The text of our fence on a host or on one of its GPUs.
    pub fn fence(&self, node: &str) -> Option<String> {
        self.values(node).remove("hwmuster_fence")
    }

    pub fn members(&self, group: &str) -> String {
        self.host.ok(&format!("qconf -shgrp_resolved {group} | xargs -n1 | sort | xargs")).trim().to_owned()
    }

    /// `STOP` freezes it and `CONT` thaws it.
    pub fn signal_qmaster(&self, signal: &str) {
        self.host.ok(&format!("kill -{signal} $(cat /var/spool/gridengine/qmaster/qmaster.pid)"));
    }

    pub fn stop_qmaster(&self) {
        self.signal_qmaster("TERM");
        wait_until("the qmaster has ended", || self.host.run("pgrep -x sge_qmaster").code == Some(1));
    }

    pub fn start_qmaster(&self) {
        self.host.ok("SGE_ROOT=/var/lib/gridengine /usr/lib/gridengine/sge_qmaster >/dev/null 2>&1");
        wait_until("the qmaster answers", || self.host.run("qconf -sh").code == Some(0));
    }
}

/// A report of [`TWO_GPUS`] as a driver would fill it in. The GPUs are `GPU-NODE-0` and `GPU-NODE-1`.
pub fn two_gpus(site: &Site, node: &str) -> Value {
    let mut report = site.report(node, TWO_GPUS);
    for (n, gpu) in report["gpus"].as_array_mut().unwrap().iter_mut().enumerate() {
        gpu["uuid"] = format!("GPU-{node}-{n}").into();
        gpu["memory_mib"] = 40_960.into();
        gpu["minor_assumed"] = false.into();
    }
    report
}
