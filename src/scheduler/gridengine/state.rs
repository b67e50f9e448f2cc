//! The cell as it was at one moment, read with a number of commands that does not grow with its size.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use itertools::Itertools;

use super::{
    Settings,
    client::{Client, HOSTS_PER_CALL},
    complex::{Complexes, Values},
    jobs::{Activity, read_activity},
    objects::{GROUP_PREFIX, HOOKED, Object, pe_name, pe_size},
    settings::Flavour,
};
use crate::{hardware::NodeName, scheduler::Scope};

#[derive(Clone, Debug, Default)]
pub struct State {
    /// It has only the hosts of a [`Scope::Nodes`].
    pub partial: bool,
    pub flavour: Flavour,
    pub complexes: Complexes,
    pub hosts: BTreeMap<String, Host>,
    /// Ours.
    pub groups: BTreeSet<String>,
    /// The enabled rules of each resource quota set.
    pub quotas: BTreeMap<String, Vec<String>>,
    // The rest is read only where a policy needs it.
    pub queues: BTreeMap<String, Values>,
    /// The allocation rules of the PEs that have our names.
    pub pes: BTreeMap<String, String>,
    /// The global configuration has a prolog or an epilog, which a queue's would hide.
    pub global_hook: bool,
    /// The admin and submit hosts, by [`NodeName::key`]. A prolog anywhere else can ask the qmaster nothing.
    pub may_ask: Option<BTreeSet<String>>,
    /// The daemons' `admin_user`, if it is not root.
    pub admin_user: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Host {
    /// `None` if its name no longer resolves, since `qconf` then neither shows nor changes it.
    pub values: Option<Values>,
    /// Our groups that it is in.
    pub groups: BTreeSet<String>,
    pub activity: Activity,
    /// As [`State::global_hook`], for its local configuration.
    pub local_hook: bool,
}

impl Host {
    pub fn value(&self, key: &str) -> Option<&str> {
        self.values.as_ref()?.get(key).map(String::as_str)
    }
}

impl State {
    pub fn has(&self, object: &Object) -> bool {
        match object {
            Object::Complex(complex) => self.complexes.find(&complex.name).is_some(),
            Object::Group(name) => self.groups.contains(name),
            Object::Pe(slots) => self.pes.contains_key(&pe_name(*slots)),
            Object::Quota(quota) => self.quotas.get(&quota.name()).is_some_and(|rules| *rules == [quota.rule()]),
        }
    }

    pub fn read(client: &Client, settings: &Settings, scope: Scope) -> Result<Self> {
        // First and alone, so that a frozen qmaster costs one deadline.
        let mut names = client.names("-sel")?;
        if let Scope::Nodes(nodes) = scope {
            let keys: BTreeSet<_> = nodes.iter().map(NodeName::key).collect();
            names.retain(|name| keys.contains(&NodeName::key_of(name)));
        }
        let partial = matches!(scope, Scope::Nodes(_));
        let only = Some(&names[..]).filter(|names| partial && names.len() <= HOSTS_PER_CALL);
        let (state, activity) = std::thread::scope(|threads| {
            let activity = threads.spawn(|| read_activity(client, only));
            (Self::read_configuration(client, settings, &names), activity.join().expect("reading does not panic"))
        });
        let mut state = Self { partial, ..state? };
        for (name, activity) in activity? {
            state.hosts.entry(name).and_modify(|host| host.activity = activity);
        }
        Ok(state)
    }

    fn read_configuration(client: &Client, settings: &Settings, names: &[String]) -> Result<Self> {
        let mut state = Self {
            complexes: Complexes::parse(&client.output("qconf", ["-sc"])?),
            hosts: names.iter().map(|name| (name.clone(), Host::default())).collect(),
            groups: client.names("-shgrpl")?.into_iter().filter(|group| group.starts_with(GROUP_PREFIX)).collect(),
            quotas: parse_quotas(&client.list("-srqs")?),
            ..Self::default()
        };
        state.flavour = match settings.flavour {
            Some(flavour) => flavour,
            None => Flavour::of_help(&client.run("qconf", ["-help"])?.stdout),
        };
        let shown = client.show_hosts(&names.iter().map(String::as_str).collect_vec())?;
        for (name, values) in parse_hosts(&shown.objects) {
            state.hosts.entry(name).and_modify(|host| host.values = Some(values));
        }
        for (group, fields) in show(client, "-shgrp", "group_name", &state.groups)? {
            for member in fields.get("hostlist").into_iter().flat_map(|list| list.split([' ', ','])) {
                state.hosts.get_mut(member).map(|host| host.groups.insert(group.clone()));
            }
        }
        if settings.hooks || settings.whole_nodes || state.groups.contains(HOOKED) {
            state.queues = show(client, "-sq", "qname", &client.names("-sql")?)?;
        }
        if settings.whole_nodes {
            let ours = client.names("-spl")?.into_iter().filter(|pe| pe_size(pe).is_some()).collect_vec();
            let pes = show(client, "-sp", "pe_name", &ours)?.into_iter();
            state.pes = pes.map(|(name, mut pe)| (name, pe.remove("allocation_rule").unwrap_or_default())).collect();
        }
        if settings.hooks {
            state.read_obstacles_to_hooks(client)?;
            state.admin_user = admin_user(settings);
        }
        Ok(state)
    }

