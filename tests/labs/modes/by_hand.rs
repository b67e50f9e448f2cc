//! Each scheduler as a site describes it that has never had write mode: n1 rightly, n2 with a mistake,
//! and n3 on OAR and Grid Engine with one that has nothing to do with its GPUs.

use crate::{
    changes::{
        cluster::{Cluster, healthy, renumbered},
        rigs::{Rig, SlurmLab, TOPOLOGY},
    },
    common::{
        nvml::{Gpu, Scenario},
        site::Site,
        wait_until,
    },
    gridengine::rig::Cell,
    oar::rig::Oar,
    slurm::rig::{CONF, Slurm},
};

pub trait ByHand: Rig {
    /// `options` are for `init`. No collector is running.
    fn describe(&self, options: &str) -> Site<'_>;

    /// All that the site keeps in the scheduler, and whatever of ours is not needed for a fence.
    fn contents(&self) -> String;

    /// Changes n1's hardware so that its definition is false, and gives what its driver says from then on.
    fn outdate(&self, _: &Cluster) -> Scenario {
        renumbered(&healthy("n1"))
    }

    /// Makes n1's definition fit that.
    fn correct(&self);

    /// Asserts that the job starts on n1, with what the corrected definition offers.
    fn assert_placed(&self, cluster: &Cluster, job: u32) {
        cluster.gpu_of("n1", job);
    }
}

impl ByHand for Oar {
    fn describe(&self, options: &str) -> Site<'_> {
        self.host.ok("oarproperty -c -a host; oarproperty -a cpu -a core -a gpu -a gpudevice
             for n in 1 2 3; do for i in 0 1; do
               oarnodesetting -a -h n$n -p host=n$n -p cpu=$n$((i * (n < 3))) -p core=$n$i -p gpu=$n$i -p cpuset=$i \
                 -p gpudevice=$((i ^ (n == 2)))
             done; done");
        Site::init(&self.host, &format!("--scheduler oar {options}"))
    }

    fn contents(&self) -> String {
        self.sql(
            "SELECT to_jsonb(resources) - '{hwmuster_fence,last_job_date,scheduler_priority}'::text[] FROM resources \
             ORDER BY resource_id; SELECT id FROM admission_rules ORDER BY id",
        )
    }

    /// A mistake that stays must not keep the node closed.
    fn outdate(&self, _: &Cluster) -> Scenario {
        self.sql("UPDATE resources SET cpu = 10 WHERE host = 'n1'");
        renumbered(&healthy("n1"))
    }

    fn correct(&self) {
        self.sql("UPDATE resources SET gpudevice = 1 - gpudevice WHERE host = 'n1'");
    }
}

impl ByHand for SlurmLab {
    fn describe(&self, options: &str) -> Site<'_> {
        let host = self.host();
        host.ok(&format!(
            "printf '%s\\n' GresTypes=gpu 'NodeName=n[1-3] Sockets=2 CoresPerSocket=1 Gres=gpu:2' >>{CONF}
             for n in 1 2 3; do for i in 0 1; do
               echo NodeName=n$n Name=gpu File=/dev/nvidia$i Cores=$((i ^ (n == 2)))
             done; done >/etc/slurm/gres.conf"
        ));
        let mut slurm = Slurm::with_options(host, options);
        host.ok(&format!("for n in 1 2 3; do cp {TOPOLOGY} /etc/slurm-lab/n$n.xml; done"));
        slurm.daemons("restart", "controller");
        slurm.daemons("start", "n[1-3]");
        ["n1", "n2", "n3"].iter().for_each(|node| slurm.wait_for_state(node, "IDLE"));
        std::mem::replace(&mut slurm.site, Site::idle(host))
    }

    fn contents(&self) -> String {
        self.host().ok("ls -A /etc/slurm; tail -n +1 /etc/slurm/*.conf")
    }

    fn correct(&self) {
        self.host()
            .ok("sed -i '/=n1 /{s/Cores=0/Cores=x/; s/Cores=1/Cores=0/; s/Cores=x/Cores=1/}' /etc/slurm/gres.conf
             slurm-lab restart controller; slurm-lab restart n1");
    }
}

/// Without the hooks, Grid Engine only counts GPUs.
impl ByHand for Cell {
    fn describe(&self, options: &str) -> Site<'_> {
        self.host.ok("(qconf -sc; echo 'gpu gpu INT <= YES YES 0 0') >complexes; qconf -Mc complexes
             for n in 1 2 3; do
               qconf -rattr exechost complex_values slots=$((2 + (n == 3))),gpu=$((2 + (n == 2))) n$n
             done");
        Site::init(&self.host, &format!("--scheduler gridengine {options}"))
    }

    fn contents(&self) -> String {
        let objects =
            "qconf -sc -sq all.q -shgrpl -spl | grep -vE '^(#|@?hwmuster_(fence|faulty|holders))' | tr -s ' '";
        format!("{}{:?}", self.host.ok(objects), ["n1", "n2", "n3"].map(|node| self.values(node)))
    }

    fn outdate(&self, cluster: &Cluster) -> Scenario {
        self.host.ok("qconf -mattr exechost complex_values slots=3 n1");
        let driver = healthy("n1").with(0, Gpu::lose);
        cluster.report("n1", &driver);
        cluster.site.admin("accept n1").exits(0);
        driver
    }

    fn correct(&self) {
        self.host.ok("qconf -mattr exechost complex_values gpu=1 n1");
    }

    fn assert_placed(&self, _: &Cluster, job: u32) {
        wait_until("the job runs", || Rig::runs(self, job));
        self.assert_waits(Rig::submit(self, "n1"));
    }
}
