//! The store's nodes beside one reading of the scheduler: the facts that both lanes decide on.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    cluster_plan::ClusterPlan,
    fleet, mistakes,
    state::{NodeState, Progress, Tenure},
    status::Status,
};
use crate::{
    collector::{Entry, config::Config},
    drift::{Service, Time},
    fabric,
    scheduler::{Dealer, DesiredNode, Fence, FenceKind, Intent, Mode, NodePlan, Presence, Scheduler, Topology},
};

pub struct Survey {
    pub now: Time,
    pub cases: Vec<Case>,
    pub cluster: ClusterPlan,
    pub topology: Topology,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
    pub outage: Option<String>,
    /// What the decisions have to tell the log.
    pub entries: Vec<Entry>,
}

/// One node of a survey.
pub struct Case {
    pub node: NodeState,
    pub desired: DesiredNode,
    /// Why its definition is left as it is.
    pub kept: Option<Progress>,
    pub plan: NodePlan,
    /// In fence mode the site keeps the definition, so one that is not perfect is no reason to keep the node closed.
    pub(super) only_fences: bool,
    /// By the stored records, which this survey may be ahead of.
    pub(super) calls_for_fence_lane: bool,
    /// Its definition has become false.
    pub(super) outdated: bool,
    /// The scheduler matches its earlier hardware under today's policy, so every difference comes from the hardware.
    pub(super) only_hardware_changed: bool,
    /// Our definition has other devices than the node, and than its earlier hardware too.
    pub(super) fits_no_hardware: bool,
    pub goal: Goal,
}

/// What is to become of our fence on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Whatever is there stays as it is.
    Keep,
    Open,
    Close(Fence),
}

impl Goal {
    pub fn fence(&self) -> Option<&Fence> {
        if let Self::Close(fence) = self { Some(fence) } else { None }
    }
}

impl Case {
    pub fn status(&self, now: Time) -> Status {
        Status::of(&self.node.watch, &self.node.ledger, &self.node.fencing, now)
    }

    /// Whether its fence has to be put up, changed or lifted.
    pub fn fence_differs(&self, scheduler: &dyn Scheduler) -> bool {
        self.goal != Goal::Keep && scheduler.fence_differs(&self.desired, self.goal.fence())
    }

    pub fn awaits_predecessor(&self) -> bool {
        matches!(self.kept, Some(Progress::Succeeds(_)))
    }

    pub(super) fn is_held(&self) -> bool {
        self.kept == Some(Progress::Held)
    }

    pub(super) fn shows_retirement(&self) -> bool {
        self.plan.presence == Presence::Retired || self.plan.fence == Some(FenceKind::Retired)
    }

    /// A job that started now might not get what the node has.
    pub(super) fn is_behind(&self) -> bool {
        let plan = &self.plan;
        plan.refusal.is_some() || !plan.problems.is_empty() || plan.needs_idle
    }

    /// `earlier` has the plans for its earlier hardware, the oldest last.
    fn compare_with_earlier(&mut self, earlier: &[NodePlan]) {
        let now = &self.plan;
        let differs = |then: &NodePlan| {
            (now.needs_idle && now.changes != then.changes)
                || now.problems.iter().any(|problem| !then.problems.contains(problem))
        };
        self.only_hardware_changed = earlier.iter().any(|then| !then.needs_changes() && then.refusal.is_none());
        self.fits_no_hardware &= earlier.iter().all(NodePlan::has_other_devices);
        self.outdated |=
            if self.only_fences { mistakes::has_become_false(now, earlier) } else { earlier.iter().any(differs) };
    }

    /// Takes over what the scheduler says of the node's place in it. Says whether that changes what is desired.
    fn follow_scheduler(&mut self) -> bool {
        let inherits = self.node.watch.service == Service::Active && self.shows_retirement();
        let (NodeState { watch, ledger, .. }, plan) = (&mut self.node, &self.plan);
        let before = ledger.tenure;
        ledger.is_transient |= plan.is_transient;
        ledger.tenure = match (plan.presence, before) {
            _ if watch.is_retired() && plan.changes.is_empty() && plan.refusal.is_none() => Tenure::Removed,
            (Presence::New, _) if ledger.is_transient && !watch.is_retired() => Tenure::Dropped,
            (Presence::New, Tenure::New | Tenure::Removed) => Tenure::New,
            _ => Tenure::Described,
        };
        if inherits {
            watch.service = Service::Retired;
        }
        // A node that has left the scheduler frees its GPUs for their new name.
        let has_left = |tenure| matches!(tenure, Tenure::Removed | Tenure::Dropped);
        let counts = self.kept.is_some() || has_left(before) || has_left(ledger.tenure);
        inherits || (counts && before != ledger.tenure)
    }
}

