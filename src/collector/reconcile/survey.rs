//! The fleet beside one reading of the scheduler, and what follows from the two. It writes nothing.

use super::{
    Cause, Status, Wish, brake,
    decide::{Case, Step, decide},
    fleet,
};
use crate::{
    collector::{config::Config, store::Member},
    drift::Time,
    scheduler::{ClusterChange, Dealer, DesiredNode, Intent, Mode, NodePlan, Presence, Scheduler},
};

/// The lists run in parallel, with one entry for each node.
#[derive(Default)]
pub struct Survey {
    pub members: Vec<Member>,
    pub desired: Vec<DesiredNode>,
    pub kept: Vec<Option<Status>>,
    pub plans: Vec<NodePlan>,
    pub steps: Vec<Step>,
    pub cluster: Vec<ClusterChange>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

impl Survey {
    /// Without a scheduler, this is all there is to know.
    pub fn of_store(members: Vec<Member>, config: &Config, now: Time) -> Self {
        let mut survey = Self { members, ..Self::default() };
        for member in survey.members.iter_mut().filter(|_| config.scheduler.is_none()) {
            member.ledger.out = member.watch.retired;
        }
        (survey.desired, survey.kept) = fleet::desire(&survey.members, &config.policy, now);
        survey.plans = vec![NodePlan::default(); survey.members.len()];
        survey.decide_without_scheduler();
        survey
    }

    fn decide_without_scheduler(&mut self) {
        let unscheduled = |(member, kept): (&Member, &Option<Status>)| {
            let own = match member.watch.faults.first() {
                _ if member.watch.retired => Status::Retired,
                Some(fault) => Status::Faulty(fault.reason.clone()),
                None => Status::Listed,
            };
            Step { fence: Wish::Leave, write: None, status: kept.clone().unwrap_or(own) }
        };
        self.steps = self.members.iter().zip(&self.kept).map(unscheduled).collect();
    }

    /// Plans against a fresh reading and updates the ledgers. Gives the nodes whose approval has lapsed.
    pub fn compare(&mut self, scheduler: &dyn Scheduler, config: &Config, now: Time) -> Vec<usize> {
        let mut lapsed = Vec::new();
        loop {
            // Two plans of a large fleet should not be in memory at once.
            self.plans.clear();
            let mut plan = scheduler.plan(&self.desired);
            self.plans = self.desired.iter().map(|node| plan.nodes.remove(&node.name).unwrap_or_default()).collect();
            (self.cluster, self.problems, self.notes) = (plan.cluster, plan.problems, plan.notes);
            let mut moved = false;
            for (index, member) in self.members.iter_mut().enumerate() {
                let (node, plan, ledger) = (&self.desired[index], &self.plans[index], &mut member.ledger);
                if self.kept[index] == Some(Status::Held) {
                    continue;
                }
                let before = (ledger.out, ledger.described && self.kept[index].is_some());
                if ledger.review(&member.watch, &node.policy, plan) {
                    lapsed.push(index);
                }
                if node.intent != Intent::Keep && plan.changes.is_empty() && plan.unfinished.is_none() {
                    (ledger.approval, ledger.failure) = (None, None);
                }
                moved |= before != (ledger.out, ledger.described && self.kept[index].is_some());
            }
            if !moved {
                break;
            }
            // A node that has left the scheduler frees its GPUs for their new name.
            (self.desired, self.kept) = fleet::desire(&self.members, &config.policy, now);
        }
        if config.mode == Mode::Write {
            self.approve_changed_hardware(scheduler);
            brake::apply(&mut self.members, &self.plans, &config.safety, now);
        }
        self.decide(config, now);
        lapsed
    }

    pub(super) fn decide(&mut self, config: &Config, now: Time) {
        let cases = itertools::izip!(&self.members, &self.desired, &self.kept, &self.plans)
            .map(|(member, desired, kept, plan)| Case { member, desired, kept: kept.as_ref(), plan });
        self.steps = decide(&cases.collect::<Vec<_>>(), config.mode, &config.safety, now);
    }

    /// A scheduler that matches a node's earlier hardware under today's policy holds no value of the
    /// administrator's and awaits no change of policy. Every difference then comes from the hardware.
    fn approve_changed_hardware(&mut self, scheduler: &dyn Scheduler) {
        let mut dealer = Dealer::default();
        for age in 0.. {
            let mut then = Vec::new();
            for (index, (member, plan)) in self.members.iter().zip(&self.plans).enumerate() {
                if let Some(machine) = member.earlier.get(age)
                    && member.ledger.approval.is_none()
                    && !plan.changes.is_empty()
                {
                    let DesiredNode { name, policy, .. } = self.desired[index].clone();
                    then.push((index, dealer.node(name, machine, policy)));
                }
            }
            if then.is_empty() {
                return;
            }
            let mut fleet = self.desired.clone();
            then.iter().for_each(|(index, node)| fleet[*index] = node.clone());
            let plans = scheduler.plan(&fleet).nodes;
            for (index, node) in then {
                let matched = |plan: &NodePlan| {
                    plan.presence == Presence::Described && plan.changes.is_empty() && plan.refusal.is_none()
                };
                if plans.get(&node.name).is_some_and(matched) {
                    self.members[index].ledger.approve(Cause::Hardware, &self.plans[index]);
                }
            }
        }
    }

    /// Whether the node's fence has to be put up, changed or lifted.
    pub fn fence_differs(&self, scheduler: &dyn Scheduler, index: usize) -> bool {
        let wish = &self.steps[index].fence;
        *wish != Wish::Leave && scheduler.fence_differs(&self.desired[index], wish.fence())
    }
}
