//! What leaves the GPUs of a host idle, although its values are right. Pure.

use itertools::Itertools;

use super::{
    complex::{HOLDERS, number},
    host::Target,
    jobs::Instance,
    objects::FENCED,
    queues::Field,
    state::pairs,
};

pub fn of(name: &str, target: &Target) -> Vec<String> {
    let instances = &target.host.activity.instances;
    if instances.is_empty() {
        return vec!["it is in no queue, so it runs no job. Add it to a queue's hostlist".into()];
    }
    let failed = instances.iter().filter(|instance| instance.failed).map(|instance| {
        format!("{} is in its error state there. `qstat -f -explain E` says why, and qmod -cq ends it", instance.queue)
    });
    failed.chain(queue_limits(name, target)).chain(holders(target)).collect()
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
    let (limits, causes): (Vec<_>, Vec<_>) = target.host.activity.instances.iter().map(limit).unzip();
    let (offered, gpus) = (limits.into_iter().fold(0, usize::saturating_add), target.gpus);
    (offered < gpus).then(|| {
        format!("its queues offer {offered} of its {gpus} GPUs ({}). Raise that with qconf -mq", causes.join(", "))
    })
}

/// Grid Engine counts a job that has the faulty GPU against the healthy ones.
fn holders(target: &Target) -> Option<String> {
    let host = target.host;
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
