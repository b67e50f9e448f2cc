//! Rank and size from each launcher's variables.

use super::*;

const SRUN: &str = "SLURM_LOCALID=1 SLURM_GTIDS=8,9";

fn rank(words: &str) -> Result<(usize, usize), String> {
    let variables = variables(words);
    let launcher = Launcher::innermost(&variables);
    let rank =
        Rank::count(None, None, launcher, &variables).and_then(|count| Rank::find(None, count, launcher, &variables));
    rank.map(|rank| (rank.index, rank.count)).map_err(|error| error.to_string())
}

#[test]
fn the_innermost_launcher_wins() {
    let outermost_first = [
        (SRUN, (1, 2)),
        ("FLUX_TASK_LOCAL_ID=2 FLUX_JOB_SIZE=5 FLUX_JOB_NNODES=2", (2, 3)),
        ("PALS_LOCAL_RANKID=3 PALS_LOCAL_SIZE=4", (3, 4)),
        ("MPI_LOCALRANKID=4 MPI_LOCALNRANKS=5", (4, 5)),
        ("OMPI_COMM_WORLD_LOCAL_RANK=5 OMPI_COMM_WORLD_LOCAL_SIZE=6", (5, 6)),
        ("LOCAL_RANK=6 LOCAL_WORLD_SIZE=7", (6, 7)),
    ];
    let mut inherited = String::new();
    assert_eq!(rank(&inherited), Ok((0, 1)));
    for (own, expected) in outermost_first {
        inherited += &format!(" {own}");
        assert_eq!((rank(own), rank(&inherited)), (Ok(expected), Ok(expected)));
    }
    assert_eq!(rank(&format!("{SRUN} LOCAL_RANK=0")), Ok((1, 2)));
}

#[test]
fn sruns_size_is_also_found_in_its_list() {
    let size = |node| rank(&format!("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=8(x2),3 SLURM_NODEID={node}"));
    assert_eq!([0, 1, 2].map(size), [Ok((0, 8)), Ok((0, 8)), Ok((0, 3))]);
    assert!(size(3).is_err());
}

#[test]
fn bad_values_are_named() {
    for (words, cause) in [
        ("MPI_LOCALRANKID=x MPI_LOCALNRANKS=2", "MPI_LOCALRANKID is \"x\""),
        ("MPI_LOCALRANKID=2 MPI_LOCALNRANKS=2", "no rank 2 among 2"),
        ("MPI_LOCALRANKID=0 MPI_LOCALNRANKS=99999999", "limit of 4096"),
        ("PALS_LOCAL_RANKID=0", "PALS_LOCAL_SIZE is not set. Give --ranks"),
    ] {
        assert!(rank(words).unwrap_err().contains(cause), "{:?}", rank(words));
    }
}
