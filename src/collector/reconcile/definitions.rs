//! The definition lane's decisions: what is approved, whose turn it is, what is written now, and what came of a write.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;

use super::{
    mistakes,
    state::{Approval, Cause, Failure, Mismatch, NodeState, Progress, Request, Rollout, Tenure},
    status::{Standing, in_brief},
    survey::{Case, Survey},
};
use crate::{
    collector::{Entry, config::Config},
    drift::{Event, EventKind, Health, Service, Time},
    hardware::{Hostlist, NodeName},
    scheduler::{Change, DesiredNode, Fence, FenceKind, Intent, Kind, Mode, NodePlan, Presence, Scheduler},
};

/// What the log has in place of "written" where that cannot be told.
pub const CUT_OFF: &str = "a write was cut off, and may have been written";
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(10 * 60);

/// What the lane knows besides the survey.
#[derive(Default)]
pub struct Context<'a> {
    /// `apply`: a person approves these nodes' differences, or with `Some(None)` every difference.
    pub consent: Option<Option<&'a Hostlist>>,
    /// The nodes of the write before this reading: how each compares with what was ordered, and the writer's complaint.
    pub read_back: BTreeMap<NodeName, (NodePlan, Option<String>)>,
    /// Each node is written once in a pass, so a pass ends whatever the scheduler does.
    pub written: HashSet<NodeName>,
    /// `plan`: nothing follows, so every node is given the progress that it has now.
    pub previews: bool,
}

pub struct Decision {
    pub writes: Vec<usize>,
    /// Nodes are to be closed first, so that all can be written together.
    pub closes: bool,
}

/// Updates each node's ledger. The writes may be made once the ledgers are on disk.
pub fn decide(
    survey: &mut Survey,
    reading: Option<(&dyn Scheduler, Kind)>,
    config: &Config,
    context: &Context,
) -> Decision {
    let (cases, now) = (&mut survey.cases, survey.now);
    let (acts, fences) = (reading.is_some() && config.mode == Mode::Write, config.mode != Mode::Audit);
    let before = cases.iter().map(|case| case.status(now)).collect_vec();
    let mut events = vec![Vec::new(); cases.len()];
    for (case, events) in cases.iter_mut().zip(&mut events) {
        if let Some((_, kind)) = reading {
            events.extend(case.conclude_write(context.read_back.get(&case.desired.name), kind, now));
            case.follow_mismatch();
            events.extend(case.review(context.consent, acts));
        }
    }
    let turns = if acts { take_turns(cases, config) } else { vec![None; cases.len()] };

    // A request counts once it has been stored and a round of the fence lane has followed: no round that is under way
    // can then open the node.
    let is_new = |(case, turn): (&Case, &Option<_>)| turn.is_some() && case.node.ledger.requested().is_none();
    let mut decision = Decision { writes: Vec::new(), closes: cases.iter().zip(&turns).any(is_new) };
    let mut found = Vec::new();
    for (index, (case, turn)) in cases.iter_mut().zip(turns).enumerate() {
        let looks = reading.is_some_and(|(scheduler, _)| fences && case.interests_fence_lane(scheduler));
        case.node.ledger.request = turn.map(Request::Close).or(looks.then_some(Request::Look));
        let (plan, ledger) = (&case.plan, &case.node.ledger);
        let safe = !plan.needs_idle || (turn.is_some() && plan.closed && plan.busy.is_none());
        let rested = ledger.failure.as_ref().is_none_or(|it| now >= it.retry_at || it.unfinished != plan.unfinished);
        let cause = case.cause().filter(|_| acts);
        let progress = match reading {
            None => case.unscheduled(),
            Some(_) if case.only_fences => case.verdict(),
            Some(_) => case.progress(cause, turn.is_some(), acts),
        };
        found.push((cause, progress));
        if cause.is_some() && safe && rested && !decision.closes && !context.written.contains(&case.desired.name) {
            decision.writes.push(index);
            case.node.ledger.writing = cause.filter(|_| !case.plan.changes.is_empty());
            case.node.ledger.goal = case.node.ledger.writing.map(|_| goal_of(&case.desired));
        }
    }

    let mut lists: HashSet<Arc<[Change]>> = HashSet::new();
    for (case, (cause, progress), status, mut events) in itertools::izip!(cases, found, before, events) {
        let ledger = &mut case.node.ledger;
        (ledger.fence, ledger.warning) = (case.plan.fence, in_brief(&case.plan.warnings));
        let corrections = case.only_fences.then(|| mistakes::corrections(&case.plan).cloned().collect_vec());
        let changes = &corrections.as_ref().unwrap_or(&case.plan.changes)[..];
        if *ledger.changes != *changes {
            ledger.changes = lists.get(changes).cloned().unwrap_or_else(|| changes.into());
            lists.insert(ledger.changes.clone());
        }
        // What a node passes through within a pass is not worth a line.
        if (decision.writes.is_empty() && !decision.closes) || context.previews || cause.is_none() {
            (ledger.progress, ledger.revision) = (progress, case.node.watch.revision);
            let after = case.status(now);
            let just_said = after.standing == Standing::InSync && context.written.contains(&case.desired.name);
            events.extend(after.news(&status).filter(|_| !just_said));
        }
        survey.entries.extend(events.into_iter().map(|event| Entry::new(now, Some(&case.desired.name), event)));
    }
    decision
}

