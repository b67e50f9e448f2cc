//! Which nodes are left closed when hwmuster leaves. No brake or hold applies, since nothing will close them later.

use super::{
    state::Closure,
    survey::{Case, Goal},
};
use crate::scheduler::{Fence, FenceKind};

/// The fence that is handed over with the node.
pub fn goal(case: &Case, was_held: bool) -> Goal {
    let (watch, fencing, shown) = (&case.node.watch, &case.node.fencing, case.plan.fence);
    let close = |kind, reason: &str| Goal::Close(Fence::of_node(kind, reason));
    // It may cover just the faulty GPUs.
    let is_fenced = shown == Some(FenceKind::Fault)
        && (&fencing.closure, fencing.revision) == (&Closure::Closed, watch.revision)
        && !case.outdated
        && !was_held;
    match watch.trouble().or(watch.doubt().map(String::from)) {
        _ if shown.is_none() && case.plan.closed_by_others && !case.plan.opens_at_boot => Goal::Keep,
        _ if watch.is_retired() => Goal::Close(Fence::retired()),
        Some(_) if is_fenced => Goal::Keep,
        Some(reason) => close(FenceKind::Fault, &reason),
        None if watch.flapping => close(FenceKind::Flapping, "its faults come and go"),
        None if case.outdated || watch.contested || case.plan.stale_devices => {
            close(FenceKind::Change, "its definition does not fit its hardware")
        }
        // The change that it was closed for is given up.
        None if shown == Some(FenceKind::Change) && fencing.own == shown && case.node.earlier.is_empty() => Goal::Open,
        None => Goal::Keep,
    }
}

/// What becomes of the node, if there is anything to say. `differs` says that the goal is not met yet.
pub fn fate(case: &Case, differs: bool) -> Option<String> {
    let shown = case.plan.fence;
    let reason = match &case.goal {
        _ if case.awaits_predecessor() => {
            return Some(
                "is not defined, and will not be. To keep the machine, let its rename end or take that back".into(),
            );
        }
        Goal::Open => return Some("is opened, and its change is not made".into()),
        Goal::Close(_) if !differs && shown.is_none() => return None,
        Goal::Close(fence) => format!("{}: {}", fence.kind, fence.reason),
        Goal::Keep => {
            format!("{}{}", shown?, case.node.watch.trouble().map(|it| format!(": {it}")).unwrap_or_default())
        }
    };
    Some(format!("{} ({reason})", if shown.is_some() { "stays closed" } else { "is closed" }))
}
