//! What leaves the GPUs of a host idle, although its values are right. Pure.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    complex::{HOLDERS, RECORD, number},
    host::Target,
    jobs::Instance,
    objects::FENCED,
    queues::Field,
    state::{Host, pairs},
};
use crate::scheduler::{Presence, pattern};

/// What the site has configured, and may mean.
pub fn of_limits(name: &str, target: &Target) -> Vec<String> {
    if target.host.activity.instances.is_empty() {
        return vec!["it is in no queue, so it runs no job. Add it to a queue's hostlist".into()];
    }
    queue_limits(name, target).into_iter().chain(quota_limits(name, target)).collect()
}

/// Fence mode takes no other value that a host merely lacks for a mistake.
pub fn of_missing_count(target: &Target) -> Option<String> {
    let gpu = &target.gpu.name;
    (target.gpus > 0 && target.presence() == Presence::Described && target.host.value(gpu).is_none())
        .then(|| format!("it has GPUs and no value of {gpu}, so no job that asks for one runs there"))
}

pub fn of_mishaps(host: &Host) -> impl Iterator<Item = String> {
    let failed = host.activity.instances.iter().filter(|instance| instance.failed).map(|instance| {
        format!("{} is in its error state there. `qstat -f -explain E` says why, and qmod -cq ends it", instance.queue)
    });
    failed.chain(holders(host))
}

/// Of each set, the first rule that matches counts. One for some users, projects, PEs or queues leaves GPUs to others.
fn quota_limits(name: &str, target: &Target) -> Option<String> {
    let is_host = |hosts: &str| {
        let mut items = hosts.trim_matches(['{', '}']).split(',');
        !hosts.contains('!')
            && items.any(|it| pattern::matches(it, name, ['*', '?']) || target.state.is_member(name, it))
    };
    target.state.quotas.iter().filter(|(set, _)| !set.starts_with(RECORD)).find_map(|(set, rules)| {
        let mut rules = rules.iter().filter_map(|rule| {
            let words = rule.split(' ').tuples().filter(|(key, _)| *key != "name");
            Some(words.collect::<HashMap<_, _>>()).filter(|words| words.get("hosts").is_none_or(|hosts| is_host(hosts)))
        });
        let rule = rules.next().filter(|words| words.keys().all(|key| ["hosts", "to"].contains(key)))?;
        let (limit, gpus) = (number(pairs(rule.get("to")?).get(&target.gpu.name)?)?, target.gpus);
        (limit < gpus as f64).then(|| format!("the resource quota set {set} allows {limit} of its {gpus} GPUs"))
    })
}

/// Jobs that ask for one GPU each get no more than the queues have slots.
fn queue_limits(name: &str, target: &Target) -> Option<String> {
    let gpu = &target.gpu.name;
    let limit = |instance: &Instance| {
        let values = target.state.queues.get(&instance.queue).map(|queue| Field::of(queue, "complex_values"));
        let count = values.and_then(|values| number(pairs(values.on_host(name, target.state)).get(gpu)?));
        let (key, limit) = match count.map(|count| count as usize) {
            Some(count) if count <= instance.slots as usize => (gpu.as_str(), count),
            _ => ("slots", instance.slots as usize),
        };
        (limit, format!("{} has {key}={limit}", instance.queue))
    };
    let enabled = target.host.activity.instances.iter().filter(|instance| !instance.disabled);
    let (limits, causes): (Vec<_>, Vec<_>) = enabled.map(limit).unzip();
    let (offered, gpus) = (limits.into_iter().fold(0, usize::saturating_add), target.gpus);
    (offered < gpus && !causes.is_empty()).then(|| {
        format!(
            "its enabled queues offer {offered} of its {gpus} GPUs ({}). Raise that with qconf -mq",
            causes.join(", ")
        )
    })
}

/// Grid Engine counts a job that has the faulty GPU against the healthy ones.
fn holders(host: &Host) -> Option<String> {
    let recorded = host.value(HOLDERS).filter(|_| !host.groups.contains(FENCED))?.split('+');
    let jobs =
        recorded.filter(|number| host.activity.jobs().any(|job| job.number.to_string() == *number)).collect_vec();
    let subject = match jobs[..] {
        [] => return None,
        [job] => format!("job {job}"),
        _ => format!("each of the jobs {}", jobs.join(", ")),
    };
    Some(format!(
        "{subject} had a GPU here when one failed. A job that has the faulty one keeps a healthy one idle until it \
         ends; if it hangs, qdel it. On the host, /run/hwmuster-gridengine names each job's GPUs"
    ))
}
