//! The two things that a policy adds to the administrator's queues: whole-node PEs and our hooks.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    Settings,
    complex::Values,
    objects::{HOOKED, pe_name},
    state::{Host, State, split_list},
};
use crate::scheduler::Change;

pub const CALL_OURS: &str = "Call hwmuster gridengine prolog and epilog from yours, and set install_hooks = false";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueEdit {
    pub change: Change,
    /// The arguments of `qconf`.
    pub clause: Vec<String>,
}

#[derive(Debug, Default)]
pub struct QueuePlan {
    pub edits: Vec<QueueEdit>,
    pub problems: Vec<String>,
}

/// One field of a queue: `DEFAULT,[HOST=VALUE],[@GROUP=VALUE]`.
pub struct Field<'a> {
    default: String,
    pub overrides: Vec<(&'a str, &'a str)>,
}

impl<'a> Field<'a> {
    pub fn of(queue: &'a Values, name: &str) -> Self {
        let items = queue.get(name).into_iter().flat_map(|text| split_list(text));
        let (overrides, default): (Vec<_>, Vec<_>) = items.partition(|item| item.starts_with('['));
        let overrides =
            overrides.into_iter().filter_map(|item| item.strip_prefix('[')?.strip_suffix(']')?.split_once('='));
        Self { default: default.join(","), overrides: overrides.collect() }
    }

    /// The override for just this host or group.
    pub fn override_for(&self, name: &str) -> Option<&'a str> {
        self.overrides.iter().find(|(hosts, _)| *hosts == name).map(|(_, value)| *value)
    }

    pub fn on_host(&self, host: &str, state: &State) -> &str {
        let of_group =
            || self.overrides.iter().find(|(hosts, _)| state.is_member(host, hosts)).map(|(_, value)| *value);
        self.override_for(host).or_else(of_group).unwrap_or(&self.default)
    }

    fn ours(&self) -> Option<&'a str> {
        self.override_for(HOOKED)
    }

    /// Any other override counts, since a host that comes to be in both would have an ambiguous queue.
    fn has_theirs(&self) -> bool {
        !self.default.eq_ignore_ascii_case("none") || self.overrides.iter().any(|(hosts, _)| *hosts != HOOKED)
    }
}

fn hook_line(settings: &Settings, hook: &str) -> String {
    format!("root@{} gridengine {hook}", settings.hook_command)
}

/// Whether every job on this host passes through our prolog.
pub fn hooks_cover(host: &Host, settings: &Settings, state: &State) -> bool {
    let runs_ours = |queue: &Values| {
        let prolog = Field::of(queue, "prolog");
        !prolog.has_theirs() && prolog.ours() == Some(&hook_line(settings, "prolog"))
    };
    let mut queues = host.activity.instances.iter().map(|instance| state.queues.get(&instance.queue));
    settings.hooks && host.groups.contains(HOOKED) && queues.all(|queue| queue.is_some_and(runs_ours))
}

/// A queue's override for a host group reaches the group's later members only when the queue is next modified.
/// These clauses write our overrides again as they are.
pub fn refresh(state: &State) -> Vec<Vec<String>> {
    let again = |(name, queue): (&String, &Values)| {
        let prolog = Field::of(queue, "prolog").ours()?;
        Some(["-mattr", "queue", "prolog", prolog, &format!("{name}@{HOOKED}")].map(String::from).to_vec())
    };
    state.queues.iter().filter_map(again).collect()
}

impl QueuePlan {
    fn push(&mut self, change: Change, clause: &[&str]) {
        self.edits.push(QueueEdit { change, clause: clause.iter().map(|&word| word.to_owned()).collect() });
    }

    /// Adds each PE to the queue's list and to each override of that list, so that no other PE is lost.
    pub fn attach_pes(&mut self, sizes: &BTreeSet<usize>, settings: &Settings, state: &State) {
        for name in settings.whole_node_queues.iter().unique() {
            let Some(queue) = state.queues.get(name) else {
                self.problems.push(format!("whole_node_queues names {name:?}, which is no queue. See qconf -sql"));
                continue;
            };
            let field = Field::of(queue, "pe_list");
            let overrides = field.overrides.iter().map(|&(hosts, list)| (format!("{name}@{hosts}"), list));
            for (domain, list) in [(name.clone(), field.default.as_str())].into_iter().chain(overrides) {
                let missing = sizes.iter().map(|&size| pe_name(size));
                for pe in missing.filter(|pe| !list.split([' ', ',']).contains(pe.as_str())) {
                    let change = Change::Add(format!("{pe} in the pe_list of queue {domain}"));
                    self.push(change, &["-aattr", "queue", "pe_list", &pe, &domain]);
                }
            }
        }
    }

    /// `serving` are the queues on hosts that have, or are about to get, the hooks.
    pub fn install_hooks(&mut self, serving: &BTreeSet<&str>, settings: &Settings, state: &State) {
        let wanted = settings.hooks && settings.install_hooks;
        if wanted && state.global_hook {
            self.problems
                .push(format!("the global configuration has a prolog or epilog, which ours would hide. {CALL_OURS}"));
        }
        let starter = settings.starter.as_ref().filter(|_| wanted);
        if let Some(starter) = starter.filter(|starter| starter.has_arguments()) {
            self.problems
                .push(format!("starter is \"{starter}\", but a starter_method takes no arguments. Name a script"));
        }
        let starter = starter.filter(|starter| !starter.has_arguments());
        for (name, queue) in &state.queues {
            let [epilog, prolog, starting] =
                ["epilog", "prolog", "starter_method"].map(|field| Field::of(queue, field));
            if wanted && !serving.contains(name.as_str()) && prolog.ours().is_none() {
                continue;
            }
            let theirs = prolog.has_theirs() || epilog.has_theirs();
            if wanted && theirs {
                self.problems
                    .push(format!("queue {name} has its own prolog or epilog, so its jobs claim no GPU. {CALL_OURS}"));
            }
            let install = wanted && !theirs && !state.global_hook;
            if install && starter.is_some() && starting.has_theirs() {
                self.problems.push(format!(
                    "queue {name} has its own starter_method. Let it end with hwmuster gridengine starter"
                ));
            }
            self.set(name, "epilog", &epilog, install.then(|| hook_line(settings, "epilog")));
            self.set(name, "prolog", &prolog, install.then(|| hook_line(settings, "prolog")));
            let starter = starter.filter(|_| install && !starting.has_theirs());
            self.set(name, "starter_method", &starting, starter.map(ToString::to_string));
        }
    }

    fn set(&mut self, queue: &str, name: &str, field: &Field, wanted: Option<String>) {
        let domain = format!("{queue}@{HOOKED}");
        let line = |value: &str| format!("{name} of queue {domain}: {value}");
        match (field.ours(), wanted.as_deref()) {
            (None, Some(new)) => self.push(Change::Add(line(new)), &["-mattr", "queue", name, new, &domain]),
            (Some(old), Some(new)) if old != new => {
                self.push(Change::Alter(line(&format!("{new} (was {old})"))), &["-mattr", "queue", name, new, &domain]);
            }
            (Some(old), None) => self.push(Change::Remove(line(old)), &["-purge", "queue", name, &domain]),
            _ => {}
        }
    }
}
