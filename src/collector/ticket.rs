//! What a vendor asks about a failure, as text to paste. Pure.

use std::fmt::{Display, Write};

use anyhow::Result;
use itertools::Itertools;

use super::{
    Entry,
    outages::{Card, Cause, Failures, Outage},
};
use crate::{
    drift::{EventKind, Node, Time},
    hardware::{Severity, counted},
};

/// Failures of a card that are listed one by one.
const EARLIER_LISTED: usize = 10;

/// `faults` are the fleet's outages for faults. It is about the node's open ones, or else its latest.
pub fn render(node: &Node, last_seen: Time, faults: &[Outage], history: &[Entry]) -> Result<String> {
    let Node { watch, accepted, latest, .. } = node;
    let own = faults.iter().filter(|it| it.node.key() == watch.name.key() && it.cause == Cause::Fault);
    let own = own.filter(|outage| !outage.evidence.is_empty()).collect_vec();
    let last_end = own.iter().map(|outage| outage.end.unwrap_or(Time(i64::MAX))).max();
    let outages = own.into_iter().filter(|it| Some(it.end.unwrap_or(Time(i64::MAX))) == last_end).collect_vec();

    let mut ticket = Ticket { text: String::new(), node, failures: Failures::new(faults) };
    ticket.field("Host", [&watch.full_name])?;
    ticket.field("Hardware", [accepted.summary()])?;
    ticket.field("CPU", &accepted.cpu_model)?;
    ticket.field("Last report", [last_seen])?;
    for outage in &outages {
        ticket.outage(outage, history)?;
    }
    if outages.is_empty() {
        let faults = watch.faults.iter().map(|fault| &fault.reason);
        ticket.field("Faults", faults.map(String::as_str).pad_using(1, |_| "none is known"))?;
    }
    // Nothing says which of them is at fault, or the ticket is about a warning.
    if outages.iter().all(|outage| outage.card.is_none()) {
        for gpu in &accepted.gpus {
            let card = Card::of(gpu, &latest.hardware);
            writeln!(ticket.text, "\nGPU {}", card.pci)?;
            ticket.card(&card)?;
            ticket.earlier(&card, None)?;
        }
    }
    Ok(ticket.text)
}

struct Ticket<'a> {
    text: String,
    node: &'a Node,
    failures: Failures<'a>,
}

impl Ticket<'_> {
    /// One value on each line.
    fn field(&mut self, label: &str, values: impl IntoIterator<Item = impl Display>) -> Result<()> {
        for (line, value) in values.into_iter().enumerate() {
            writeln!(self.text, "{:17}{value}", if line == 0 { label } else { "" })?;
        }
        Ok(())
    }

    fn outage(&mut self, outage: &Outage, history: &[Entry]) -> Result<()> {
        let what = outage.gpu.map_or("The node".into(), |pci| format!("GPU {pci}"));
        let state = match (outage.end, outage.recovered) {
            (Some(end), _) => format!("was out from {} to {end}", outage.start),
            (None, Some(time)) => format!("is out since {}. Its fault ended, or was accepted, at {time}", outage.start),
            (None, None) => format!("is out since {}", outage.start),
        };
        writeln!(self.text, "\n{what} {state}")?;
        outage.card.iter().try_for_each(|card| self.card(card))?;

        let last_well = outage.last_well.map(|time| (time, "the last report without the fault".to_owned()));
        let seen = outage.evidence.iter().map(|it| (it.time, format!("{}: {}", it.code, it.message)));
        let is_within = |entry: &&Entry| entry.time >= outage.start && outage.end.is_none_or(|end| entry.time <= end);
        let fenced = history.iter().filter(is_within).find(|entry| entry.event.kind == EventKind::Fenced);
        let fenced = fenced.map(|entry| (entry.time, "fenced in the scheduler".to_owned()));
        let evidence = last_well.into_iter().chain(seen).chain(fenced).sorted_by_key(|(time, _)| *time);
        self.field("  Evidence", evidence.map(|(time, what)| format!("{time}  {what}")))?;
        outage.card.iter().try_for_each(|card| self.earlier(card, Some(outage)))?;

        let jobs = outage.jobs.iter().flatten().map(|job| {
            let place = match outage.has_hit(job) {
                Some(true) => "on this GPU",
                Some(false) => "on the node, but not on this GPU",
                None if outage.gpu.is_some() => "on the node; the scheduler does not say on which GPU",
                None => "on the node",
            };
            format!("{} of {}, {place}", job.id, job.user)
        });
        self.field("  Jobs", jobs.pad_using(1, |_| if outage.jobs.is_some() { "none" } else { "not known" }.into()))
    }

    fn card(&mut self, card: &Card) -> Result<()> {
        let known = |value: Option<String>| [value.unwrap_or("not reported".into())];
        let text = |value: &Option<_>| known(value.as_ref().map(crate::hardware::Text::to_string));
        let module = card.module.map(|module| format!("module {module}"));
        let place = card.slot.iter().map(ToString::to_string).chain(module).reduce(|a, b| format!("{a}, {b}"));
        self.field("  Model", [&card.model])?;
        self.field("  Part number", &card.part_number)?;
        self.field("  Slot", known(place))?;
        self.field("  Serial", text(&card.serial))?;
        self.field("  UUID", text(&card.uuid))?;
        self.field("  VBIOS", text(&card.vbios))?;
        self.field("  Driver", text(&card.driver))?;
        let latest = &self.node.latest;
        let is_there = latest.hardware.gpu(card.pci).is_some_and(|gpu| gpu.uuid == card.uuid);
        let warnings = latest.findings.iter().filter(|it| it.severity == Severity::Warning && it.gpu == Some(card.pci));
        self.field("  Warnings", warnings.filter(|_| is_there).map(|it| format!("{}: {}", it.code, it.message)))
    }

    fn earlier(&mut self, card: &Card, besides: Option<&Outage>) -> Result<()> {
        let record = self.failures.of(card, &self.node.watch.name).iter();
        let others = record.filter(|other| besides.is_none_or(|this| this.id != other.id));
        let (before, since): (Vec<_>, Vec<_>) = others.partition(|it| besides.is_none_or(|this| it.id < this.id));
        let [before, since] = [before, since].map(|others| failures(&others));
        self.field("  Failed before", before.into_iter().pad_using(1, |_| "never".into()))?;
        self.field("  Failed since", since)
    }
}

fn failures(others: &[&&Outage]) -> Vec<String> {
    let (older, listed) = others.split_at(others.len().saturating_sub(EARLIER_LISTED));
    let older =
        older.first().map(|first| format!("{} from {} on, and then:", counted(older.len(), "time"), first.start));
    let listed = listed.iter().map(|it| {
        let place = it.gpu.map(|pci| format!(" at {pci}")).unwrap_or_default();
        format!("{}  {} in {}{place}", it.start, it.findings().join(", "), it.node)
    });
    older.into_iter().chain(listed).collect()
}
