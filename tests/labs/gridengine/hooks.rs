//! Real jobs on a real execd, under our prolog, starter and epilog.

use serde_json::json;

use super::rig::{Cell, Got, TWO_GPUS, two_gpus};
use crate::common::{
    kfd::{self, AmdGpu},
    wait_until,
};

const CLAIMS: &str = "/run/hwmuster-gridengine/n1";

fn got(gpus: &str, cpus: &str) -> Got {
    Got { gpus: gpus.into(), cpus: cpus.into() }
}

pub fn jobs_get_their_own_gpus_and_cores(release: &str) {
    let cell = Cell::real(release, "n1");
    let site = cell.site_with_hooks(&["n1"], "");
    site.admin("plan").exits(0).says("admin_user is sgeadmin").says("qrsh -pty no");
    // A third slot, so that only the GPUs can keep a job waiting.
    cell.host.ok("qconf -mattr exechost complex_values slots=3 n1");

    let mut pair = [(); 2].map(|()| cell.submit("-l gpu=1"));
    pair.sort_by_key(|&job| cell.got(job));
    assert_eq!(pair.map(|job| cell.got(job)), [got("GPU-n1-0", "0"), got("GPU-n1-1", "1")]);
    let third = cell.submit("-l gpu=1");
    cell.wait_held(third, "gpu=0");
    cell.delete(&[pair[1]]);
    assert_eq!(cell.got(third), got("GPU-n1-1", "1"));
    assert!(!cell.host.file(&format!("{CLAIMS}/{}.1", pair[1])).exists());

    // A job's name, requests and variables change neither what it gets nor what root runs or writes.
    cell.host
        .run_as_user(
            "mkdir -p bin spool; touch spool/environment
        for tool in qconf qstat; do printf '#!/bin/sh\ntouch /home/jobuser/ran\n' >bin/$tool; chmod +x bin/$tool; done",
        )
        .exits(0);
    let variables = format!(
        "CUDA_VISIBLE_DEVICES=GPU-n1-0,PATH=/home/jobuser/bin:/usr/bin,SGE_QMASTER_PORT=1,SGE_CELL=other,\
         SGE_JOB_SPOOL_DIR=/home/jobuser/spool,JOB_ID={third},LD_DEBUG=libs,LD_DEBUG_OUTPUT=/home/jobuser/loader"
    );
    let cpu_job = cell.submit(&format!("-N 'a]]>&<b' -l $'h_fsize=1M,gpu_model=A100|\\001' -v {variables}"));
    assert_eq!(cell.got(cpu_job).gpus, "");
    assert_eq!(cell.host.ok("cd /home/jobuser; cat spool/environment; find . -user root ! -name job.sh"), "");

    // A crash: no epilog runs.
    let spool = format!("/var/spool/gridengine/execd/n1/active_jobs/{}.1", pair[0]);
    cell.host.ok(&format!("job=$(cat {spool}/job_pid); kill -KILL $(ps -o ppid= $job) $job"));
    wait_until("the crash is noticed", || !cell.runs(pair[0]));
    assert!(cell.host.file(&format!("{CLAIMS}/{}.1", pair[0])).exists());
    cell.host.run(&format!("qdel {}; qmod -cq all.q", pair[0]));
    cell.delete(&[third, cpu_job]);
    let both = cell.submit("-t 3-3 -pe smp 2 -l gpu=2");
    assert_eq!(cell.got(both), got("GPU-n1-0,GPU-n1-1", "0-1"));
    cell.delete(&[both]);

    let interactive =
        "qrsh -pty no -now no -l gpu=1 'echo $CUDA_VISIBLE_DEVICES; grep Cpus_allowed_list /proc/self/status'";
    cell.host
        .run_as_user(&format!("timeout -s KILL 80 {interactive}"))
        .exits(0)
        .says("GPU-n1-0\nCpus_allowed_list:\t0\n");
    let half = cell.submit("-l gpu=0.5");
    wait_until("the job is in error", || cell.host.ok("qstat -u '*'").contains("Eqw"));
    assert!(cell.host.read(&format!("/home/jobuser/job.sh.e{half}")).contains("Ask for a whole number"));
}

