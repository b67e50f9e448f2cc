//! Compares the cell with the desired fleet. The result holds both what `plan` shows and what a write does.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    Settings,
    complex::{CPU_SLOTS, Complex, DEVICES, EXCLUSIVE},
    edit::Edit,
    fence,
    habits::{Habits, rival_count},
    host::Target,
    objects::{HOOKED, Object, Quota, WITH_GPUS, pe_name},
    queues::{QueueEdit, QueuePlan},
    settings::Flavour,
    state::{Host, State},
    warnings,
};
use crate::{
    hardware::NodeName,
    scheduler::{Change, ClusterChange, DesiredNode, Intent, NodePlan, Plan, names::HostIndex},
};

pub const UNRESOLVED: &str = "Grid Engine cannot resolve the host name. Add it to DNS or /etc/hosts on the master \
                              and the collector, or give the agent --node";

#[derive(Debug, Default)]
pub struct Work {
    pub plan: Plan,
    /// Those that are missing.
    pub objects: BTreeSet<Object>,
    pub queues: Vec<QueueEdit>,
    pub edits: BTreeMap<NodeName, Edit>,
    /// Of the nodes that inherit something.
    pub slots: BTreeMap<NodeName, usize>,
}

pub struct Planner<'a> {
    pub settings: &'a Settings,
    pub state: &'a State,
}

/// What the nodes need of the cluster.
#[derive(Default)]
struct Needs<'a> {
    sizes: BTreeSet<usize>,
    hooked_queues: BTreeSet<&'a str>,
    gpus: bool,
}

impl<'a> Planner<'a> {
    pub fn work(&self, fleet: &[DesiredNode]) -> Work {
        self.work_with(fleet, &Habits::of(fleet, self.settings, self.state))
    }

