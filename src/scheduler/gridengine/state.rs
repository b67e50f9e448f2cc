//! The cell as it was at one moment, read with a number of commands that does not grow with its size.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use itertools::Itertools;

use super::{
    Settings,
    client::{Client, HOSTS_PER_CALL},
    complex::{Complex, Complexes, GPU, RETIRED, SLOTS, Values, number},
    jobs::{Activity, read_activity},
    objects::{GROUP_PREFIX, HOOKED, Object, Quota, pe_name, pe_size},
    settings::Flavour,
};
use crate::{hardware::NodeName, scheduler::Scope};

/// What a site can set for a host besides its complex values.
const HOST_FIELDS: [&str; 7] =
    ["load_scaling", "user_lists", "xuser_lists", "projects", "xprojects", "usage_scaling", "report_variables"];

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
    // For some hosts, the rest is read only where a policy needs it.
    /// The members of each of the site's host groups.
    pub site_groups: BTreeMap<String, BTreeSet<String>>,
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
    /// Those of [`HOST_FIELDS`] that are set.
    pub fields: Values,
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

    /// We have retired it, and it has no slot.
    pub fn is_out(&self) -> bool {
        self.value(RETIRED).is_some() && self.value(SLOTS).and_then(number) == Some(0.0)
    }
}

impl State {
    /// The complex that counts GPUs.
    pub fn gpu(&self, settings: &Settings) -> Complex {
        self.complexes.find_for(GPU, settings.complexes.gpu(), self.flavour)
    }

    /// Whether a host is in a group, directly or through others.
    pub fn is_member(&self, host: &str, group: &str) -> bool {
        self.is_within(host, group, &mut BTreeSet::new())
    }

    /// Each group is searched once, so groups that list each other end the search.
    fn is_within<'a>(&'a self, host: &str, group: &'a str, searched: &mut BTreeSet<&'a str>) -> bool {
        let Some(members) = self.site_groups.get(group) else {
            return self.hosts.get(host).is_some_and(|host| host.groups.contains(group));
        };
        let mut groups = members.range("@".to_owned().."A".to_owned());
        members.contains(host) || groups.any(|inner| searched.insert(inner) && self.is_within(host, inner, searched))
    }

    /// Whether a queue, a quota or a group names this group of ours, apart from the fence's quota and the hooks.
    pub fn refers_to(&self, group: &str) -> bool {
        let names = |text: &String| words(text).contains(group);
        let is_hook = |key: &str| group == HOOKED && ["prolog", "epilog", "starter_method"].contains(&key);
        let mut rules = self.quotas.iter().filter(|(name, _)| **name != Quota::Fence.name()).flat_map(|(_, it)| it);
        let mut fields = self.queues.values().flatten().filter(|(key, _)| !is_hook(key));
        rules.any(names) || fields.any(|(_, it)| names(it)) || self.site_groups.values().any(|it| it.contains(group))
    }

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
            (
                Self::read_configuration(client, settings, &names, partial),
                activity.join().expect("reading does not panic"),
            )
        });
        let mut state = state?;
        for (name, activity) in activity? {
            state.hosts.entry(name).and_modify(|host| host.activity = activity);
        }
        Ok(state)
    }

    fn read_configuration(client: &Client, settings: &Settings, names: &[String], partial: bool) -> Result<Self> {
        let mut groups = client.names("-shgrpl")?;
        groups.retain(|group| !partial || group.starts_with(GROUP_PREFIX));
        let mut state = Self {
            partial,
            complexes: Complexes::parse(&client.output("qconf", ["-sc"])?),
            hosts: names.iter().map(|name| (name.clone(), Host::default())).collect(),
            groups: groups.iter().filter(|group| group.starts_with(GROUP_PREFIX)).cloned().collect(),
            quotas: parse_quotas(&client.list("-srqs")?),
            ..Self::default()
        };
        state.flavour = match settings.flavour {
            Some(flavour) => flavour,
            None => Flavour::of_help(&client.run("qconf", ["-help"])?.stdout),
        };
        let shown = client.show_hosts(&names.iter().map(String::as_str).collect_vec())?;
        for (name, mut fields) in parse_objects(&shown.objects, "hostname") {
            let values = Some(pairs(fields.get("complex_values").map_or("", String::as_str)));
            fields.retain(|name, value| HOST_FIELDS.contains(&name.as_str()) && value != "NONE");
            state.hosts.entry(name).and_modify(|host| (host.values, host.fields) = (values, fields));
        }
        for (group, fields) in show(client, "-shgrp", "group_name", &groups)? {
            let members = members(&fields);
            if state.groups.contains(&group) {
                members
                    .for_each(|member| _ = state.hosts.get_mut(member).map(|host| host.groups.insert(group.clone())));
            } else {
                state.site_groups.insert(group, members.map(String::from).collect());
            }
        }
        if !partial || settings.hooks || settings.whole_nodes || state.groups.contains(HOOKED) {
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
pub fn show<'a>(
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
    let values = |fields: Values| pairs(fields.get("complex_values").map_or("", String::as_str));
    parse_objects(text, "hostname").into_iter().map(|(name, fields)| (name, values(fields))).collect()
}

/// `gpu=2,h_vmem=7G`
pub fn pairs(list: &str) -> Values {
    split_list(list).filter_map(|pair| pair.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect()
}

/// The hosts and groups that a group or a queue lists.
pub fn members(fields: &Values) -> impl Iterator<Item = &str> {
    fields.get("hostlist").into_iter().flat_map(|list| list.split([' ', ',']))
}

/// The names and values in a quota's rule or in a field of a queue.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| " ,={}[]!".contains(c))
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

#[cfg(test)]
mod tests {
    use super::{
        super::{GridEngine, jobs::read_host},
        *,
    };
    use crate::{
        hardware::sample,
        scheduler::{DesiredNode, Scheduler},
    };

    crate::fuzz::target!(fuzz_gridengine_commands, include_str!("../../fuzz/gridengine.txt"), {
        let settings: Settings = toml::from_str("hooks = true\nwhole_nodes = true").unwrap();
        let reports = ["n1", "n4"].map(|name| sample::report(name, 2, &[1, 1]));
        let fleet = reports.map(|it| DesiredNode::new(it.node, it.hardware, Default::default()));
        move |text| {
            crate::fuzz::commands::play(text);
            let client = Client::new(&settings);
            // As `State::read`, in the one thread that has the transcript.
            let state = client.names("-sel").and_then(|it| State::read_configuration(&client, &settings, &it, false));
            let (Ok(mut state), Ok(activity)) = (state, read_activity(&client, None)) else { return false };
            for (name, activity) in activity {
                state.hosts.entry(name).and_modify(|host| host.activity = activity);
            }
            let cell = GridEngine::new(&settings, state);
            cell.fence_differs(&fleet[0], None);
            cell.jobs(&fleet, 0).ok();
            cell.handover().is_ok() & cell.stranded_jobs(&fleet).is_ok() & read_host(&client, "n1").is_ok()
        }
    });

    #[test]
    fn groups_may_list_each_other() {
        let groups = [("@a", ["@b", "@c"]), ("@b", ["@a", "@b"]), ("@c", ["@a", "n1"])];
        let site_groups = groups.map(|(name, members)| (name.into(), members.map(String::from).into())).into();
        let state = State { site_groups, ..State::default() };
        assert!(state.is_member("n1", "@b") && !state.is_member("n2", "@b"));
    }
}
