//! Slurm's releases, and the first in which each thing that we rely on holds.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};

use crate::hardware::{Text, serde_as_string};

/// A major release, such as 22.05.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(u8, u8);

impl Version {
    /// The first release with a gres.conf.
    pub const OLDEST: Self = Self(2, 2);
    pub const NEWEST: Self = Self(26, 5);

    pub const BOARDS: Self = Self(2, 5);
    pub const MAX_CPUS_PER_NODE: Self = Self(2, 6);
    /// One gres.conf can serve all nodes.
    pub const GRES_NODE_NAME: Self = Self(14, 3);
    pub const GRES_TYPE: Self = Self(14, 11);
    pub const SPECIALIZED_CORES: Self = Self(14, 11);
    pub const FEATURES: Self = Self(16, 5);
    /// Before it, gres.conf has `CPUs=`, which counts threads.
    pub const GRES_CORES: Self = Self(17, 11);
    /// `CPUs=` may stand beside `Boards=` if it is the product of the shape.
    pub const CPUS_BESIDE_BOARDS: Self = Self(17, 11);
    pub const FEDERATIONS: Self = Self(17, 11);
    pub const LINKS: Self = Self(18, 8);
    pub const CPUS_PER_GPU: Self = Self(18, 8);
    pub const SHOWS_FUTURE_NODES: Self = Self(18, 8);
    pub const AUTODETECT: Self = Self(19, 5);
    pub const ANY_CPUS_BESIDE_BOARDS: Self = Self(20, 2);
    pub const GRES_FLAGS: Self = Self(20, 2);
    pub const MULTIPLE_FILES: Self = Self(20, 11);
    pub const MIG: Self = Self(21, 8);
    pub const VENDOR_FLAGS: Self = Self(21, 8);
    pub const L3_AS_SOCKET: Self = Self(21, 8);
    pub const NUMA_AS_SOCKET: Self = Self(22, 5);
    pub const INTEL_FLAG: Self = Self(22, 5);
    pub const CONFIGLESS_INCLUDES: Self = Self(22, 5);
    pub const DROPS_E_CORES: Self = Self(23, 2);
    pub const MAX_CPUS_PER_SOCKET: Self = Self(23, 2);
    /// A reconfigure starts the daemons anew, so it loads everything.
    pub const FULL_RECONFIGURE: Self = Self(23, 11);
    pub const SHARES_NODES_BY_DEFAULT: Self = Self(23, 11);
    pub const UNDRAIN_KEEPS_REASON: Self = Self(23, 11);
    pub const RESTRICTED_CORES: Self = Self(24, 5);
    pub const RECONFIGURE_ADDS_NODES: Self = Self(24, 11);
    /// `cancel_reboot` lets jobs onto a node in the state FAIL. This came in a patch release.
    pub const CANCELLED_REBOOT_OPENS: Self = Self(24, 11);
    /// `Cores=` must be whole sockets.
    pub const WHOLE_SOCKETS: Self = Self(24, 11);
    /// `Cores=` must be one socket or the whole node.
    pub const ONE_SOCKET: Self = Self(25, 11);
    /// slurmd no longer puts the real sockets in place of others with as many cores.
    pub const KEEPS_DECLARED_SOCKETS: Self = Self(25, 11);
    pub const NODE_PARAMETERS: Self = Self(25, 11);

    /// slurmd merges gres.conf into `Gres=`, and drops a GPU that has no `File=`.
    pub const GPUS_NEED_FILES: Self = Self(19, 5);
    pub const CONFIG_OVERRIDES: Self = Self(20, 2);
    pub const AUTODETECT_OFF: Self = Self(20, 11);
    /// From 18.08 until then, slurmctld takes the numbers in `Cores=` for threads.
    pub const CORES_ARE_CORES: Self = Self(20, 11);
    /// A job is told its GPU's place in the list, and no longer the number in its file's name.
    pub const INDEX_IN_LIST: Self = Self(21, 8);
    pub const MEMORY_PERCENT: Self = Self(21, 8);
    pub const SHARDS: Self = Self(22, 5);
    pub const LINKS_MUST_FIT: Self = Self(22, 5);
    /// All of `Flags=` must agree among a resource's lines, and not only the flags for variables.
    pub const FLAGS_MUST_AGREE: Self = Self(23, 2);
    pub const SKIPS_GLOBS: Self = Self(23, 11);
    pub const NO_CONS_RES: Self = Self(23, 11);
    pub const CGROUPS_OFF: Self = Self(24, 5);
    pub const HOSTLIST_FUNCTIONS: Self = Self(24, 11);

    pub const BLOCKS: Self = Self(23, 11);
    pub const BLOCK_SIZES: Self = Self(24, 5);
    /// A block may have fewer nodes than the first of `BlockSizes`, and a leaf none.
    pub const SHORT_BLOCKS: Self = Self(25, 5);
    /// With it came `Topology=` on the lines of nodes and partitions.
    pub const TOPOLOGY_YAML: Self = Self(25, 5);
    /// A node is in no topology but those that its `Topology=` names.
    pub const NODE_TOPOLOGY_IS_WHOLE: Self = Self(25, 11);
    pub const TOPOLOGY_NEEDS_LINES: Self = Self(25, 11);

    /// For a table that is ordered by release.
    pub const fn of(year: u8, month: u8) -> Self {
        Self(year, month)
    }
}

impl FromStr for Version {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut numbers = text.trim().split(['.', '-']).map(|number| number.parse().ok());
        let version = numbers.next().flatten().zip(numbers.next().flatten()).map(|(year, month)| Self(year, month));
        version.filter(|&version| version >= Self::OLDEST).with_context(|| {
            format!("{} is not a Slurm version such as 22.05 or 24.11.5, from {} on", Text::excerpt(text), Self::OLDEST)
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // From 14.03 on, the numbers are a year and a month.
        write!(f, "{}.{:0width$}", self.0, self.1, width = if self.0 < 14 { 1 } else { 2 })
    }
}

serde_as_string!(Version);
