//! What the site set for a host's old name, and its new name does not have yet. Pure.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{
    Settings,
    complex::Values,
    host::Target,
    queues::Field,
    state::{Host, State, members},
};
use crate::scheduler::Change;

pub struct Inheritance {
    /// The new name.
    pub host: String,
    pub values: Values,
    /// Keys that the site has removed since the new name was last in service.
    pub dropped: Vec<String>,
    /// In order, each in words and as a command.
    steps: Vec<(String, Vec<String>)>,
}

impl Inheritance {
    pub fn of(old: &str, new: &str, settings: &Settings, state: &State) -> Self {
        let absent = Host::default();
        let (from, to) = (&state.hosts[old], state.hosts.get(new).unwrap_or(&absent));
        // What the site has set for the new name stays, unless that is left over from an earlier life.
        let is_stale = to.is_out();
        let differs =
            |wanted: Option<&str>, present: Option<&str>| wanted != present && (is_stale || present.is_none());
        let [theirs, own]: [BTreeMap<_, _>; 2] =
            [from, to].map(|it| Target::empty(settings, state, it).sites_values().collect());
        let values = theirs.iter().filter(|(key, value)| differs(Some(value), to.value(key)));
        let values = values.map(|(&key, &value)| (key.into(), value.into())).collect();
        let dropped = own.keys().filter(|key| is_stale && !theirs.contains_key(*key)).map(|&key| key.into()).collect();

        let mut steps = Vec::new();
        let mut step =
            |what: String, command: &[&str]| steps.push((what, command.iter().map(|&it| it.into()).collect()));
        for field in from.fields.keys().merge(to.fields.keys()).dedup() {
            let [wanted, present] = [from, to].map(|host| host.fields.get(field).map(String::as_str));
            if differs(wanted, present) {
                let list = wanted.unwrap_or("NONE").replace(' ', ",");
                step(format!("{field} {list}"), &["qconf", "-rattr", "exechost", field, &list, new]);
            }
        }
        let groups =
            state.site_groups.iter().map(|(name, hosts)| ("hostgroup", name, [old, new].map(|it| hosts.contains(it))));
        let queues =
            state.queues.iter().map(|(name, queue)| ("queue", name, [old, new].map(|it| members(queue).contains(it))));
        for (kind, name, membership) in groups.chain(queues) {
            match membership {
                [true, false] => step(format!("member of {name}"), &["qconf", "-aattr", kind, "hostlist", new, name]),
                // A site tidies a retired host out of its groups, which says nothing about the machine.
                [false, true] if is_stale && !from.activity.instances.is_empty() => {
                    step(format!("not in {name}"), &["qconf", "-dattr", kind, "hostlist", new, name]);
                }
                _ => {}
            }
        }
        for (name, queue) in &state.queues {
            let instance = format!("{name}@{new}");
            for key in queue.keys() {
                let field = Field::of(queue, key);
                match field.override_for(old) {
                    wanted if !differs(wanted, field.override_for(new)) => {}
                    Some(value) => {
                        step(format!("{key} {value} in {name}"), &["qconf", "-rattr", "queue", key, value, &instance])
                    }
                    None => {
                        step(format!("no {key} of its own in {name}"), &["qconf", "-purge", "queue", key, &instance])
                    }
                }
            }
            let is_disabled = |host: &Host| Some(host.activity.instances.iter().find(|it| it.queue == *name)?.disabled);
            match (is_disabled(from), is_disabled(to)) {
                (Some(true), None | Some(false)) => step(format!("disabled in {name}"), &["qmod", "-d", &instance]),
                // It went with the machine, and a person has lifted it there.
                (Some(false), Some(true)) if is_stale => {
                    step(format!("enabled in {name}"), &["qmod", "-e", &instance]);
                }
                _ => {}
            }
        }
        Self { host: new.into(), values, dropped, steps }
    }

    /// The host as if it had the values already.
    pub fn added_to(&self, host: &Host) -> Host {
        let values = host.values.clone().into_iter().flatten().filter(|(key, _)| !self.dropped.contains(key));
        let values = values.chain(self.values.clone());
        Host { values: Some(values.collect()), ..host.clone() }
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn commands(&self) -> impl Iterator<Item = &Vec<String>> {
        self.steps.iter().map(|(_, command)| command)
    }

    pub fn change(&self) -> Option<Change> {
        let values = self.values.iter().map(|(key, value)| format!("{key}={value}"));
        let values = values.chain(self.dropped.iter().map(|key| format!("no {key}")));
        let list = values.chain(self.steps.iter().map(|(what, _)| what.clone())).join(", ");
        (!list.is_empty()).then(|| Change::Alter(format!("as under its old name: {list}")))
    }
}
