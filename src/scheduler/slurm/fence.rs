//! Puts up and lifts fences: a drain, or FAIL where a drain would be erased, and a reservation where those end a job
//! or do not hold.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::{
    cluster::Cluster,
    drain::{DOWN_FOR, DRAINED_FOR, Drain, LEFT_DOWN, NOT_RESPONDING, REBOOT_ASAP, REBOOT_ISSUED, quotable},
    live::LiveNode,
    pairs::fold,
    version::Version,
};
use crate::scheduler::{DesiredNode, Fence, FenceKind, Outcome};

/// An `scontrol` that is built without readline takes 4,096 bytes in a line.
const NAMES_PER_LINE: usize = 50;
/// The longest way to a fence: reserve, drain, delete the reservation.
const MOST_STEPS: usize = 3;

/// One order to `scontrol`. Those that close sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// Each reason is one of ours, or [`quotable`].
    Drain(String),
    Fail(String),
    Reserve(FenceKind),
    Undrain(Option<String>),
    SetReason(String),
    DeleteReservation(String),
}

impl LiveNode {
    pub fn our_reservations(&self) -> impl Iterator<Item = (FenceKind, &String)> {
        let kind_of = |name: &str| FenceKind::ALL.into_iter().find(|&kind| name.starts_with(&reservation(kind, "")));
        self.reservations.iter().filter_map(move |name| Some((kind_of(name)?, name)))
    }

    pub fn their_reservations(&self) -> impl Iterator<Item = &String> {
        self.reservations.iter().filter(|&name| self.our_reservations().all(|(_, ours)| ours != name))
    }
}

fn reservation(kind: FenceKind, node: &str) -> String {
    format!("hwmuster-{kind}-{node}")
}

impl Cluster {
    pub fn fence_of_node_differs(&self, name: &str, wanted: Option<&Fence>) -> bool {
        self.drain_differs(name, wanted) || self.record_differs(name, wanted)
    }

    fn drain_differs(&self, name: &str, wanted: Option<&Fence>) -> bool {
        match self.drain_of(name) {
            Some(_) if self.live.is_err() => wanted.map(Fence::text).as_deref() != self.our_drain(name),
            _ => self.next_step(name, wanted).is_some(),
        }
    }

    /// A record that outlived its drain would make us claim a later one.
    fn record_differs(&self, name: &str, wanted: Option<&Fence>) -> bool {
        self.fences.drains.get(name).map(String::as_str) != self.our_drain(name)
            || self.fences.retired.contains(name) != retires(wanted)
            || self.fences.loaded.get(name) != self.loaded_lines(name).as_ref()
    }

    /// `None` once the node has the fence that is wanted, or is somebody else's to close.
    pub fn next_step(&self, name: &str, wanted: Option<&Fence>) -> Option<Step> {
        let (node, drain) = (self.live_node(name)?, self.drain_of(name)?);
        let delete_all_but = |kept: Option<FenceKind>| {
            let surplus = node.our_reservations().find(|&(kind, _)| Some(kind) != kept);
            surplus.map(|(_, name)| Step::DeleteReservation(name.clone()))
        };
        // Closing a node that boots for a job ends that job, which only a fault justifies. And a node that is off can be
        // given one at any moment, so the reservation comes first.
        let spares =
            |fence: &Fence| node.awaits_boot() && !matches!(fence.kind, FenceKind::Fault | FenceKind::Flapping);
        let step = match (wanted, &drain) {
            (_, Drain::Theirs) => None,
            (Some(fence), Drain::Open) if spares(fence) && node.our_reservations().all(|it| it.0 != fence.kind) => {
                Some(Step::Reserve(fence.kind))
            }
            (Some(fence), _) if spares(fence) && node.working().is_some() => return delete_all_but(Some(fence.kind)),
            (Some(fence), Drain::Open) => Some(self.closing(name, node, fence)),
            (Some(fence), Drain::Ours(text)) => {
                let is_hidden = node.our_reason().is_none() && !node.is_invalid();
                (fence.text() != *text || is_hidden || !self.is_closed(name)).then(|| self.closing(name, node, fence))
            }
            (None, Drain::Ours(text)) => Some(self.lifting(name, node, text)),
            // A health check's drain would take over our reason, and then pass for ours.
            (None, Drain::Open) => node.our_reason().map(|_| Step::SetReason(self.parting_reason(name, node))),
        };
        let may_be_cancelled = node.is("REBOOT_REQUESTED") && self.dialect().version >= Version::CANCELLED_REBOOT_OPENS;
        let backing = wanted.map(|fence| fence.kind).filter(|_| may_be_cancelled && drain != Drain::Theirs);
        let missing = backing.filter(|&kind| node.our_reservations().all(|it| it.0 != kind));
        step.or(missing.map(Step::Reserve)).or_else(|| delete_all_but(backing))
    }