    fn read_obstacles_to_hooks(&mut self, client: &Client) -> Result<()> {
        let may_ask = [client.names("-sh")?, client.names("-ss")?].concat();
        self.may_ask = Some(may_ask.iter().map(|name| NodeName::key_of(name)).collect());
        let resolves = |name: &String| self.hosts.get(name).is_some_and(|host| host.values.is_some());
        let names = client.names("-sconfl")?.into_iter().filter(resolves).chain(["global".into()]).collect_vec();
        let mut hooked = BTreeSet::new();
        for names in names.chunks(HOSTS_PER_CALL) {
            hooked.extend(configurations_with_hooks(&client.output("qconf", ["-sconf", &names.join(",")])?));
        }
        self.global_hook = hooked.contains("global");
        for (name, host) in &mut self.hosts {
            host.local_hook = hooked.contains(name);
        }
        Ok(())
    }
}

fn admin_user(settings: &Settings) -> Option<String> {
    let cell = settings.root.as_ref()?.join(settings.cell.as_deref().unwrap_or("default"));
    let bootstrap = std::fs::read_to_string(cell.join("common/bootstrap")).ok()?;
    let (_, user) = fields(&bootstrap).find(|(name, _)| *name == "admin_user")?;
    (user != "root" && !user.eq_ignore_ascii_case("none")).then(|| user.to_owned())
}

/// Shows several objects of one kind in one call.
fn show<'a>(
    client: &Client,
    option: &str,
    first_field: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<BTreeMap<String, Values>> {
    let arguments = names.into_iter().flat_map(|name| [option, name]).collect_vec();
    let text = if arguments.is_empty() { String::new() } else { client.output("qconf", arguments)? };
    Ok(parse_objects(&text, first_field))
}

fn fields(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines()
        .map(|line| line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), "")))
        .map(|(name, value)| (name, value.trim()))
}

/// Objects that follow one another, by the value of the field that starts each.
pub fn parse_objects(text: &str, first_field: &str) -> BTreeMap<String, Values> {
    let mut objects = Vec::new();
    for (name, value) in fields(text) {
        if name == first_field {
            objects.push((value.to_owned(), Values::new()));
        } else if let Some((_, fields)) = objects.last_mut() {
            fields.insert(name.to_owned(), value.to_owned());
        }
    }
    objects.into_iter().collect()
}

/// The `complex_values` of each host in the output of `qconf -se`.
pub fn parse_hosts(text: &str) -> HashMap<String, Values> {
    let values = |fields: Values| {
        let pairs = fields.get("complex_values").into_iter().flat_map(|list| split_list(list));
        pairs.filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
    };
    parse_objects(text, "hostname").into_iter().map(|(name, fields)| (name, values(fields))).collect()
}

/// Splits at the commas outside brackets. RSMAP values and a queue's overrides have others inside.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    let items = list.split(move |c| {
        match c {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0
    });
    items.map(str::trim)
}

fn parse_quotas(text: &str) -> BTreeMap<String, Vec<String>> {
    let (mut quotas, mut enabled) = (Vec::<(String, Vec<String>)>::new(), false);
    for (name, value) in fields(text) {
        match (name, quotas.last_mut()) {
            ("name", _) => quotas.push((value.to_owned(), Vec::new())),
            ("enabled", _) => enabled = value.eq_ignore_ascii_case("true"),
            ("limit", Some((_, rules))) if enabled => rules.push(value.split_whitespace().join(" ")),
            _ => {}
        }
    }
    quotas.into_iter().collect()
}

/// In the output of `qconf -sconf`, each configuration starts with `#NAME:`.
fn configurations_with_hooks(text: &str) -> Vec<String> {
    let (mut current, mut hooked) = ("", Vec::new());
    for (name, value) in fields(text) {
        if let Some(heading) = name.strip_suffix(':') {
            current = heading.trim_start_matches('#');
        } else if ["prolog", "epilog"].contains(&name) && !value.eq_ignore_ascii_case("none") {
            hooked.push(current.to_owned());
        }
    }
    hooked
}
