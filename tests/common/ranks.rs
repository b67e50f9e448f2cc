//! What the ranks of `hwmuster bind` find when they start.

/// A command that prints the rank's number, its CPUs and its GPUs.
pub const SHOW: &str = r#"sh -c 'echo ${OMPI_COMM_WORLD_LOCAL_RANK-${MPI_LOCALRANKID-$SLURM_LOCALID}} \
    $(sed -n "s/^Cpus_allowed_list:.//p" /proc/self/status) ${CUDA_VISIBLE_DEVICES-none}'"#;
/// Two sockets of one core, with a GPU on each.
pub const TWO_GPUS: &str = "2-cores-2-gpus.xml";
/// The stand-in's UUIDs for the GPUs beside CPUs 0 and 1.
pub const GPUS: [&str; 2] = ["GPU-0000-04-00-0", "GPU-0000-84-00-0"];

/// The lines of [`SHOW`] in order, with the GPUs called A and B: `0 0 A; 1 1 B`.
pub fn shown(output: &str) -> String {
    let output = output.replace(GPUS[0], "A").replace(GPUS[1], "B");
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    lines.join("; ")
}
