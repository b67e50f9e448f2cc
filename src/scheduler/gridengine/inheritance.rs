//! What the site set for a host's old name, and its new name does not have yet. Pure.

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
    /// In order, each in words and as a command.
    steps: Vec<(String, Vec<String>)>,
}

impl Inheritance {
    pub fn of(old: &str, new: &str, settings: &Settings, state: &State) -> Self {
        let absent = Host::default();
        let (from, to) = (&state.hosts[old], state.hosts.get(new).unwrap_or(&absent));
        // What the site has set for the new name stays, unless that is left over from an earlier life.
        let differs = |present: Option<&str>, value: &str| present.is_none_or(|it| to.is_out() && it != value);
        let source = Target::empty(settings, state, from);
        let values = source.sites_values().filter(|(key, value)| differs(to.value(key), value));
        let values = values.map(|(key, value)| (key.into(), value.into())).collect();

        let mut steps = Vec::new();
        let mut step =
            |what: String, command: &[&str]| steps.push((what, command.iter().map(|&it| it.into()).collect()));
        for (field, list) in
            from.fields.iter().filter(|(field, list)| differs(to.fields.get(*field).map(String::as_str), list))
        {
            step(format!("{field} {list}"), &["qconf", "-rattr", "exechost", field, &list.replace(' ', ","), new]);
        }
        for (group, _) in state.site_groups.iter().filter(|(_, hosts)| hosts.contains(old) && !hosts.contains(new)) {
            step(format!("member of {group}"), &["qconf", "-aattr", "hostgroup", "hostlist", new, group]);
        }
        for (name, queue) in &state.queues {
            let instance = format!("{name}@{new}");
            if members(queue).contains(old) && !members(queue).contains(new) {
                step(format!("member of {name}"), &["qconf", "-aattr", "queue", "hostlist", new, name]);
            }
            for key in queue.keys() {
                let field = Field::of(queue, key);
                if let Some(value) = field.override_for(old).filter(|value| differs(field.override_for(new), value)) {
                    step(format!("{key} {value} in {name}"), &["qconf", "-rattr", "queue", key, value, &instance]);
                }
            }
            let is_disabled = |host: &Host| Some(host.activity.instances.iter().find(|it| it.queue == *name)?.disabled);
            match (is_disabled(from), is_disabled(to)) {
                (Some(true), None | Some(false)) => step(format!("disabled in {name}"), &["qmod", "-d", &instance]),
                // It went with the machine, and a person has lifted it there.
                (Some(false), Some(true)) if to.is_out() => {
                    step(format!("enabled in {name}"), &["qmod", "-e", &instance]);
                }
                _ => {}
            }
        }
        Self { host: new.into(), values, steps }
    }

    /// The host as if it had the values already.
    pub fn added_to(&self, host: &Host) -> Host {
        let values = host.values.clone().into_iter().flatten().chain(self.values.clone());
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
        let list = values.chain(self.steps.iter().map(|(what, _)| what.clone())).join(", ");
        (!list.is_empty()).then(|| Change::Alter(format!("as under its old name: {list}")))
    }
}
