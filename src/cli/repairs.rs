//! `hwmuster ticket`, `gpus` and `outages`

use std::process::ExitCode;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::{ConfigPath, inventory::never_reported, print, print_json};
use crate::{
    collector::{
        admin,
        config::Config,
        csv, gpus, now,
        outages::{self, Failures, Selection, Since},
        store::Store,
        ticket,
    },
    hardware::{Hostlist, NameMatch, NodeName, Text},
};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Csv,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct Ticket {
    /// Its name, with or without the domain
    node: NodeName,
    #[command(flatten)]
    config: ConfigPath,
}

impl Ticket {
    pub fn run(self) -> Result<ExitCode> {
        let store = Store::open(&Config::load(&self.config.path)?)?;
        let head = (store.head(&self.node)?)
            .filter(|head| head.watch.full_name.compare(self.node.as_str()) == NameMatch::Same)
            .with_context(|| never_reported(&self.node))?;
        let (node, history) = (store.node(&self.node)?, store.history_of(&self.node)?);
        print(&ticket::render(&node, head.last_seen, &store.fault_outages()?, &history)?)?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct Gpus {
    /// Only those of these nodes
    hostlist: Option<Hostlist>,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    config: ConfigPath,
}

impl Gpus {
    pub fn run(self) -> Result<ExitCode> {
        let store = Store::open(&Config::load(&self.config.path)?)?;
        let ((records, damage), faults) = (store.records()?, store.fault_outages()?);
        let list = gpus::List::new(&records, &faults, self.hostlist.as_ref());
        let mut rows = list.rows_from(0).peekable();
        if let Some(hosts) = self.hostlist.as_ref().filter(|_| rows.peek().is_none()) {
            admin::select(&store, hosts)?;
        }
        damage.iter().for_each(|line| eprintln!("{line}"));
        match self.format {
            Format::Json => print_json(&rows.collect_vec())?,
            Format::Csv => print(&csv::render(gpus::Row::COLUMNS, rows)?)?,
            Format::Text if rows.peek().is_none() => print("No GPU has been reported.\n")?,
            Format::Text => {
                let rows = rows.collect_vec();
                let heading = [
                    "NODE", "PCI", "STATE", "MODEL", "SLOT", "SERIAL", "UUID", "VBIOS", "DRIVER", "FAILURES",
                    "FINDINGS",
                ];
                let repeated = list.failures.repeated(rows.iter().map(|row| (&row.card, &row.node)));
                let notes = [list.version_differences(), repeated].concat();
                print(&(table(heading, rows.iter().map(gpu_cells).collect()) + &footnotes(&notes)))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn gpu_cells(gpus::Row { node, card, state, findings, failures, .. }: &gpus::Row) -> [String; 11] {
    let [slot, serial, uuid, vbios, driver] =
        [&card.slot, &card.serial, &card.uuid, &card.vbios, &card.driver].map(cell);
    let slot = card.module.filter(|_| card.slot.is_none()).map_or(slot, |module| format!("module {module}"));
    let (place, failures, findings) = (card.pci.to_string(), failures.to_string(), findings.iter().join(" "));
    [
        node.to_string(),
        place,
        state.to_string(),
        card.model.to_string(),
        slot,
        serial,
        uuid,
        vbios,
        driver,
        failures,
        findings,
    ]
}

#[derive(Debug, clap::Args)]
pub struct Outages {
    /// Only those of these nodes
    hostlist: Option<Hostlist>,
    /// Only those that lasted into this time: 30d, 2027-01-31, 2027-01-31T08:00 (UTC)
    #[arg(long, value_name = "TIME")]
    since: Option<Since>,
    /// What to print
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    config: ConfigPath,
}

impl Outages {
    pub fn run(self) -> Result<ExitCode> {
        let (store, now) = (Store::open(&Config::load(&self.config.path)?)?, now());
        let all = store.outages()?;
        // A node that is forgotten keeps its outages.
        if let Some(hosts) = self.hostlist.as_ref().filter(|hosts| !all.iter().any(|it| hosts.contains(&it.node))) {
            admin::select(&store, hosts)?;
        }
        let (selection, failures) = (Selection { hosts: self.hostlist, since: self.since }, Failures::new(&all));
        let chosen = all.iter().filter(|outage| selection.has(outage, now)).collect_vec();
        let rows = chosen.iter().map(|outage| outages::Row::of(outage, &failures, now)).collect_vec();
        match self.format {
            Format::Json => print_json(&rows)?,
            Format::Csv => print(&csv::render(outages::Row::COLUMNS, &rows)?)?,
            Format::Text if rows.is_empty() => print("No outage is known.\n")?,
            Format::Text => {
                let heading = ["NODE", "FROM", "TO", "GPU-HOURS", "WHY", "GPU", "UUID"];
                let notes = failures.summary(&chosen, now);
                print(&(table(heading, rows.iter().map(outage_cells).collect()) + &footnotes(&notes)))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn outage_cells(row: &outages::Row) -> [String; 7] {
    let (end, gpu) = (row.end.clone().unwrap_or("still out".into()), row.pci.map_or("all".into(), |it| it.to_string()));
    [row.node.to_string(), row.start.clone(), end, format!("{:.2}", row.gpu_hours), row.why(), gpu, cell(&row.uuid)]
}

fn cell(value: &Option<Text>) -> String {
    value.as_ref().map_or("-".into(), Text::to_string)
}

fn table<const N: usize>(heading: [&str; N], mut rows: Vec<[String; N]>) -> String {
    /// One node's overlong text must not widen every line.
    const WIDEST: usize = 48;
    rows.insert(0, heading.map(String::from));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(WIDEST)).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).join("  ");
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

fn footnotes(notes: &[String]) -> String {
    if notes.is_empty() { String::new() } else { format!("\n{}.\n", notes.join(".\n")) }
}
