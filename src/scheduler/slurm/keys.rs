//! The keys that Slurm's lines take, by version.

use super::{
    pairs::{Pairs, is_among},
    version::Version,
};
use crate::hardware::Text;

/// The keys that a kind of line takes, by the version that brought them.
pub type Keys = &'static [(Version, &'static [&'static str])];

/// Old keys that we never write are listed as if they had always been there: Slurm's parser has the last word on those.
pub const NODE_KEYS: Keys = &[
    (Version::OLDEST, &["CPUs", "Procs", "Sockets", "CoresPerSocket", "ThreadsPerCore", "RealMemory", "Gres"]),
    (Version::OLDEST, &["Feature", "NodeAddr", "NodeHostname", "BcastAddr", "Port", "State", "Reason", "Weight"]),
    (Version::OLDEST, &["TmpDisk", "CpuBind", "TRESWeights"]),
    (Version::BOARDS, &["Boards", "SocketsPerBoard"]),
    (Version::SPECIALIZED_CORES, &["CoreSpecCount", "CpuSpecList", "MemSpecLimit"]),
    (Version::FEATURES, &["Features"]),
    (Version::RESTRICTED_CORES, &["RestrictedCoresPerGPU"]),
    (Version::TOPOLOGY_YAML, &["Topology"]),
    (Version::NODE_PARAMETERS, &["Parameters", "GresConf"]),
    (Version::of(26, 5), &["SuspendTime"]),
];
pub const GRES_KEYS: Keys = &[
    (Version::OLDEST, &["Name", "File", "Count", "CPUs"]),
    (Version::GRES_NODE_NAME, &["NodeName"]),
    (Version::GRES_TYPE, &["Type"]),
    (Version::GRES_CORES, &["Cores"]),
    (Version::LINKS, &["Link", "Links"]),
    (Version::AUTODETECT, &["AutoDetect", "Files"]),
    (Version::GRES_FLAGS, &["Flags"]),
    (Version::MULTIPLE_FILES, &["MultipleFiles"]),
];

/// With those of a node, the keys that start a line only if that has lost its beginning.
pub const PARTITION_KEYS: Keys = &[
    (
        Version::OLDEST,
        &["Nodes", "Default", "MaxTime", "DefaultTime", "MaxNodes", "MinNodes", "OverSubscribe", "Shared"],
    ),
    (Version::OLDEST, &["AllowGroups", "AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos", "AllocNodes", "QOS"]),
    (Version::OLDEST, &["Priority", "PriorityTier", "PriorityJobFactor", "Hidden", "RootOnly", "GraceTime", "LLN"]),
    (Version::OLDEST, &["TRESBillingWeights", "MaxCPUsPerNode", "MaxCPUsPerSocket", "ExclusiveUser", "Alternate"]),
];
/// A key that may have come in a patch release is listed for the release before.
pub const CGROUP_KEYS: Keys = &[
    (Version::OLDEST, &["CgroupAutomount", "CgroupMountpoint", "CgroupReleaseAgentDir", "CgroupSubsystems"]),
    (Version::OLDEST, &["ConstrainCores", "ConstrainDevices", "ConstrainRAMSpace", "ConstrainSwapSpace"]),
    (Version::OLDEST, &["AllowedDevicesFile", "AllowedRAMSpace", "AllowedSwapSpace", "MemorySwappiness"]),
    (Version::OLDEST, &["MaxRAMPercent", "MaxSwapPercent", "MinRAMSpace", "MemoryLimitEnforcement"]),
    (Version::OLDEST, &["MemoryLimitThreshold", "TaskAffinity"]),
    (Version::OLDEST, KMEM_KEYS),
    (Version::of(21, 8), &["CgroupPlugin"]),
    (Version::of(22, 5), &["IgnoreSystemd", "IgnoreSystemdOnFailure"]),
    (Version::of(23, 2), &["EnableControllers", "RootOwnedCgroups", "SignalChildrenProcesses"]),
    (Version::of(23, 11), &["SystemdTimeout"]),
    (Version::of(24, 11), &["EnableExtraControllers"]),
    (Version::of(25, 5), &["CgroupSlice"]),
    (Version::of(25, 11), &["CgroupJobIdPaths"]),
];
const KMEM_KEYS: &[&str] = &["ConstrainKmemSpace", "AllowedKmemSpace", "MaxKmemPercent", "MinKmemSpace"];
/// By the version that first stops at them.
pub const REMOVED_CGROUP_KEYS: Keys = &[
    (Version::of(17, 11), &["CgroupSubsystems"]),
    (Version::of(22, 5), &["TaskAffinity", "CgroupReleaseAgentDir"]),
    (Version::of(23, 11), KMEM_KEYS),
    (Version::of(23, 11), &["RootOwnedCgroups"]),
];

/// The keys that this version does not take, each with the cause.
pub fn bad_keys(pairs: &Pairs, known: Keys, version: Version) -> impl Iterator<Item = (&str, String)> {
    pairs.keys().filter_map(move |key| match known.iter().find(|(_, keys)| is_among(key, keys)) {
        Some(&(since, _)) => (version < since).then(|| (key, too_new(key, since, version))),
        None => (version <= Version::NEWEST).then(|| (key, format!("Slurm has no key {}", Text::from(key)))),
    })
}

pub fn too_new(key: &str, since: Version, version: Version) -> String {
    format!("Slurm {version} rejects {key}=, which came in {since}")
}
