//! What `plan` says in audit mode of the fences that fence mode would set.

use super::{
    state::{Closure, NodeState},
    survey::{Case, Survey},
};

/// The nodes that the fence lane would look at.
pub fn candidates(audit: &Survey) -> Vec<NodeState> {
    let is_candidate = |case: &&Case| case.node.calls_for_fence_lane() || case.outdated || case.starts_burn_in();
    audit.cases.iter().filter(|case| !case.node.is_gone()).filter(is_candidate).map(|case| case.node.clone()).collect()
}

/// Follows "fence mode would". `case` has been decided in that mode.
pub fn fate(case: &Case) -> Option<String> {
    match case.node.fencing.closure {
        Closure::Ordered => case.goal.fence().map(|fence| format!("fence it ({}): {}", fence.kind, fence.reason)),
        Closure::Braked => {
            Some("NOT fence it: the brake would hold, since too many nodes of its kind are faulty".into())
        }
        Closure::Exposed => {
            Some("NOT fence it yet, although its definition has become false: see rolling_nodes".into())
        }
        _ => None,
    }
}
