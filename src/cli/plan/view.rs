//! The text of a plan: what the mode does or finds, and as comments what the next mode would do.

use std::{collections::HashMap, fmt::Write};

use anyhow::Result;

use crate::{
    advice,
    cli::fold_by,
    collector::reconcile::{Case, Status, Survey, Tenure},
    hardware::NodeName,
    scheduler::{Change, Mode, Scheduler},
};

pub struct View<'a> {
    pub mode: Mode,
    pub scheduler: Option<&'a dyn Scheduler>,
    /// What fence mode would do.
    pub fences: HashMap<NodeName, String>,
}

impl View<'_> {
    /// Says too whether anything needs attention.
    pub fn render(&self, survey: &Survey, is_shown: impl Fn(&Case) -> bool) -> Result<(String, bool)> {
        let changes = || survey.cluster.iter().map(|change| &change.change);
        let mut cluster: Vec<_> = changes().filter(|_| self.mode != Mode::Fence).map(Change::to_string).collect();
        cluster.extend(survey.problems.iter().map(|problem| format!("! {problem}")));
        let (mut differs, mut offers) = (!cluster.is_empty(), self.mode == Mode::Fence && !survey.cluster.is_empty());
        cluster.extend(self.for_write_mode(changes()));
        cluster.extend(survey.notes.iter().map(|note| format!("# {note}")));

        let mut blocks = Vec::new();
        for case in survey.cases.iter().filter(|case| is_shown(case)) {
            let status = case.status(survey.now);
            let mut lines = self.findings(case, &status);
            differs |= !lines.is_empty() || !status.is_fine();
            offers |= !case.plan.changes.is_empty();
            lines.extend(self.comments(case));
            blocks.push((&case.node.watch.name, (status.headline, lines)));
        }

        let mut text = String::new();
        if !cluster.is_empty() {
            text += &block("cluster:", &cluster)?;
        }
        for (hosts, (headline, lines)) in fold_by(blocks) {
            text += &advice::for_hosts(&block(&format!("{hosts}: {headline}"), &lines)?, &hosts);
        }
        if !differs {
            text += if offers { "Nothing has to change.\n" } else { "Nothing to change.\n" };
        }
        Ok((text, differs))
    }

    /// The lines that call for attention.
    fn findings(&self, case: &Case, status: &Status) -> Vec<String> {
        let (watch, plan) = (&case.node.watch, &case.plan);
        let changes = plan.changes.iter().filter(|_| !plan.optional && self.mode != Mode::Fence);
        let mut lines: Vec<_> = changes.map(Change::to_string).collect();
        if case.node.ledger.tenure != Tenure::Removed && self.scheduler.is_some_and(|it| case.fence_differs(it)) {
            lines.push(case.goal.fence().map_or("- our fence".into(), |fence| format!("+ fence: {}", fence.text())));
        }
        lines.extend(
            plan.problems.iter().chain(&plan.remedies).chain(&plan.warnings).map(|problem| format!("! {problem}")),
        );
        lines.extend(watch.differences.iter().map(|what| format!("? waits for `hwmuster accept HOSTLIST`: {what}")));
        let unsaid =
            watch.faults.iter().filter(|fault| !watch.is_retired() && !status.headline.contains(&fault.reason));
        lines.extend(unsaid.map(|fault| format!("! {}", fault.reason)));
        lines
    }

    fn comments(&self, case: &Case) -> Vec<String> {
        let (watch, plan, mut lines) = (&case.node.watch, &case.plan, Vec::new());
        let offer = match self.mode {
            Mode::Audit => Some("# optional, and made only in write mode:"),
            Mode::Fence => None,
            Mode::Write => Some("# optional, and made by `hwmuster apply HOSTLIST`:"),
        };
        if let Some(offer) = offer.filter(|_| plan.optional) {
            lines.push(offer.into());
            lines.extend(plan.changes.iter().map(Change::to_string));
        }
        lines.extend(self.fences.get(&watch.name).map(|fate| format!("# fence mode would {fate}")));
        lines.extend(self.for_write_mode(plan.changes.iter()));
        let refusal = plan.refusal.iter().filter(|_| self.mode == Mode::Fence);
        lines.extend(refusal.map(|why| format!("# write mode would refuse it: {why}")));
        let busy = plan.busy.iter().filter(|_| plan.needs_idle || !watch.faults.is_empty());
        lines.extend(busy.map(|busy| format!("# not idle: {busy}")));
        let findings = case.desired.shares.findings.iter().map(|finding| finding.message.to_string());
        lines.extend(plan.notes.iter().cloned().chain(findings).map(|note| format!("# {note}")));
        lines
    }

    /// In fence mode, the changes as comments.
    fn for_write_mode<'c>(&self, changes: impl Iterator<Item = &'c Change>) -> impl Iterator<Item = String> {
        changes.filter(|_| self.mode == Mode::Fence).map(|change| format!("# write mode would write: {change}"))
    }
}

fn block(heading: &str, lines: &[String]) -> Result<String> {
    let mut text = format!("{heading}\n");
    lines.iter().try_for_each(|line| writeln!(text, "  {line}"))?;
    Ok(text)
}