/// Lets the nodes that the scheduler has dropped be defined, if `apply` names them. It comes before the survey.
pub fn readmit(nodes: &mut [NodeState], config: &Config, context: &Context) {
    let Some(hosts) = context.consent.flatten().filter(|_| config.mode == Mode::Write) else { return };
    for NodeState { ledger, .. } in nodes.iter_mut().filter(|node| hosts.contains(&node.watch.full_name)) {
        ledger.is_transient = false;
        if ledger.tenure == Tenure::Dropped {
            ledger.tenure = Tenure::New;
        }
    }
}

/// Only ever compared, and another release's hash just makes a line of the log less sure.
fn goal_of(node: &DesiredNode) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((&node.policy, node.intent == Intent::Retire))
}

/// The nodes that the fence lane is asked to close. It has the last word on slots; this only keeps its work small.
fn take_turns(cases: &[Case], config: &Config) -> Vec<Option<Rollout>> {
    let mut turns = vec![None; cases.len()];
    let mut taken = HashMap::<_, usize>::new();
    let candidates = cases.iter().enumerate().filter_map(|(index, case)| Some((index, case, case.wanted_rollout()?)));
    let rank = |case: &Case| {
        (
            case.plan.unfinished.is_none(),
            case.plan.fence != Some(FenceKind::Change),
            case.node.ledger.requested().is_none(),
            case.plan.busy.is_some(),
        )
    };
    for (index, case, rollout) in candidates.sorted_by_key(|(_, case, _)| rank(case)) {
        let closed_anyway = case.plan.closed_by_others || case.plan.fence.is_some_and(|kind| kind != FenceKind::Change);
        let needs_slot = !closed_anyway && !case.node.watch.is_retired() && rollout != Rollout::Hardware;
        let count = taken.entry(rollout).or_default();
        *count += usize::from(needs_slot);
        // One that has our fence already may be what the others wait for.
        let has_begun = case.plan.unfinished.is_some() || case.plan.fence.is_some();
        if !needs_slot || has_begun || *count <= config.safety.rolling_nodes.get() {
            turns[index] = Some(rollout);
        }
    }
    turns
}

impl Case {
    /// The scheduler has the accepted hardware, or in fence mode fits it no worse, so the earlier one can be forgotten.
    pub fn has_caught_up(&self) -> bool {
        let is_judged = self.plan.unfinished.is_none() && !self.plan.is_unreadable;
        let fits_no_worse = self.only_fences && is_judged && !self.outdated;
        self.desired.intent == Intent::Define && (self.plan.matches() || fits_no_worse)
    }

    /// Whether something may become possible without any report or command.
    pub fn is_in_motion(&self) -> bool {
        use Progress::{Draining, Due, Failed, Held, Queued, Unfinished};
        self.outdated
            || matches!(self.node.ledger.progress, Held | Queued | Draining | Due(_) | Unfinished(_) | Failed(_))
    }