    fn closing(&self, name: &str, node: &LiveNode, fence: &Fence) -> Step {
        let down = self.down_until_boot(name).map(|reason| (DOWN_FOR, reason));
        let theirs = down.or(reboots_drain(node).map(|reason| (DRAINED_FOR, reason)));
        let reason =
            fence.text() + &theirs.map(|(mark, reason)| format!("{mark}{}", quotable(reason))).unwrap_or_default();
        if node.may_lose_drain() || node.is("FAIL") { Step::Fail(reason) } else { Step::Drain(reason) }
    }

    /// Not RESUME, which would also bring back a node that is down: that is for `ReturnToService` or a person to do.
    fn lifting(&self, name: &str, node: &LiveNode, text: &str) -> Step {
        let keeps_reason = self.dialect().version >= Version::UNDRAIN_KEEPS_REASON || node.is("DOWN");
        match reboots_drain(node) {
            Some(theirs) => Step::Drain(quotable(theirs)),
            // UNDRAIN clears FAIL only on an idle node.
            None if node.is("FAIL") => {
                let theirs = self.down_until_boot(name).map(|reason| format!("{DOWN_FOR}{}", quotable(reason)));
                Step::Drain(quotable(text) + &theirs.unwrap_or_default())
            }
            None => Step::Undrain(keeps_reason.then(|| self.parting_reason(name, node))),
        }
    }

    /// What takes the place of our reason.
    fn parting_reason(&self, name: &str, node: &LiveNode) -> String {
        quotable(match self.down_until_boot(name) {
            Some(theirs) => theirs,
            None if !node.is("DOWN") => "none",
            None if node.is_rebooting() => REBOOT_ISSUED,
            None if node.is("NOT_RESPONDING") => NOT_RESPONDING,
            None => LEFT_DOWN,
        })
    }

    pub fn set_drains(mut self, orders: &[(&DesiredNode, Option<Fence>)]) -> Result<Outcome> {
        let orders: BTreeMap<_, _> = orders
            .iter()
            .filter_map(|(node, fence)| Some((self.names.of(&node.name).ok()?, (&node.name, fence.as_ref()))))
            .collect();
        let complaint = self.take_steps(orders.iter().map(|(name, (_, wanted))| (name.as_str(), *wanted)));

        let (mut outcome, mut recorded) = (Outcome::default(), Vec::new());
        for (name, &(node, wanted)) in &orders {
            if self.record_differs(name, wanted) {
                match self.our_drain(name).map(str::to_owned) {
                    Some(text) => self.fences.drains.insert(name.clone(), text),
                    None => self.fences.drains.remove(name),
                };
                match self.loaded_lines(name) {
                    Some(lines) => self.fences.loaded.insert(name.clone(), lines),
                    None => self.fences.loaded.remove(name),
                };
                self.fences.retired.remove(name);
                self.fences.retired.extend(retires(wanted).then(|| name.clone()));
                recorded.push(node);
            }
            if self.drain_differs(name, wanted) {
                let stuck = "Slurm lifts no drain while it finds the node invalid. Restart its slurmd";
                let refused = complaint.as_deref().unwrap_or("Slurm did not change its state. See slurmctld's log");
                outcome.failed.insert(node.clone(), if self.is_stuck(name, wanted) { stuck } else { refused }.into());
            }
        }
        let dir = self.fences_dir().to_owned();
        if let Some(Err(cause)) = (!recorded.is_empty()).then(|| self.fences.save(&dir)) {
            for node in recorded {
                outcome
                    .failed
                    .entry(node.clone())
                    .or_insert(format!("it is done in Slurm, but not recorded: {cause:#}"));
            }
        }
        // Only now, since a retirement is recorded even while the controller is down.
        self.live.map(|_| outcome).map_err(|cause| anyhow!(cause))
    }