    /// `habits` may be from another reading, of the whole cell.
    pub fn work_with<'n>(&self, fleet: impl IntoIterator<Item = &'n DesiredNode>, habits: &Habits) -> Work {
        let index = HostIndex::new(self.state.hosts.keys().map(String::as_str));
        let found = fleet.into_iter().map(|node| (node, index.find(&node.name))).collect_vec();
        let host_key = |node: &DesiredNode, host: Option<&str>| host.map_or_else(|| node.name.key(), str::to_owned);
        let claims = found.iter().filter_map(|(node, host)| Some(host_key(node, *host.as_ref().ok()?))).counts();

        let (mut work, mut needs) = (Work::default(), Needs::default());
        for (node, host) in found {
            let plan = match host {
                Err(clash) => refused(NodePlan::default(), &clash),
                Ok(_) if ["global", "template"].contains(&node.name.as_str().to_ascii_lowercase().as_str()) => {
                    refused(NodePlan::default(), "Grid Engine keeps this name for itself. Give the agent --node")
                }
                Ok(host) if claims[&host_key(node, host)] > 1 => refused(
                    NodePlan::default(),
                    "name clash: another node would land on the same host. Correct one name, or give the agent --node",
                ),
                Ok(host) => self.node(node, host, habits, &mut work, &mut needs),
            };
            work.plan.nodes.insert(node.name.clone(), plan);
        }
        if !self.state.partial {
            self.cluster(&mut work, &needs);
        }
        work
    }

    fn node(
        &self,
        node: &DesiredNode,
        name: Option<&str>,
        habits: &Habits,
        work: &mut Work,
        needs: &mut Needs<'a>,
    ) -> NodePlan {
        let state = self.state;
        let known = name.map(|name| &state.hosts[name]);
        let absent = Host::default();
        let inheritance = habits.inheritance(node);
        let endowed = inheritance.map(|it| it.added_to(known.unwrap_or(&absent)));
        let host = endowed.as_ref().or(known).unwrap_or(&absent);
        let mut plan = NodePlan {
            busy: host.activity.busy(),
            reservations: host.activity.reservations.iter().map(|ar| format!("reservation {}", ar.id)).collect(),
            fence: fence::kind(host),
            is_fence_unlabelled: fence::is_unlabelled(host),
            shows_bad_link: fence::is_for_bad_link(host),
            closed: fence::is_closed(host, state),
            closed_by_others: known.is_some_and(fence::is_disabled),
            ..NodePlan::default()
        };
        if known.is_some_and(|host| host.values.is_none()) {
            return refused(plan, UNRESOLVED);
        }
        let mut target = match node.intent {
            Intent::Retire => Target::retired(node, self.settings, state, host),
            Intent::Define | Intent::Keep => Target::of(node, self.settings, state, host, habits.scheme(node)),
        };
        plan.presence = target.presence();
        if node.intent == Intent::Keep || node.intent == Intent::Retire && known.is_none() {
            return plan;
        }
        if node.intent == Intent::Define {
            plan.surplus_gpus = target.has_surplus_gpus();
            // Where the hooks run already, a refusal would not undo the harm.
            let has_count = host.value(&target.gpu.name).is_some() && target.gpu.may_count_gpus();
            let would_harm = !has_count || (self.settings.hooks && host.value(DEVICES).is_none());
            match rival_count(&target, self.settings) {
                Some(rival) if would_harm && self.settings.complexes.gpu.is_none() => return refused(plan, &rival),
                rival => plan.warnings.extend(rival.into_iter().chain(habits.mark_if_lacking(node, &mut target))),
            }
            let known = name.filter(|_| !state.partial && !node.policy.unlike_others);
            plan.warnings.extend(known.into_iter().flat_map(|name| warnings::of_limits(name, &target)));
            plan.warnings.extend(warnings::of_missing_count(&target).into_iter().chain(warnings::of_mishaps(host)));
        }
        let mut edit = target.edit(name.unwrap_or(node.name.as_str()));
        if node.intent == Intent::Retire && !edit.is_empty() && !plan.reservations.is_empty() {
            let held = plan.reservations.join(", ");
            return refused(plan, &format!("retiring it would break {held}. Wait for the end, or use qrdel"));
        }
        plan.changes = target.changes(&edit);
        plan.stale_devices = node.intent == Intent::Define && !edit.is_empty() && target.has_stale_devices(node);
        plan.needs_idle = known.is_some() && target.needs_idle(&edit);
        if let Some(inheritance) = inheritance.filter(|_| node.intent == Intent::Define) {
            plan.changes.extend(inheritance.change());
            edit.unset.extend(inheritance.dropped.iter().filter(|key| !target.values.contains_key(*key)).cloned());
            edit.set = inheritance.values.clone().into_iter().chain(edit.set).collect();
            work.slots.insert(node.name.clone(), target.slots);
        }
        (plan.problems, plan.notes) = (target.problems, target.notes);
        if node.intent == Intent::Define {
            plan.notes.extend(known.and_then(|host| queue_advice(host, target.slots, self.settings)));
            needs.sizes.insert(target.slots);
            needs.gpus |= target.groups.contains(WITH_GPUS);
            if let Some(host) = known.filter(|_| target.groups.contains(HOOKED)) {
                needs.hooked_queues.extend(host.activity.instances.iter().map(|instance| instance.queue.as_str()));
            }
        }
        let complexes = target.values.into_values().map(|(complex, _)| Object::Complex(complex));
        let objects = complexes.chain(target.groups.into_iter().map(Object::Group));
        work.objects.extend(objects.filter(|object| !state.has(object)));
        work.edits.insert(node.name.clone(), edit);
        plan
    }

    fn cluster(&self, work: &mut Work, needs: &Needs) {
        let Self { settings, state } = *self;
        let mut queues = QueuePlan::default();
        if settings.whole_nodes {
            let mut sizes = BTreeSet::new();
            for &size in &needs.sizes {
                let name = pe_name(size);
                if let Some(rule) = state.pes.get(&name).filter(|rule| **rule != size.to_string()) {
                    let problem = format!("the PE {name} has allocation_rule {rule}, not {size}. Correct or rename it");
                    work.plan.problems.push(problem);
                    continue;
                }
                sizes.insert(size);
                let objects = [Object::Pe(size), Object::Quota(Quota::WholeNodes(size))];
                work.objects.extend(objects.into_iter().filter(|object| !state.has(object)));
            }
            queues.attach_pes(&sizes, settings, state);
        } else if !settings.whole_node_queues.is_empty() {
            work.plan.notes.push("whole_node_queues has no effect without whole_nodes = true".into());
        }
        queues.install_hooks(&needs.hooked_queues, settings, state);

        let objects = work.objects.iter().map(|object| (Change::Add(object.to_string()), true));
        let changes = objects.chain(queues.edits.iter().map(|edit| (edit.change.clone(), false)));
        work.plan.cluster = changes.map(|(change, prerequisite)| ClusterChange { change, prerequisite }).collect();
        work.plan.problems.extend(queues.problems);
        work.queues = queues.edits;
        self.check_complexes(&mut work.plan, needs);
    }

    /// Changing a complex changes what running jobs hold, so we only point out what is amiss.
    fn check_complexes(&self, plan: &mut Plan, needs: &Needs) {
        let Self { settings, state } = *self;
        let mut amiss = |name: &str, sound: fn(&Complex) -> bool, effect: &str| {
            if let Some(complex) = state.complexes.find(name).filter(|complex| !sound(complex)) {
                plan.problems.push(format!("the complex is \"{complex}\", so {effect}. Change it with qconf -mc"));
            }
        };
        if settings.whole_nodes {
            amiss(EXCLUSIVE, |it| it.kind == "BOOL" && it.is_consumable(), "it keeps no job off a host");
        }
        if !needs.gpus {
            return;
        }
        let gpu = state.gpu(settings);
        amiss(&gpu.name, |it| it.is_counter() || it.is_map(), "jobs do not use GPUs up");
        if settings.slots_per_gpu > 0 {
            amiss(CPU_SLOTS, |it| it.consumable == "YES" && it.default == "1", "no slot is kept for GPU jobs");
        }
        let name = &gpu.name;
        if gpu.consumable == "YES" {
            plan.notes.push(format!("{name} is consumed for each slot, so -pe smp 4 -l {name}=1 takes four GPUs"));
        }
        if settings.hooks && gpu.is_map() {
            plan.notes
                .push(format!("{name} is an RSMAP, so the hooks are not used: a job finds its ids in SGE_HGR_{name}"));
        } else if let Some(user) = state.admin_user.as_ref().filter(|_| state.flavour == Flavour::Sge) {
            plan.notes.push(format!(
                "admin_user is {user}, so Son of Grid Engine 8.1.9 kills any prolog of a qrsh or qlogin job and puts \
                 the queue into its error state. With the hooks, use qrsh -pty no, or set admin_user none in bootstrap"
            ));
        }
    }
}

fn refused(plan: NodePlan, why: &str) -> NodePlan {
    NodePlan { refusal: Some(why.to_owned()), ..plan }
}

fn queue_advice(host: &Host, slots: usize, settings: &Settings) -> Option<String> {
    let instances = &host.activity.instances;
    let whole = instances.iter().filter(|instance| settings.whole_node_queues.contains(&instance.queue));
    match whole.map(|instance| instance.slots as usize).sum1::<usize>() {
        _ if !instances.is_empty() && fence::is_disabled(host) => {
            Some("its queue instances are disabled by hand".into())
        }
        Some(offered) if settings.whole_nodes && offered < slots => Some(format!(
            "its queues offer {offered} of its {slots} slots, too few for {}. Raise their slots",
            pe_name(slots)
        )),
        _ => None,
    }
}