    /// `attempt` is missing if the process that gave the order did not live to read it back.
    fn conclude_write(&mut self, attempt: Option<&(NodePlan, Option<String>)>, kind: Kind, now: Time) -> Option<Event> {
        let ledger = &mut self.node.ledger;
        let (writing, goal) = (ledger.writing.take(), ledger.goal.take());
        let plan = attempt.map_or(&self.plan, |(plan, _)| plan);
        let left = plan.changes.iter().find(|change| attempt.is_some() || ledger.changes.contains(change));
        let left = plan.refusal.clone().or(left.map(|change| format!("read back, it still needs: {change}")));
        // A job that slipped in before the fence is a reason to wait, not a failure.
        let waits = left.is_some() && plan.needs_idle && (plan.busy.is_some() || !plan.closed);
        if let Some((_, complaint)) = attempt.filter(|_| !waits) {
            let complaint = complaint.clone().filter(|_| left.is_some() || plan.unfinished.is_some());
            let count = ledger.failure.as_ref().map_or(0, |failure| failure.count.saturating_add(1));
            let retry_at = now.after((FIRST_RETRY * (1 << count.min(16))).min(LONGEST_RETRY));
            ledger.failure = complaint.or(left.clone()).map(|cause| Failure {
                cause,
                count,
                retry_at,
                unfinished: plan.unfinished.clone(),
            });
            // A person who approved a change is asked again. Any other write is retried, ever more rarely.
            ledger.approval.take_if(|approval| approval.cause == Cause::Applied && ledger.failure.is_some());
        }
        let cause = writing.filter(|_| left.is_none())?;
        // Of a new node, the first line says it all.
        let is_plain = cause == Cause::New && self.desired.predecessor.is_none();
        let changes = ledger.changes.iter().take(if is_plain { 1 } else { usize::MAX }).join("; ");
        let fenced = plan.fence.filter(|_| cause == Cause::New).map(|kind| format!(", fenced for {kind}"));
        // The scheduler also matches if nothing was written, and the order or the policy has been taken back.
        let same_goal = self.kept.is_none() && goal.is_none_or(|goal| goal == goal_of(&self.desired));
        let sure = attempt.is_some() || (same_goal && plan.changes.is_empty());
        let verb = if sure { "written" } else { CUT_OFF };
        Some(EventKind::Written.with(format!("{verb} to {kind} ({cause}{}): {changes}", fenced.unwrap_or_default())))
    }

    fn follow_mismatch(&mut self) {
        let (last_seen, ledger) = (self.node.last_seen, &mut self.node.ledger);
        ledger.mismatch = match ledger.mismatch {
            _ if !self.fits_no_hardware => None,
            // It has only just been admitted, as after the loss of the store.
            None if matches!(ledger.progress, Progress::Unseen | Progress::NeverHealthy | Progress::Unchecked(_)) => {
                Some(Mismatch::Confirmed)
            }
            None => Some(Mismatch::Unconfirmed(last_seen)),
            Some(Mismatch::Unconfirmed(time)) if time != last_seen => Some(Mismatch::Confirmed),
            known => known,
        };
    }

    fn awaits_report(&self) -> bool {
        matches!(self.node.ledger.mismatch, Some(Mismatch::Unconfirmed(_)))
    }

    /// Brings the approval in line with a fresh plan, and tells if a person's has lapsed.
    fn review(&mut self, consent: Option<Option<&Hostlist>>, acts: bool) -> Option<Event> {
        if self.is_held() {
            return None;
        }
        let is_back = !self.shows_retirement() && self.node.fencing.own != Some(FenceKind::Retired);
        let (watch, ledger, plan) = (&mut self.node.watch, &mut self.node.ledger, &self.plan);
        if watch.service == Service::Recalled && is_back {
            watch.service = Service::Active;
        }
        // An approval covers what a crash left of its changes, and nothing that came later.
        let lapsed = ledger.approval.take_if(|approval| !plan.is_covered_by(&approval.changes));
        if self.kept.is_none() && plan.changes.is_empty() && plan.unfinished.is_none() && plan.refusal.is_none() {
            (ledger.approval, ledger.failure) = (None, None);
        }
        let is_defined = self.desired.intent == Intent::Define && plan.changes.is_empty() && plan.refusal.is_none();
        watch.predecessor.take_if(|_| self.only_fences || (acts && is_defined));
        let applied = consent.is_some_and(|hosts| hosts.is_none_or(|hosts| hosts.contains(&watch.full_name)));
        ledger.failure.take_if(|_| applied);
        let cause = match ledger.approval {
            _ if !acts || plan.changes.is_empty() => None,
            _ if applied => Some(Cause::Applied),
            None if self.desired.predecessor.is_some() && !watch.is_retired() => Some(Cause::Renamed),
            None if self.only_hardware_changed => Some(Cause::Hardware),
            None if watch.service == Service::Recalled && plan.presence == Presence::Retired => Some(Cause::Returned),
            _ => None,
        };
        if let Some(cause) = cause {
            ledger.approval = Some(Approval { cause, changes: plan.changes[..].into() });
        }
        let lapsed = lapsed.filter(|approval| approval.cause == Cause::Applied && !applied);
        lapsed.map(|_| EventKind::Waits.with("its differences are no longer those that were approved"))
    }