impl Survey {
    /// Without a reading, this is all that the store can tell.
    pub fn new(mut nodes: Vec<NodeState>, reading: Option<&dyn Scheduler>, config: &Config, now: Time) -> Self {
        for node in nodes.iter_mut().filter(|node| config.scheduler.is_none() && node.watch.is_retired()) {
            node.ledger.tenure = Tenure::Removed;
        }
        let case = |((desired, kept), node): (_, NodeState)| {
            let calls_for_fence_lane = node.calls_for_fence_lane();
            let (plan, goal) = (NodePlan::default(), Goal::Keep);
            Case {
                node,
                desired,
                kept,
                plan,
                only_fences: config.mode == Mode::Fence,
                calls_for_fence_lane,
                outdated: false,
                only_hardware_changed: false,
                fits_no_hardware: false,
                goal,
            }
        };
        let cases = fleet::desire(nodes.iter(), config, now).into_iter().zip(nodes).map(case).collect();
        let (cluster, topology, problems, notes, entries) = Default::default();
        let mut survey = Self { now, cases, cluster, topology, problems, notes, outage: None, entries };
        if let Some(scheduler) = reading {
            survey.compare(scheduler, config);
            survey.compare_earlier_hardware(scheduler);
        }
        survey
    }

    pub fn fleet(&self) -> Vec<DesiredNode> {
        self.cases.iter().map(|case| case.desired.clone()).collect()
    }

    /// No node's status depends on this, so a moved cable holds up neither a boot nor a repair.
    pub fn add_topology(
        &mut self,
        reading: Option<&dyn Scheduler>,
        topology: Topology,
        findings: Vec<fabric::Finding>,
    ) {
        let mut plan = reading.map(|it| it.plan_topology(&self.fleet(), &topology)).unwrap_or_default();
        self.problems.append(&mut plan.problems);
        self.notes.append(&mut plan.notes);
        self.cluster.changes.append(&mut plan.changes);
        (self.cluster.moves, self.topology) = (plan.moves, topology);
        let mut findings = findings.into_iter().map(|it| (it.host, it.message)).into_group_map();
        for case in &mut self.cases {
            case.plan.notes.extend(findings.remove(&case.desired.name).into_iter().flatten());
        }
    }

    fn compare(&mut self, scheduler: &dyn Scheduler, config: &Config) {
        loop {
            let mut plan = scheduler.plan(&self.fleet());
            (self.cluster.changes, self.problems, self.notes) = (plan.cluster, plan.problems, plan.notes);
            self.outage = plan.outage;
            let mut moved = false;
            for case in &mut self.cases {
                case.plan = plan.nodes.remove(&case.desired.name).unwrap_or_default();
                let fencing = &case.node.fencing;
                // Another process's order is half carried out, or was cut off.
                if case.plan.is_fence_unlabelled && fencing.is_ordered() {
                    case.plan.fence = fencing.own.or(case.plan.fence);
                }
                moved |= !case.is_held() && case.follow_scheduler();
            }
            if !moved {
                return;
            }
            let desires = fleet::desire(self.cases.iter().map(|case| &case.node), config, self.now);
            for (case, (desired, kept)) in self.cases.iter_mut().zip(desires) {
                (case.desired, case.kept) = (desired, kept);
            }
        }
    }

    /// Plans for the hardware that each node had before, to learn which of its differences the new hardware made.
    fn compare_earlier_hardware(&mut self, scheduler: &dyn Scheduler) {
        let is_open_to_doubt = |case: &Case| {
            case.desired.intent == Intent::Define && case.plan.presence == Presence::Described && !case.plan.matches()
        };
        for case in self.cases.iter_mut().filter(|case| is_open_to_doubt(case)) {
            let is_refused = case.plan.refusal.is_some() && !case.only_fences;
            let is_unproven = case.plan.is_unreadable && case.plan.fence == Some(FenceKind::Change);
            let stuck = is_refused || is_unproven || (case.plan.needs_idle && case.plan.unfinished.is_some());
            case.outdated = case.plan.stale_devices || (stuck && !case.node.earlier.is_empty());
            case.fits_no_hardware = case.plan.has_other_devices();
        }
        let (mut dealer, mut earlier) = (Dealer::default(), BTreeMap::<_, Vec<_>>::new());
        for age in 0.. {
            let is_due = |case: &Case| is_open_to_doubt(case) && age < case.node.earlier.len();
            let due = self.cases.iter().positions(is_due).collect_vec();
            if due.is_empty() {
                break;
            }
            let mut fleet = self.fleet();
            for &index in &due {
                let DesiredNode { name, policy, .. } = fleet[index].clone();
                fleet[index] = dealer.node(name, &self.cases[index].node.earlier[age], policy);
            }
            let mut plans = scheduler.plan(&fleet).nodes;
            for index in due {
                earlier.entry(index).or_default().extend(plans.remove(&fleet[index].name));
            }
        }
        earlier.into_iter().for_each(|(index, plans)| self.cases[index].compare_with_earlier(&plans));
    }
}
