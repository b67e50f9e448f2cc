//! The plan as one value. The text of `hwmuster plan` and the fleet page are views of it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    plan_line::{LineKind, PlanLine},
    state::Tenure,
    survey::{Case, Survey},
};
use crate::{
    hardware::NodeName,
    scheduler::{Mode, Scheduler, Sign},
};

/// What the mode does or finds, and what the next mode would do.
#[derive(Debug, Default)]
pub struct FleetPlan {
    pub cluster: Vec<PlanLine>,
    /// Why the scheduler does not answer. An audit of its files alone is none.
    pub outage: Option<String>,
    /// In the natural order of names. Like nodes share one entry.
    pub nodes: Vec<(NodeName, Arc<PlanEntry>)>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PlanEntry {
    /// That of the node's status.
    pub headline: String,
    pub needs_attention: bool,
    pub lines: Vec<PlanLine>,
}

/// What a plan is made of besides the survey.
pub struct PlanContext<'a> {
    pub mode: Mode,
    pub scheduler: Option<&'a dyn Scheduler>,
    /// The queued jobs that the changes would leave with no node, or why that is not known.
    pub stranded: Result<Option<String>, String>,
    /// In audit mode, what fence mode would do.
    pub fates: HashMap<NodeName, String>,
}

impl FleetPlan {
    /// Both lanes have decided on the survey.
    pub fn of(survey: &Survey, context: &PlanContext, is_shown: impl Fn(&Case) -> bool) -> Self {
        let mut known = HashSet::<Arc<PlanEntry>>::new();
        let node = |case: &Case| {
            let entry = context.entry(case, survey);
            let shared = known.get(&entry).cloned().unwrap_or_else(|| entry.into());
            known.insert(shared.clone());
            (case.node.watch.name.clone(), shared)
        };
        let nodes = survey.cases.iter().filter(|case| is_shown(case)).map(node).collect();
        let outage = survey.outage.clone().filter(|_| context.mode != Mode::Audit);
        Self { cluster: context.cluster(survey), outage, nodes }
    }

    pub fn needs_attention(&self) -> bool {
        self.count_cluster(LineKind::needs_attention) > 0 || self.nodes.iter().any(|(_, entry)| entry.needs_attention)
    }

    pub fn has_changes(&self) -> bool {
        let of_nodes = self.nodes.iter().flat_map(|(_, entry)| &entry.lines);
        self.cluster.iter().chain(of_nodes).any(|line| line.kind.is_change())
    }

    pub fn count_cluster(&self, wanted: impl Fn(LineKind) -> bool) -> usize {
        self.cluster.iter().filter(|line| wanted(line.kind)).count()
    }
}

fn lines(kind: LineKind, texts: &[String]) -> impl Iterator<Item = PlanLine> {
    texts.iter().map(move |text| kind.with(text))
}

impl PlanContext<'_> {
    fn cluster(&self, survey: &Survey) -> Vec<PlanLine> {
        let only_fences = self.mode == Mode::Fence;
        let kind = if only_fences { LineKind::ForWriteMode } else { LineKind::Change };
        let changes = survey.cluster.folded().map(|it| PlanLine::of_change(kind, &it.change));
        let stranded = match &self.stranded {
            Ok(None) => None,
            Ok(Some(jobs)) if only_fences => Some(LineKind::Note.with(format!("{jobs} after write mode's changes"))),
            Ok(Some(jobs)) => Some(LineKind::Warning.with(format!("{jobs} after these changes"))),
            Err(cause) => Some(LineKind::Note.with(format!("the queued jobs could not be checked: {cause}"))),
        };
        let said = lines(LineKind::Mistake, &survey.problems).chain(lines(LineKind::Note, &survey.notes));
        changes.chain(said).chain(stranded).sorted_by_key(|line| !line.kind.needs_attention()).collect()
    }

    fn entry(&self, case: &Case, survey: &Survey) -> PlanEntry {
        let (watch, plan, status) = (&case.node.watch, &case.plan, case.status(survey.now));
        let changes = plan.changes.iter().filter(|_| !plan.optional && self.mode != Mode::Fence);
        let mut all = changes.map(|change| PlanLine::of_change(LineKind::Change, change)).collect_vec();
        if case.node.ledger.tenure != Tenure::Removed && self.scheduler.is_some_and(|it| case.fence_differs(it)) {
            all.push(match case.goal.fence() {
                Some(fence) => LineKind::Fence(Sign::Add).with(format!("fence: {}", fence.text())),
                None => LineKind::Fence(Sign::Remove).with("our fence"),
            });
        }
        all.extend(lines(LineKind::Mistake, &plan.problems));
        all.extend(lines(LineKind::Remedy, &plan.remedies));
        all.extend(lines(LineKind::Warning, &plan.warnings));
        let reported = PlanLine::of_reports(watch, &status).into_iter();
        all.extend(reported.filter(|line| !watch.is_retired() || line.kind == LineKind::Difference));
        let needs_attention = !all.is_empty() || !status.is_fine();
        all.extend(self.comments(case, survey));
        PlanEntry { headline: status.headline, needs_attention, lines: all }
    }

    fn comments(&self, case: &Case, survey: &Survey) -> Vec<PlanLine> {
        let (watch, plan, mut all) = (&case.node.watch, &case.plan, Vec::new());
        let (note, only_fences) = (|text: String| LineKind::Note.with(text), self.mode == Mode::Fence);
        let changes = |kind| plan.changes.iter().map(move |change| PlanLine::of_change(kind, change));
        if plan.optional && !only_fences {
            let how = if self.mode == Mode::Write { "by `hwmuster apply HOSTLIST`" } else { "only in write mode" };
            all.push(note(format!("optional, and made {how}:")));
            all.extend(changes(LineKind::Optional));
        }
        all.extend(self.fates.get(&watch.name).map(|fate| note(format!("fence mode would {fate}"))));
        if only_fences {
            all.extend(changes(LineKind::ForWriteMode));
            all.extend(plan.refusal.iter().map(|why| note(format!("write mode would refuse it: {why}"))));
        }
        let is_unconfirmed = survey.outage.is_some() && plan.fence.is_some() && !case.node.watch.is_retired();
        all.extend(is_unconfirmed.then(|| note("its fence is as we last recorded it, and cannot be confirmed".into())));
        let busy = plan.busy.iter().filter(|_| plan.needs_idle || !watch.faults.is_empty());
        all.extend(busy.map(|busy| note(format!("not idle: {busy}"))));
        all.extend(lines(LineKind::Note, &plan.notes));
        all.extend(case.desired.shares.findings.iter().map(|finding| note(finding.message.to_string())));
        all
    }
}
