//! The text of a plan.

use itertools::Itertools;

use crate::{
    advice,
    collector::reconcile::{FleetPlan, PlanLine},
    hardware::Hostlist,
};

pub fn render(plan: &FleetPlan) -> String {
    let mut text = if plan.cluster.is_empty() { String::new() } else { block("cluster:", &plan.cluster) };
    let folds = plan.nodes.iter().enumerate().into_group_map_by(|(_, (_, entry))| {
        (&entry.headline, entry.lines.iter().map(PlanLine::wording).collect_vec())
    });
    for nodes in folds.into_values().sorted_by_key(|nodes| nodes[0].0) {
        let hosts = Hostlist::fold(nodes.iter().map(|(_, (name, _))| name));
        let entries = nodes.iter().map(|(_, (_, entry))| entry);
        let first = entries.min_by_key(|entry| PlanLine::first_seen(&entry.lines)).unwrap_or(&nodes[0].1.1);
        text += &advice::for_hosts(&block(&format!("{hosts}: {}", first.headline), &first.lines), &hosts);
    }
    if !plan.needs_attention() {
        text += if plan.has_changes() { "Nothing has to change.\n" } else { "Nothing to change.\n" };
    }
    text
}

fn block(heading: &str, lines: &[PlanLine]) -> String {
    format!("{heading}\n{}", lines.iter().format_with("", |line, write| write(&format_args!("  {line}\n"))))
}
