//! `hwmuster nodes`, `show` and `history`

use std::{collections::HashMap, fmt::Write, process::ExitCode};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::json;

use super::{
    ConfigPath, ListFormat, fold_by,
    format::{Format, FormatOptions},
    print, print_json, say, status, tree,
};
use crate::{
    advice,
    collector::{
        admin,
        config::Config,
        inventory::{self, Listing},
        now,
        overview::{self, Remark},
        store::Store,
    },
    drift::Time,
    hardware::{Hostlist, NameMatch, NodeName, counted},
};

#[derive(Debug, clap::Args)]
pub struct Nodes {
    /// Only these nodes
    hostlist: Option<Hostlist>,
    #[command(flatten)]
    config: ConfigPath,
    #[command(flatten)]
    output: FormatOptions,
}

impl Nodes {
    pub fn run(self) -> Result<ExitCode> {
        let config = Config::load(&self.config.path)?;
        let store = Store::open(&config)?;
        let wanted = |name: &NodeName| self.hostlist.as_ref().is_none_or(|hosts| hosts.contains(name));
        if !matches!(self.output.format, Format::Text | Format::Json) {
            let (mut fleet, left_out) = inventory::definable(&store, &config)?;
            fleet.retain(|node| wanted(&node.name));
            left_out.iter().for_each(|line| eprintln!("{}", advice::with_config(line)));
            print(&self.output.describe(config.schedulers, &fleet)?.unwrap_or_default())?;
            return Ok(status(!left_out.is_empty()));
        }
        let (mut listings, damage) = inventory::list_under(&config, &store, now())?;
        damage.iter().for_each(|line| eprintln!("{line}"));
        listings.retain(|listing| wanted(&listing.node));
        if self.output.format == Format::Json { print_json(&listings) } else { say(&groups(&listings)?) }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Each with the time that its fault began.
fn remarks(listing: &Listing) -> impl Iterator<Item = (String, Option<Time>)> {
    let remarks = overview::remarks(listing, &listing.status).into_iter();
    remarks.map(|Remark { lead, text, since, .. }| (format!("{lead}{text}"), since))
}

fn line(hosts: &str, remark: &str, since: Option<Time>) -> String {
    let since = since.map(|time| format!(". First seen {time}")).unwrap_or_default();
    format!("{hosts}: {}{since}\n", advice::for_hosts(remark, hosts))
}

fn groups(listings: &[Listing]) -> Result<String> {
    if listings.is_empty() {
        return Ok("No node has reported.\n".into());
    }
    let mut text = String::new();
    let groups = listings.iter().into_group_map_by(|listing| &listing.hardware);
    for (hardware, group) in groups.into_iter().sorted_by_key(|(_, group)| group[0].node.natural_order()) {
        writeln!(text, "{}: {hardware}", counted(group.len(), "node"))?;
        let (mut said, mut oldest) = (Vec::new(), HashMap::new());
        for listing in &group {
            for (remark, since) in remarks(listing) {
                if let Some(since) = since {
                    oldest.entry(remark.clone()).and_modify(|time| *time = since.min(*time)).or_insert(since);
                }
                said.push((&listing.node, remark));
            }
        }
        for (hosts, remark) in fold_by(said) {
            write!(text, "  {}", line(&hosts, &remark, oldest.get(&remark).copied()))?;
        }
        let warnings = group.iter().flat_map(|it| overview::warnings(it).map(|finding| (&it.node, finding)));
        let by_code = warnings.into_group_map_by(|(_, finding)| &finding.code);
        for (code, nodes) in by_code.into_iter().sorted_by_key(|(code, _)| *code) {
            let (hosts, first) = (Hostlist::fold(nodes.iter().map(|(name, _)| *name)), nodes[0].0);
            writeln!(text, "  {hosts}: warning: {code}, which `hwmuster show {first}` explains")?;
        }
    }
    Ok(text)
}

#[derive(Debug, clap::Args)]
pub struct Show {
    /// Its name, with or without the domain
    node: NodeName,
    #[command(flatten)]
    output: ListFormat,
    #[command(flatten)]
    config: ConfigPath,
}

pub fn never_reported(node: &NodeName) -> String {
    format!("{node} has never reported. `hwmuster nodes` lists those that have")
}

impl Show {
    pub fn run(self) -> Result<ExitCode> {
        let config = Config::load(&self.config.path)?;
        let store = Store::open(&config)?;
        let listing = (inventory::list(&store, now())?.0.into_iter())
            .find(|listing| listing.node.compare(self.node.as_str()) == NameMatch::Same)
            .with_context(|| never_reported(&self.node))?;
        let report = inventory::with_dealt_shares(store.node(&listing.node)?, &config);
        if self.output.is_json() {
            let mut value = serde_json::to_value(&report)?;
            value["collector"] = serde_json::to_value(&listing)?;
            print_json(&value)?;
        } else {
            let name = listing.node.as_str();
            let remarks = remarks(&listing).map(|(remark, since)| line(name, &remark, since));
            say(&format!("{}\nLast report at {}.\n{}", tree::render(&report), listing.last_seen, remarks.format("")))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct History {
    /// Only these nodes
    hostlist: Option<Hostlist>,
    #[command(flatten)]
    output: ListFormat,
    #[command(flatten)]
    config: ConfigPath,
}

impl History {
    pub fn run(self) -> Result<ExitCode> {
        let store = Store::open(&Config::load(&self.config.path)?)?;
        let mut entries = match &self.hostlist {
            None => store.history()?,
            Some(hosts) => {
                admin::select(&store, hosts)?.iter().map(|name| store.history_of(name)).flatten_ok().try_collect()?
            }
        };
        entries.sort_by_key(|entry| entry.time);
        if self.output.is_json() {
            let values = entries.iter().map(|entry| {
                json!({ "time": entry.time.to_string(), "node": entry.node, "kind": entry.event.kind, "text": entry.event.text, "by": entry.event.by })
            });
            print_json(&values.collect_vec())?;
        } else {
            print(&entries.iter().map(|entry| format!("{}  {:13}  {entry}\n", entry.time, entry.event.kind)).join(""))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