pub fn a_faulty_gpu_is_held_back_and_mig_is_offered(release: &str) {
    let cell = Cell::real(release, "n1");
    let site = cell.site_with_hooks(&["n1"], "");
    // The hooks need no environment at all.
    cell.host.ok(r#"sed -i 's|^hook_command = "|&/usr/bin/env -i |' site/collector.toml"#);
    site.admin("apply").exits(0);
    cell.host
        .run("SGE_SINGLE_LINE=1 qconf -sq all.q")
        .says("root@/usr/bin/env -i /usr/local/bin/hwmuster gridengine prolog");
    let healthy = two_gpus(&site, "n1");
    let mut faulty = healthy.clone();
    faulty["gpus"][0]["defects"] = json!(["uncorrectable-memory"]);
    site.send(&faulty);
    wait_until("the GPU is fenced", || cell.fence("n1").is_some_and(|text| text.contains("0000:04:00.0")));

    let first = cell.submit("-l gpu=1");
    assert_eq!(cell.got(first), got("GPU-n1-1", "1"));
    let second = cell.submit("-l gpu=1");
    cell.wait_held(second, "gpu=0");
    for _ in 0..3 {
        site.send(&healthy);
    }
    assert_eq!(cell.got(second), got("GPU-n1-0", "0"));
    site.wait_synced(&["n1"]);
    assert_eq!(cell.values("n1").get("hwmuster_faulty"), None);

    let mut split = healthy.clone();
    let instance = |n: u32| json!({ "profile": "3g.20gb", "uuid": format!("MIG-{n}"), "gpu_instance": n, "compute_instance": 0, "memory_mib": 20_096 });
    split["gpus"][1]["mig"] = json!([instance(1), instance(2)]);
    site.send(&split);
    wait_until("the host is fenced for the change", || cell.fence("n1").is_some_and(|text| text.contains("change")));
    assert_eq!(cell.values("n1")["gpu"], "2");
    assert!(cell.runs(first) && cell.runs(second));
    cell.delete(&[first, second]);
    let all = cell.submit("-l gpu=3");
    assert_eq!(cell.got(all).gpus, "GPU-n1-0,MIG-1,MIG-2");
}

pub fn amd_gpus_and_partitions_are_named_as_rocm_counts_them(release: &str) {
    let cell = Cell::real(release, "n1");
    let site = cell.site("hooks = true");
    // The prolog reads the lab's own /sys and /dev.
    cell.host.ok("mount -t tmpfs tmpfs /sys/class; mkdir /dev/dri; touch /dev/dri/renderD{128..143}");
    cell.host.ok("ln -s /scratch/n1/sys/class/kfd /sys/class/kfd");
    let boot = |gpus: &[AmdGpu]| kfd::install(&cell.host, "n1", TWO_GPUS, gpus);
    let filled = |count: usize| {
        let jobs: Vec<_> = (0..count).map(|_| cell.submit("-l gpu=1")).collect();
        let mut all: Vec<_> = jobs.iter().map(|&job| cell.got(job)).collect();
        cell.delete(&jobs);
        all.sort();
        all
    };
    let [first, second] = kfd::addresses(&cell.host, TWO_GPUS).map(AmdGpu::at);
    let nameless = AmdGpu { unique_id: 0, ..first.clone() };
    // The host is defined from a report without KFD, as an older agent's is, and needs no change for it.
    let options = boot(&[second.clone(), nameless.clone()]);
    cell.host.ok("mv n1/sys/class aside");
    site.agent(&options).exits(0);
    site.wait_synced(&["n1"]);
    site.admin("apply").exits(0);
    cell.host.ok("mv aside n1/sys/class");
    let fences = site.log().matches("n1: fenced").count();
    site.agent(&options).exits(0);
    site.wait_synced(&["n1"]);
    assert_eq!(filled(2), [got("1", "0"), got(&second.uuid(), "1")]);
    assert_eq!(site.log().matches("n1: fenced").count(), fences);

    site.agent(&boot(&[nameless, second.clone().divided(2)])).exits(0);
    wait_until("the partitions are offered", || cell.values("n1")["gpu"] == "3");
    site.wait_synced(&["n1"]);
    cell.host.ok("qconf -mattr exechost complex_values slots=3 n1; qconf -mattr queue slots 3 all.q");
    // Another boot has another order, which no agent has reported yet.
    boot(&[second.divided(2), AmdGpu { unique_id: 0, ..first }]);
    assert_eq!(filled(3), [got("0", "1"), got("1", "1"), got("2", "0")]);
}

pub fn a_sites_own_prolog_stays_and_the_starter_keeps_jobs_as_they_were(release: &str) {
    let cell = Cell::start(release, &[("LAB_HOSTS", "n1"), ("LAB_ADMIN", "none")]);
    let script = |name: &str, body: &str| {
        cell.host.write(name, format!("#!/bin/sh\n{body}\n"));
        cell.host.ok(&format!("chmod +x {name}"));
    };
    script("/own-prolog", "touch /own-prolog-ran\n/usr/local/bin/hwmuster gridengine prolog");
    script("/starter", r#"exec /usr/local/bin/hwmuster gridengine starter -- "$@""#);
    cell.host.ok("qconf -mattr queue prolog root@/own-prolog all.q");
    let site = cell.site("hooks = true\nstarter = '/starter'");
    site.send(&two_gpus(&site, "n1"));
    site.wait_synced(&["n1"]);
    site.admin("apply");
    site.admin("plan").exits(3).says("queue all.q has its own prolog");
    assert!(!cell.host.ok("qconf -sq all.q").contains("hwmuster"));
    let job = cell.submit("-l gpu=1");
    assert_eq!(cell.got(job), got("GPU-n1-0", "0"));
    assert!(cell.host.file("/own-prolog-ran").exists());
    cell.delete(&[job]);

    cell.host.ok("echo 'epilog /bin/true' >n1; qconf -Aconf n1");
    site.admin("plan").exits(3).says("its local configuration has a prolog or epilog");
    cell.host.ok("qconf -dconf n1; qconf -dh n1");
    site.admin("plan").exits(3).says("Make it a submit host");
    cell.host.ok("qconf -as n1");

    // Each way of starting a job, with the built-in starter and then with ours.
    cell.host.write("/home/jobuser/say.sh", "#!/bin/dash\necho \"bash=${BASH:+yes} $# $1\"\n");
    cell.host.write(
        "/home/jobuser/ways.sh",
        r#"rm -f out.*
        run() { out=$1; shift; qsub -sync y -cwd -j y -o "out.$out" "$@" >/dev/null & }
        run script -S /bin/bash say.sh 'a b' --help
        run binary -b y echo '$((1+1))' 'a  b'
        run direct -b y -shell no /bin/echo '$((1+1))' 'a  b'
        wait
        qrsh -now no echo '$((2+2))' >out.qrsh
        grep . out.*"#,
    );
    let ways = || cell.host.run_as_user("timeout -s KILL 80 bash ways.sh").exits(0).stdout;
    cell.host.ok("qconf -mattr queue prolog NONE all.q");
    let built_in = ways();
    assert_eq!(built_in, "out.binary:2 a b\nout.direct:$((1+1)) a  b\nout.qrsh:4\nout.script:bash=yes 2 a b\n");
    site.admin("apply").exits(0);
    assert!(cell.host.ok("qconf -sq all.q").contains("[@hwmuster_hooks=/starter]"));
    assert_eq!(ways(), built_in);

    let task = "qrsh -inherit n1 'echo $CUDA_VISIBLE_DEVICES; grep Cpus_allowed_list /proc/self/status'";
    cell.host.write("/home/jobuser/parallel.sh", task);
    let parallel = "timeout -s KILL 80 qsub -sync y -cwd -j y -o task -pe smp 2 -l gpu=1 parallel.sh; cat task";
    cell.host.run_as_user(parallel).exits(0).says("GPU-n1-0\nCpus_allowed_list:\t0\n");

    // A site that consumes `gpu` for each slot, and gives each job one by default.
    cell.host.ok("qconf -sc | sed 's/^gpu .*/gpu gpu INT <= YES YES 1 0/' >table; qconf -Mc table");
    site.admin("apply").exits(0);
    let per_slot = cell.submit("-pe smp 2");
    assert_eq!(cell.got(per_slot), got("GPU-n1-0,GPU-n1-1", "0-1"));
    cell.delete(&[per_slot]);

    cell.host.ok(r"sed -i 's/^hooks = true/hooks = false/' site/collector.toml");
    site.admin("apply").exits(0);
    site.wait_synced(&["n1"]);
    assert!(!cell.host.ok("qconf -sq all.q -se n1").contains("hwmuster"));
}
