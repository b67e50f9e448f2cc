//! The objects that we add to a cell: complexes, host groups, whole-node PEs and resource quota sets.

use std::fmt;

use super::{complex::Complex, settings::Flavour};
use crate::fabric::SwitchName;

pub const GROUP_PREFIX: &str = "@hwmuster_";
pub const FENCED: &str = "@hwmuster_fenced";
pub const WITH_GPUS: &str = "@hwmuster_gpu";
/// The hosts on which the queues run our hooks.
pub const HOOKED: &str = "@hwmuster_hooks";
/// It has no members, and exists while the site's queues and quotas have not caught up with the leaves' groups.
pub const MOVING: &str = "@hwmuster_moving";

pub fn size_group(slots: usize) -> String {
    format!("{GROUP_PREFIX}slots{slots}")
}

pub fn leaf_group(leaf: SwitchName) -> String {
    format!("{GROUP_PREFIX}{leaf}")
}

pub fn is_leaf_group(group: &str) -> bool {
    group.strip_prefix(GROUP_PREFIX).is_some_and(|name| name.starts_with("leaf-"))
}

pub fn pe_name(slots: usize) -> String {
    format!("whole{slots}")
}

pub fn pe_size(name: &str) -> Option<usize> {
    name.strip_prefix("whole")?.parse().ok()
}

/// In the order in which they must be made.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    Complex(Complex),
    Group(String),
    /// Takes this many slots on each host.
    Pe(usize),
    Quota(Quota),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quota {
    /// Unlike `qmod -d`, this has an owner, and leaves a person's `qmod -d` alone.
    Fence,
    /// Keeps a whole-node PE off hosts of other sizes. Attaching it by host group instead would override the
    /// queue's other PEs there, and make the queue ambiguous wherever the administrator has an override too.
    WholeNodes(usize),
}

impl Quota {
    pub fn name(self) -> String {
        match self {
            Self::Fence => "hwmuster_fenced".into(),
            Self::WholeNodes(slots) => format!("hwmuster_{}", pe_name(slots)),
        }
    }

    pub fn rule(self) -> String {
        match self {
            Self::Fence => format!("hosts {{{FENCED}}} to slots=0"),
            Self::WholeNodes(slots) => format!("pes {} hosts {{!{}}} to slots=0", pe_name(slots), size_group(slots)),
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Fence => "hwmuster fenced these hosts. qhost -F hwmuster_fence says why",
            Self::WholeNodes(_) => "hwmuster keeps this PE on hosts of its size",
        }
    }
}

/// How `qconf` shows and adds an object from a file.
pub struct Definition {
    pub name: String,
    /// What follows `-s`, `-A` or `-M` in the option.
    pub option: &'static str,
    pub file: String,
}

impl Object {
    /// A complex has none: it is a line in a table that is replaced as a whole.
    pub fn definition(&self, flavour: Flavour) -> Option<Definition> {
        let (name, option, file) = match self {
            Self::Complex(_) => return None,
            Self::Group(name) => (name.clone(), "hgrp", format!("group_name {name}\nhostlist NONE\n")),
            Self::Pe(slots) => (pe_name(*slots), "p", pe_file(*slots, flavour)),
            Self::Quota(quota) => {
                let (name, description, rule) = (quota.name(), quota.description(), quota.rule());
                let file = format!("{{\nname {name}\ndescription \"{description}\"\nenabled TRUE\nlimit {rule}\n}}\n");
                (name, "rqs", file)
            }
        };
        Some(Definition { name, option, file })
    }
}

/// Each flavour demands all of its own fields.
fn pe_file(slots: usize, flavour: Flavour) -> String {
    let own = match flavour {
        Flavour::Sge => "qsort_args NONE\n",
        Flavour::Ocs => "ign_sreq_on_mhost FALSE\nmaster_forks_slaves FALSE\ndaemon_forks_slaves FALSE\n",
        Flavour::Uge => "daemon_forks_slaves FALSE\nmaster_forks_slaves FALSE\n",
    };
    format!(
        "pe_name {}\nslots 9999999\nuser_lists NONE\nxuser_lists NONE\nstart_proc_args NONE\nstop_proc_args NONE\n\
         allocation_rule {slots}\ncontrol_slaves TRUE\njob_is_first_task FALSE\nurgency_slots min\n\
         accounting_summary FALSE\n{own}",
        pe_name(slots)
    )
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Complex(complex) => write!(f, "complex {complex}"),
            Self::Group(name) => write!(f, "host group {name}"),
            Self::Pe(slots) => write!(f, "PE {} with allocation_rule {slots}", pe_name(*slots)),
            Self::Quota(quota) => write!(f, "resource quota set {}: limit {}", quota.name(), quota.rule()),
        }
    }
}