    fn is_stuck(&self, name: &str, wanted: Option<&Fence>) -> bool {
        wanted.is_none() && self.our_drain(name).is_some() && self.live_node(name).is_some_and(LiveNode::is_invalid)
    }

    /// Gives what `scontrol` said against them. That proves nothing: UNDRAIN works and yet fails on a node that has not
    /// registered. So each step is read back.
    pub fn take_steps<'a>(
        &mut self,
        orders: impl Iterator<Item = (&'a str, Option<&'a Fence>)> + Clone,
    ) -> Option<String> {
        let (mut complaint, mut last) = (None, Vec::new());
        for _ in 0..MOST_STEPS {
            let due = orders.clone().filter(|&(name, wanted)| !self.is_stuck(name, wanted));
            let steps = due.filter_map(|(name, wanted)| Some((self.next_step(name, wanted)?, name)));
            let steps = steps.map(|(step, name)| (self.keeping_down(name, step), name)).collect_vec();
            if steps.is_empty() || steps == last {
                break;
            }
            let said = self.tools.scontrol_script(&script(steps.iter().cloned())).err();
            (complaint, last) = (said.map(|cause| format!("{cause:#}")), steps);
            self.ask_controller();
        }
        complaint
    }

    /// UNDRAIN has the controller call on slurmd, and with `ReturnToService=2` any answer ends a person's DOWN. So where
    /// slurmd runs, the drain stays, as theirs.
    pub fn keeping_down(&self, name: &str, step: Step) -> Step {
        let slurmd_runs = || self.live.as_ref().is_ok_and(|live| live.slurmd_listens(name));
        match (step, self.down_until_boot(name)) {
            (Step::Undrain(_), Some(theirs)) if slurmd_runs() => Step::Drain(quotable(theirs)),
            (step, _) => step,
        }
    }
}

/// The reason of a drain that Slurm would lift after the reboot, and whose place our fence takes until then.
fn reboots_drain(node: &LiveNode) -> Option<&str> {
    let theirs = match node.our_reason() {
        // `scontrol reboot ASAP` adds its drain to FAIL, and keeps our reason.
        Some(_) => {
            let added = (node.is("DRAIN") && node.is("FAIL")).then_some(REBOOT_ASAP);
            node.reason.split_once(DRAINED_FOR).map(|(_, theirs)| theirs).or(added)
        }
        None => node.is("DRAIN").then_some(node.reason.as_str()),
    };
    theirs.filter(|_| node.sheds_drain())
}

fn retires(wanted: Option<&Fence>) -> bool {
    wanted.is_some_and(|fence| fence.kind == FenceKind::Retired)
}

/// For one `scontrol`. A reason that names a GPU is one node's alone, and a command for each would take minutes for a
/// large fleet.
pub fn script<'a>(steps: impl IntoIterator<Item = (Step, &'a str)>) -> String {
    let mut lines = Vec::new();
    for (step, names) in steps.into_iter().into_group_map().into_iter().sorted() {
        let update = match step {
            Step::Drain(reason) => format!("State=DRAIN Reason=\"{reason}\""),
            Step::Fail(reason) => format!("State=FAIL Reason=\"{reason}\""),
            Step::Undrain(Some(reason)) => format!("State=UNDRAIN Reason=\"{reason}\""),
            Step::Undrain(None) => "State=UNDRAIN".into(),
            Step::SetReason(reason) => format!("Reason=\"{reason}\""),
            Step::Reserve(kind) => {
                let terms = "Users=root StartTime=now Duration=infinite Flags=IGNORE_JOBS,OVERLAP";
                let create =
                    |name| format!("create ReservationName={} Nodes={name} {terms}\n", reservation(kind, name));
                lines.extend(names.into_iter().map(create));
                continue;
            }
            Step::DeleteReservation(name) => {
                lines.push(format!("delete ReservationName={name}\n"));
                continue;
            }
        };
        let update = |names: &[&str]| format!("update NodeName={} {update}\n", fold(names.iter().copied()));
        lines.extend(names.chunks(NAMES_PER_LINE).map(update));
    }
    lines.concat()
}
