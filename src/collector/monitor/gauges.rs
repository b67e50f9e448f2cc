//! The metrics that say how things stand. They are made anew for each scrape, and no label holds a node's free text.

use anyhow::Result;
use itertools::Itertools;
use prometheus::{IntGauge, IntGaugeVec, Opts, Registry, proto::MetricFamily};

use super::Monitor;
use crate::{
    collector::{
        config::Config,
        notify::Channel,
        overview::{self, Overview, State},
        reconcile::LineKind,
    },
    scheduler::FenceKind,
};

/// The series that name nodes. One trouble of a whole large fleet must not swamp Prometheus.
const MOST_FINDINGS: usize = 5000;

struct Gauges(Registry);

impl Gauges {
    fn one(&self, name: &str, help: &str, value: impl TryInto<i64>) -> Result<()> {
        let gauge = IntGauge::new(format!("hwmuster_{name}"), help)?;
        gauge.set(value.try_into().unwrap_or(i64::MAX));
        Ok(self.0.register(Box::new(gauge))?)
    }

    fn by(
        &self,
        (name, label): (&str, &str),
        help: &str,
        values: impl IntoIterator<Item = (impl ToString, impl TryInto<i64>)>,
    ) -> Result<()> {
        let gauges = IntGaugeVec::new(Opts::new(format!("hwmuster_{name}"), help), &[label])?;
        for (key, value) in values {
            gauges.with_label_values(&[key.to_string()]).set(value.try_into().unwrap_or(i64::MAX));
        }
        Ok(self.0.register(Box::new(gauges))?)
    }
}

pub fn gather(monitor: &Monitor, overview: Option<&Overview>, config: &Config) -> Result<Vec<MetricFamily>> {
    let gauges = Gauges(Registry::new());
    collector(&gauges, monitor, config)?;
    gauges.one("inventory_readable", "1 if the store could be read for this scrape.", overview.is_some())?;
    overview.map(|overview| fleet(&gauges, overview)).transpose()?;
    Ok(gauges.0.gather())
}

fn collector(gauges: &Gauges, monitor: &Monitor, config: &Config) -> Result<()> {
    let vitals = monitor.vitals().clone();
    gauges.by(("build_info", "version"), "Always 1.", [(env!("CARGO_PKG_VERSION"), 1)])?;
    gauges.one("start_timestamp_seconds", "When the collector started.", monitor.started.0)?;
    gauges.one("healthy", "1 if /health answers 200.", monitor.illness().is_none())?;
    gauges.one("config_valid", "0 while the configuration file is refused.", vitals.config_failure.is_none())?;
    let failing = Channel::ALL.map(|channel| (channel, vitals.notify_failures[channel as usize].is_some()));
    gauges.by(("notify_failing", "channel"), "1 while a channel of [notify] does not take its messages.", failing)?;
    gauges.one("resync_interval_seconds", "The time between passes at rest.", config.resync_interval.as_secs())?;
    let last_pass = vitals.last_pass.unwrap_or_default().0;
    gauges.one("pass_last_success_timestamp_seconds", "When a pass last went through, or 0.", last_pass)?;
    let changes = vitals.plan.count_cluster(LineKind::is_change);
    gauges.one("cluster_changes_pending", "Cluster-wide changes still to be made.", changes)?;
    let mistakes = vitals.plan.count_cluster(|kind| kind == LineKind::Mistake);
    gauges.one("cluster_mistakes", "Mistakes in the scheduler's own configuration.", mistakes)?;
    // The collector's own comes first. Of the CAs behind it, the first to end counts.
    let mut ends = vitals.certificates.iter().map(|validity| validity.end.0);
    let ends = [("collector", ends.next()), ("ca", ends.min())].into_iter().filter_map(|(it, end)| Some((it, end?)));
    gauges.by(("certificate_expiry_timestamp_seconds", "certificate"), "When a certificate ends.", ends)
}

fn fleet(gauges: &Gauges, overview: &Overview) -> Result<()> {
    let states = State::ALL.map(|state| (state, overview.count(|node| node.state == state)));
    gauges.by(("nodes", "state"), "Nodes, each in the most urgent state that applies to it.", states)?;
    gauges.by(("gpus", "state"), "Accepted GPUs of the nodes that are not retired.", overview.gpus())?;
    let fences = FenceKind::ALL.map(|kind| (kind, overview.count(|node| node.listing.fence == Some(kind))));
    gauges.by(("nodes_fenced", "kind"), "Nodes that have a fence of ours in the scheduler.", fences)?;
    let stale = overview.count(|node| node.listing.stale && !node.listing.retired && !node.listing.held);
    gauges.one("nodes_stale", "Nodes that have stopped reporting and are neither held nor retired.", stale)?;
    let pending = overview.count(|node| !node.listing.changes.is_empty());
    gauges.one("nodes_pending", "Nodes that a write to the scheduler would change.", pending)?;
    let braked = overview.count(|node| node.state == State::Braked);
    gauges.one("brake_engaged", "1 while the brake keeps a faulty node from being fenced.", braked > 0)?;
    findings(gauges, overview)
}

fn findings(gauges: &Gauges, overview: &Overview) -> Result<()> {
    let options = Opts::new("hwmuster_node_finding", "1 for each thing that needs attention on a node.");
    let series = IntGaugeVec::new(options, &["node", "state", "finding"])?;
    let troubled = overview.nodes.iter().filter(|node| node.state.needs_attention()).map(|node| &node.listing);
    let all = troubled.flat_map(|node| overview::findings(node).into_iter().map(|it| (it, &node.node)));
    let mut all = all.sorted_by_key(|((state, _), _)| *state);
    for ((state, finding), node) in all.by_ref().take(MOST_FINDINGS) {
        series.with_label_values(&[node.as_str(), &state.to_string(), &finding]).set(1);
    }
    gauges.0.register(Box::new(series))?;
    gauges.one("node_findings_omitted", "The least urgent findings, which have no series of their own.", all.len())
}
