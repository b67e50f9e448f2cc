//! Whether a node can leave the inventory, and what becomes of it if it reports again.

use super::survey::Case;
use crate::{
    collector::config::Config,
    scheduler::{Mode, Presence},
};

/// Follows the node's name. Once it is forgotten, nothing would tend a definition or a fence of ours.
pub fn obstacle(case: &Case, config: &Config) -> Option<&'static str> {
    let (plan, is_retired) = (&case.plan, case.node.watch.is_retired());
    let is_defined = config.mode == Mode::Write && (plan.presence == Presence::Described || plan.unfinished.is_some());
    Some(match config.mode {
        _ if case.node.is_gone() && plan.unfinished.is_none() => return None,
        _ if !is_defined && plan.fence.is_none() => return None,
        Mode::Write if is_retired => "is retired, but not out of the scheduler yet. `hwmuster plan HOSTLIST` says why",
        Mode::Write => "is still in the scheduler. Run `hwmuster retire HOSTLIST` first",
        Mode::Audit | Mode::Fence => {
            "has a fence of ours, which nothing would lift or put back. Take it out of the scheduler first"
        }
    })
}

/// Follows "If its agent reports again,".
pub fn on_return(case: &Case, config: &Config) -> &'static str {
    match config.scheduler {
        Some(_) if case.shows_retirement() => "it comes back as retired, since the scheduler records that",
        Some(_) if config.mode == Mode::Write => "it comes back as a new node, and is defined in the scheduler",
        _ => "it comes back as a new node",
    }
}