    /// Why the node would be written, were its reports healthy.
    fn pending_cause(&self) -> Option<Cause> {
        let (plan, approved) = (&self.plan, self.node.ledger.approval.as_ref().map(|approval| approval.cause));
        match plan.presence {
            _ if self.kept.is_some() || plan.refusal.is_some() => None,
            _ if plan.changes.is_empty() => plan.unfinished.is_some().then_some(Cause::Unfinished),
            _ if self.node.watch.is_retired() => Some(Cause::Retired),
            Presence::New => Some(Cause::New),
            _ => approved,
        }
    }

    /// Why the node may be written. While it has a fault, its definition stays.
    fn cause(&self) -> Option<Cause> {
        let is_sound = self.node.watch.health() >= Health::Unproven && !self.awaits_report();
        self.pending_cause().filter(|_| is_sound || self.node.watch.is_retired())
    }

    fn wanted_rollout(&self) -> Option<Rollout> {
        let requested = self.node.ledger.requested();
        let in_transit = self.plan.needs_idle && self.plan.unfinished.is_some();
        match self.pending_cause() {
            _ if self.is_held() => requested,
            _ if !self.plan.needs_idle => None,
            _ if in_transit => requested.or(Some(if self.outdated { Rollout::Hardware } else { Rollout::Approved })),
            // A doubt delays the change, and must not let jobs in meanwhile.
            Some(_) if self.cause().is_none() => requested.filter(|_| self.node.watch.health() != Health::Faulty),
            Some(_) if self.outdated => Some(Rollout::Hardware),
            Some(Cause::New | Cause::Returned | Cause::Renamed) => Some(Rollout::Joining),
            Some(_) => Some(Rollout::Approved),
            None => None,
        }
    }

    fn interests_fence_lane(&self, scheduler: &dyn Scheduler) -> bool {
        let gone = self.node.is_gone();
        let at_rest = gone.then(Fence::retired);
        self.outdated || (!gone && self.starts_burn_in()) || scheduler.fence_differs(&self.desired, at_rest.as_ref())
    }

    fn unscheduled(&self) -> Progress {
        self.kept.clone().unwrap_or(Progress::Listed)
    }

    /// Its progress in fence mode, where a definition is only judged.
    fn verdict(&self) -> Progress {
        let plan = &self.plan;
        let corrections = mistakes::corrections(plan).collect_vec();
        let mistake = in_brief(&plan.problems).or_else(|| in_brief(&corrections));
        match (&self.kept, mistake, &plan.refusal, &plan.unfinished) {
            (Some(Progress::NeverHealthy), ..) => Progress::Unchecked("it has had no report without a fault".into()),
            (Some(kept), ..) => kept.clone(),
            _ if self.node.is_gone() => Progress::InSync,
            _ if self.node.watch.is_retired() => Progress::Leaving,
            (_, mistake, refusal, _) if self.outdated => Progress::Outdated(mistake.or(refusal.clone())),
            (_, None, Some(refusal), _) => Progress::Unchecked(refusal.clone()),
            _ if plan.presence != Presence::Described => Progress::Undefined,
            (.., Some(cause)) => Progress::Unfinished(cause.clone()),
            (_, mistake, ..) => mistake.map_or(Progress::InSync, Progress::Tolerated),
        }
    }

    fn progress(&self, cause: Option<Cause>, has_turn: bool, acts: bool) -> Progress {
        let (plan, ledger) = (&self.plan, &self.node.ledger);
        if let Some(obstacle) = self.kept.clone().or_else(|| plan.refusal.clone().map(Progress::Refused)) {
            return obstacle;
        }
        match (cause, &ledger.failure, &plan.unfinished) {
            (_, Some(failure), _) if acts => Progress::Failed(failure.cause.clone()),
            (.., Some(cause)) if plan.changes.is_empty() => Progress::Unfinished(cause.clone()),
            (Some(_), ..) if plan.needs_idle && !has_turn => Progress::Queued,
            (Some(_), ..) if plan.needs_idle && (!plan.closed || plan.busy.is_some()) => Progress::Draining,
            (Some(cause), ..) => Progress::Due(cause),
            _ if !plan.needs_changes() => in_brief(&plan.problems).map_or(Progress::InSync, Progress::Mistaken),
            _ if !acts => Progress::Audited,
            _ if self.awaits_report() => Progress::Unconfirmed,
            _ if self.pending_cause().is_some() => Progress::Deferred,
            _ => Progress::Unapproved,
        }
    }
}
