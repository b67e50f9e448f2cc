//! Which launcher started this process, and which of the node's ranks it is.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::Variables;
use crate::hardware::Text;

/// Far above the threads of any node.
pub const RANK_LIMIT: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Torchrun,
    OpenMpi,
    /// MPICH's and Intel MPI's.
    Hydra,
    Pals,
    Flux,
    Srun,
}

/// A rank among those on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub index: usize,
    pub count: usize,
}

impl Rank {
    pub const ONLY: Self = Self { index: 0, count: 1 };

    pub fn new(index: usize, count: usize) -> Result<Self> {
        ensure!(index < count, "there is no rank {index} among {count}, which count from 0");
        Ok(Self { index, count })
    }

    /// The number of ranks, by the flags `--ranks` and `--rank` or else by the launcher.
    pub fn count(
        ranks: Option<usize>,
        rank: Option<usize>,
        launcher: Option<Launcher>,
        variables: &Variables,
    ) -> Result<usize> {
        let count = match (ranks, launcher) {
            (Some(count), _) => count,
            (None, Some(launcher)) => launcher.count(variables).map_err(|error| anyhow!("{error}. Give --ranks"))?,
            (None, None) if rank.is_none() => 1,
            (None, None) => bail!("no launcher gives their number. Give --ranks"),
        };
        ensure!(count <= RANK_LIMIT, "{count} ranks on a node are more than the limit of {RANK_LIMIT}");
        Ok(count)
    }

    /// This process among `count`, by the flag `--rank` or else by the launcher.
    pub fn find(rank: Option<usize>, count: usize, launcher: Option<Launcher>, variables: &Variables) -> Result<Self> {
        let index = match (rank, launcher) {
            (Some(index), _) => index,
            (None, Some(launcher)) => launcher.index(variables)?,
            (None, None) if count == 1 => 0,
            (None, None) => bail!("no launcher gives its number"),
        };
        Self::new(index, count)
    }
}

impl Launcher {
    /// A launcher passes on the variables of the one that started it, and these start each other from last to first.
    const INNERMOST_FIRST: [Self; 6] = [Self::Torchrun, Self::OpenMpi, Self::Hydra, Self::Pals, Self::Flux, Self::Srun];

    pub fn innermost(variables: &Variables) -> Option<Self> {
        // Job scripts set LOCAL_RANK by itself for PyTorch, under any launcher.
        let is_borrowed = |launcher| launcher == Self::Torchrun && !variables.has("LOCAL_WORLD_SIZE");
        Self::INNERMOST_FIRST.into_iter().find(|&it| variables.has(it.rank_variable()) && !is_borrowed(it))
    }

    pub fn rank_variable(self) -> &'static str {
        match self {
            Self::Torchrun => "LOCAL_RANK",
            Self::OpenMpi => "OMPI_COMM_WORLD_LOCAL_RANK",
            Self::Hydra => "MPI_LOCALRANKID",
            Self::Pals => "PALS_LOCAL_RANKID",
            Self::Flux => "FLUX_TASK_LOCAL_ID",
            Self::Srun => "SLURM_LOCALID",
        }
    }

    pub fn index(self, variables: &Variables) -> Result<usize> {
        number(variables, self.rank_variable())
    }

    pub fn count(self, variables: &Variables) -> Result<usize> {
        match self {
            Self::Torchrun => number(variables, "LOCAL_WORLD_SIZE"),
            Self::OpenMpi => number(variables, "OMPI_COMM_WORLD_LOCAL_SIZE"),
            Self::Hydra => number(variables, "MPI_LOCALNRANKS"),
            Self::Pals => number(variables, "PALS_LOCAL_SIZE"),
            // Flux does not say. On a node that has fewer ranks than this, a part stays unused.
            Self::Flux => {
                Ok(number(variables, "FLUX_JOB_SIZE")?.div_ceil(number(variables, "FLUX_JOB_NNODES")?.max(1)))
            }
            Self::Srun => match variables.get("SLURM_GTIDS") {
                Some(tasks) => Ok(tasks.split(',').count()),
                None => tasks_on_node(variables).context("neither SLURM_GTIDS nor SLURM_STEP_TASKS_PER_NODE is usable"),
            },
        }
    }

    /// The option with which it leaves a rank's CPUs to us.
    pub fn not_binding(self) -> &'static str {
        match self {
            Self::Torchrun => "Start torchrun without --numa-binding",
            Self::OpenMpi => "Give mpirun --bind-to none",
            Self::Hydra => "Give mpiexec -bind-to none, or set I_MPI_PIN=off",
            Self::Pals => "Give mpiexec --cpu-bind none",
            Self::Flux => "Start Flux's tasks without -o cpu-affinity=per-task",
            Self::Srun => "Give srun --cpu-bind=none",
        }
    }
}

fn number(variables: &Variables, name: &str) -> Result<usize> {
    let value = variables.get(name).with_context(|| format!("{name} is not set"))?;
    variables.parsed(name).with_context(|| format!("{name} is {}, which is no number", Text::excerpt(value)))
}

/// From a list like `8(x3),4`.
fn tasks_on_node(variables: &Variables) -> Option<usize> {
    let mut node: usize = variables.parsed("SLURM_NODEID")?;
    for item in variables.get("SLURM_STEP_TASKS_PER_NODE")?.split(',') {
        let (tasks, nodes) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(further) => node = further,
            None => return tasks.parse().ok(),
        }
    }
    None
}
