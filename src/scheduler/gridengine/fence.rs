//! Fences: membership of a host group that a quota gives no slot, or single GPUs that the hooks hold back.

use std::collections::BTreeSet;

use super::{
    Settings,
    complex::{Complex, DEVICES, FAULTY, FENCE, GPU, number},
    devices::{self, Device},
    edit::Edit,
    host::Target,
    objects::{FENCED, Object, Quota},
    queues::hooks_cover,
    state::{Host, State},
};
use crate::{
    hardware::PciAddress,
    scheduler::{DesiredNode, Fence, FenceKind, Intent},
};

/// What a fence needs and the cell lacks.
pub fn missing_objects(state: &State) -> Vec<Object> {
    let records = [FENCE, FAULTY].map(|name| Object::Complex(Complex::standard(name, state.flavour)));
    let all = records.into_iter().chain([Object::Group(FENCED.into()), Object::Quota(Quota::Fence)]);
    all.filter(|object| !state.has(object)).collect()
}

/// As one word, since no space is safe in a spooled value.
pub fn text(fence: &Fence) -> String {
    fence.text().replace(' ', "_")
}

pub fn kind_of(text: &str) -> Option<FenceKind> {
    FenceKind::of_text(&text.replace('_', " "))
}

/// The group is ours, so its members are fenced by us, also after `qconf -rattr` has wiped the reason.
pub fn kind(host: &Host) -> Option<FenceKind> {
    let recorded = host.value(FENCE).and_then(kind_of);
    recorded.or((host.groups.contains(FENCED) || host.value(FAULTY).is_some()).then_some(FenceKind::Fault))
}

pub fn is_closed(host: &Host, state: &State) -> bool {
    host.groups.contains(FENCED) && state.has(&Object::Quota(Quota::Fence)) || is_disabled(host)
}

pub fn is_disabled(host: &Host) -> bool {
    host.activity.instances.iter().all(|instance| instance.disabled)
}

/// What turns the host's present fence into the wanted one.
pub fn edit(
    node: &DesiredNode,
    name: &str,
    host: &Host,
    wanted: Option<&Fence>,
    settings: &Settings,
    state: &State,
) -> Edit {
    let mut edit = Edit::of(name);
    let devices = host.value(DEVICES).and_then(|list| devices::read_list(list).ok()).unwrap_or_default();
    let named: BTreeSet<_> = wanted.into_iter().flat_map(|fence| fence.gpus.iter().copied()).collect();
    let held_back = hold_back(&mut edit, host, &devices, &named, state);
    // A write that needs an idle host may be under way, and would replace the count and the list that we rely on.
    let awaits_write = || {
        let target = Target::of(node, settings, state, host);
        node.intent != Intent::Keep && target.needs_idle(&target.edit(name))
    };
    let alone = !named.is_empty()
        && held_back == named
        && devices.iter().all(Device::has_uuid)
        && hooks_cover(host, settings, state)
        && !awaits_write();
    record(&mut edit, host, FENCE, wanted.map(text));
    match (host.groups.contains(FENCED), wanted.is_some() && !alone) {
        (false, true) => edit.join.insert(FENCED.into()),
        (true, false) => edit.leave.insert(FENCED.into()),
        _ => false,
    };
    edit
}

/// Tells the hooks which GPUs are faulty and lowers the count to match, in one step. It does so under a fence of the
/// whole host too, which a job in a reservation gets past. Gives the GPUs that are then held back.
fn hold_back(
    edit: &mut Edit,
    host: &Host,
    devices: &[Device],
    named: &BTreeSet<PciAddress>,
    state: &State,
) -> BTreeSet<PciAddress> {
    let healthy = |faulty: &BTreeSet<_>| devices.iter().filter(|device| !faulty.contains(&device.pci)).count();
    let before = devices::read_addresses(host.value(FAULTY).unwrap_or_default());
    // A count that the administrator has changed is theirs, and stays. So does the list, while it is needed.
    let ours = |gpu: &&Complex| host.value(&gpu.name).and_then(number) == Some(healthy(&before) as f64);
    let Some(gpu) = state.complexes.find(GPU).filter(|gpu| gpu.is_counter()).filter(ours) else {
        record(edit, host, FAULTY, host.value(FAULTY).filter(|_| !named.is_empty()).map(Into::into));
        return BTreeSet::new();
    };
    let after: BTreeSet<_> = devices.iter().map(|device| device.pci).filter(|pci| named.contains(pci)).collect();
    if after != before {
        edit.set.insert(gpu.name.clone(), healthy(&after).to_string());
        edit.set.insert(FAULTY.into(), if after.is_empty() { "-".into() } else { devices::write_addresses(&after) });
    }
    if after.is_empty() {
        record(edit, host, FAULTY, None);
    }
    after
}

fn record(edit: &mut Edit, host: &Host, key: &str, wanted: Option<String>) {
    match wanted {
        wanted if wanted.as_deref() == host.value(key) => {}
        Some(value) => edit.set.extend([(key.to_owned(), value)]),
        None => edit.unset.extend([key.to_owned()]),
    }
}

/// The quota has not counted the jobs that ran before their host joined the group, yet subtracts them when they end.
/// As many new jobs would then get past it. This clause writes the rule again as it is, which makes the qmaster recount.
pub fn recount() -> Vec<String> {
    let rule = format!("{}/1", FENCED.trim_start_matches('@'));
    ["-mattr", "resource_quota", "limit", "slots=0", &rule].map(String::from).to_vec()
}
