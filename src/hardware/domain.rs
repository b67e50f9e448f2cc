//! An NVLink domain: the nodes whose GPUs reach each other without the network.

use std::{fmt, num::NonZeroU128, str::FromStr};

use anyhow::{Context, Result};

use super::{Text, serde_as_string};

/// It is written as `UUID.clique`, like Kubernetes' label `nvidia.com/gpu.clique`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NvlinkDomain {
    /// A driver gives zero for a GPU that is in no cluster.
    pub cluster: NonZeroU128,
    pub clique: u32,
}

impl FromStr for NvlinkDomain {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (uuid, clique) = text.split_once('.')?;
            let cluster = NonZeroU128::new(u128::from_str_radix(&uuid.replace('-', ""), 16).ok()?)?;
            Some(Self { cluster, clique: clique.parse().ok()? })
        };
        parse().with_context(|| format!("{} is not an NVLink domain of the form UUID.clique", Text::excerpt(text)))
    }
}

impl fmt::Display for NvlinkDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = format!("{:032x}", self.cluster);
        write!(f, "{}-{}-{}-{}-{}.{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..], self.clique)
    }
}

serde_as_string!(NvlinkDomain);
