//! `hwmuster bind` under the real srun, Open MPI and MPICH, on a node of two sockets with a core and a GPU each.

use super::rig::{CONF, SHRINK_MEMORY, Slurm, lab};
use crate::common::{
    data,
    host::{Host, Run},
    nvml::{Nvml, Scenario},
    ranks::{SHOW, TWO_GPUS, shown},
    site::Site,
};

/// This machine lacks the topology's second NUMA node.
const BIND: &str = "hwmuster bind --memory none";
/// Open MPI 4 overlooks a lab's only interface.
const OPEN_MPI: &str = "env OMPI_MCA_oob_tcp_if_include=lo mpirun.openmpi --oversubscribe";
/// The lab's srun cannot be reached from within a job.
const MPICH: &str = "mpiexec.mpich -launcher fork";

/// Has an agent leave its report. The driver has given `/dev/nvidia0` to the GPU beside CPU 1.
fn with_agent(host: &Host) -> Nvml<'_> {
    let scenario = Scenario::of_topology(&data(TWO_GPUS)).with(0, |gpu| gpu.minor = 1).with(1, |gpu| gpu.minor = 0);
    let nvml = Nvml::install(host, "n1", &scenario);
    host.ok("mkdir /run/hwmuster");
    Site::init(host, "").agent(&format!("--topology {TWO_GPUS} {}", nvml.option())).exits(1);
    nvml
}

fn start_node(host: &Host) -> Slurm<'_> {
    host.ok(&format!(
        "{SHRINK_MEMORY} {TWO_GPUS}; cp {TWO_GPUS} /etc/slurm-lab/n1.xml
         printf '%s\\n' GresTypes=gpu 'NodeName=n1 Sockets=2 CoresPerSocket=1 Gres=gpu:2' >>{CONF}
         echo 'Name=gpu File=/dev/nvidia[0-1]' >/etc/slurm/gres.conf; slurm-lab restart controller; slurm-lab start n1"
    ));
    let slurm = Slurm::beside(host);
    slurm.wait_for_state("n1", "IDLE");
    slurm
}

/// What the ranks got, with nothing to complain of.
#[track_caller]
fn ranks(host: &Host, launcher: &str) -> String {
    shown(&host.run_as_user(&format!("{launcher} {BIND} --strict -- {SHOW}")).exits(0).stdout)
}

fn batch(host: &Host, options: &str, launcher: &str) -> String {
    host.write("/home/jobuser/job.sh", format!("#!/bin/sh\n{launcher} {BIND} -- {SHOW}\n"));
    shown(&host.run_as_user(&format!("sbatch -QW -o out {options} job.sh >/dev/null; cat out")).exits(0).stdout)
}

#[track_caller]
fn says_once(run: Run, text: &str) -> String {
    assert_eq!((run.stderr.matches("hwmuster bind:").count(), run.stderr.contains(text)), (1, true), "{run:?}");
    shown(&run.exits(0).stdout)
}

pub fn ranks_get_what_the_job_has(release: &str) {
    let host = lab(release, &[("LAB_CONFINE", "cores")]);
    let nvml = with_agent(&host);
    let slurm = start_node(&host);
    assert_eq!(ranks(&host, "srun -n2 --gpus=2 --cpu-bind=map_cpu:1,0"), "0 0 A; 1 1 B");
    assert_eq!(ranks(&host, "srun -n1 -c2 --gpus=2"), "0 0-1 A,B");
    assert_eq!(ranks(&host, "srun -n2"), "0 0 none; 1 1 none");
    // Slurm gives task 0 CPU 0 and /dev/nvidia0, and calls each task's GPU 0.
    assert_eq!(shown(&host.run_as_user(&format!("srun -n2 --gpus-per-task=1 {SHOW}")).stdout), "0 0 0; 1 1 0");
    assert_eq!(ranks(&host, "srun -n2 --gpus-per-task=1"), "0 1 B; 1 0 A");
    let all = host.run_as_user(&format!("srun -n2 --gpus=2 {BIND} --gpu all -- {SHOW}"));
    assert_eq!(shown(&all.stdout), "0 0 0,1; 1 1 0,1");
    for launcher in [format!("{OPEN_MPI} -np 2 --bind-to core"), format!("{MPICH} -n 2")] {
        assert_eq!(batch(&host, "-n2 --gpus=2", &launcher), "0 0 A; 1 1 B");
    }

    let far = host.run_as_user(&format!("srun -n2 --gpus=2 --gpu-bind=map_gpu:0,1 {BIND} -- {SHOW}"));
    assert_eq!(says_once(far, "far from the GPU that Slurm gave it"), "0 0 B; 1 1 A");

    // The other job has /dev/nvidia0, so this one's GPU 0 is the other file.
    assert_eq!(slurm.given(slurm.submit("-n1 --gpus=1")).cpus, [1].into());
    assert_eq!(ranks(&host, "srun -n1 --gpus=1"), "0 0 A");
    assert_eq!(nvml.starts(), 1);
}

pub fn without_cgroups_ranks_stay_in_the_job(release: &str) {
    let host = lab(release, &[]);
    let nvml = with_agent(&host);
    host.ok(&format!("echo TaskPlugin=task/affinity >>{CONF}"));
    let slurm = start_node(&host);
    assert_eq!(ranks(&host, "srun -n2 --gpus=2 --cpu-bind=map_cpu:1,0"), "0 0 A; 1 1 B");
    assert_eq!(ranks(&host, "srun -n2 --gpus-per-task=1 --cpu-bind=map_cpu:1,0"), "0 0 A; 1 1 B");

    // What the other job leaves does not belong together, and the better CPU is not taken.
    assert_eq!(slurm.given(slurm.submit("-n1 --gpus=1")).cpus, [1].into());
    let beside = host.run_as_user(&format!("srun -n1 --gpus=1 {BIND} -- {SHOW}"));
    assert_eq!(says_once(beside, "rank 0 runs far from the GPU"), "0 0 B");
    assert_eq!(ranks(&host, "srun -n1"), "0 0 none");
    let crowded = host.run_as_user(&format!("srun -n3 --overcommit {BIND} -- {SHOW}"));
    assert_eq!(says_once(crowded, "3 ranks share 1 CPU"), "0 0 none; 1 0 none; 2 0 none");
    assert_eq!(batch(&host, "-n1", &format!("{MPICH} -n 1")), "0 0 none");

    // Without the agent, a step starts NVML once.
    host.ok("rm /run/hwmuster/report.json; scancel -u jobuser");
    let alone = format!("srun -n2 --gpus-per-task=1 {BIND} --topology /scratch/{TWO_GPUS} {} -- {SHOW}", nvml.option());
    assert_eq!((shown(&host.run_as_user(&alone).stdout), nvml.starts()), ("0 0 A; 1 1 B".into(), 2));
}

pub fn mpi_by_itself(release: &str) {
    let host = lab(release, &[]);
    with_agent(&host);
    let reversed = "CUDA_VISIBLE_DEVICES=1,0 taskset -c 0,1";
    for launcher in [format!("{OPEN_MPI} -np 2 --bind-to none"), format!("{MPICH} -n 2")] {
        assert_eq!(ranks(&host, &format!("{reversed} {launcher}")), "0 1 B; 1 0 A");
    }
    assert_eq!(ranks(&host, &format!("CUDA_VISIBLE_DEVICES=1 taskset -c 1 {MPICH} -n 1")), "0 1 B");
    // Nothing tells what the job has, so each rank stays where the launcher has put it. A script is in between.
    host.write("/home/jobuser/wrapper.sh", "\"$@\"; exit\n");
    for (launcher, advice) in [
        (format!("{OPEN_MPI} -np 2 --map-by hwthread --bind-to hwthread"), "Give mpirun --bind-to none"),
        (format!("{MPICH} -n 2 -bind-to user:0,1"), "Give mpiexec -bind-to none"),
    ] {
        let run = host.run_as_user(&format!("{reversed} {launcher} sh wrapper.sh {BIND} -- {SHOW}"));
        assert_eq!(says_once(run, advice), "0 0 B; 1 1 A");
    }
}
