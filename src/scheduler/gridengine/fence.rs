//! Fences: membership of a host group that a quota gives no slot, or single GPUs that the hooks hold back.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{
    Settings,
    complex::{Complex, DEVICES, FAULTY, FENCE, HOLDERS, number},
    devices::{self, Device},
    edit::Edit,
    host::Target,
    jobs::Job,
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
    let records = [FENCE, FAULTY, HOLDERS].map(|name| Object::Complex(Complex::standard(name, state.flavour)));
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

pub fn is_unlabelled(host: &Host) -> bool {
    host.value(FENCE).is_none() && kind(host).is_some()
}

pub fn is_for_bad_link(host: &Host) -> bool {
    host.value(FENCE).is_some_and(|text| Fence::is_for_bad_link(&text.replace('_', " ")))
}

pub fn is_closed(host: &Host, state: &State) -> bool {
    host.groups.contains(FENCED) && state.has(&Object::Quota(Quota::Fence)) || is_disabled(host) || host.is_out()
}

pub fn is_disabled(host: &Host) -> bool {
    host.activity.instances.iter().all(|instance| instance.disabled)
}

/// Whether a fence may lower the count of GPUs. Grid Engine refuses that where a reservation needs them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Count {
    Lowered,
    Kept,
}

/// What turns the host's present fence into the wanted one.
pub fn edit(
    node: &DesiredNode,
    name: &str,
    wanted: Option<&Fence>,
    count: Count,
    settings: &Settings,
    state: &State,
) -> Edit {
    let (mut edit, host) = (Edit::of(name), &state.hosts[name]);
    let named: BTreeSet<_> = wanted.into_iter().flat_map(|fence| fence.gpus.iter().copied()).collect();
    let is_held_back = hold_back(&mut edit, host, &named, count, &state.gpu(settings));
    // A write that needs an idle host may be under way, and would replace the count and the list that we rely on.
    let awaits_write = || {
        let target = Target::of(node, settings, state, host, None);
        node.intent != Intent::Keep && target.needs_idle(&target.edit(name))
    };
    let alone = !named.is_empty()
        && is_held_back
        && listed_devices(host).iter().all(Device::has_uuid)
        && hooks_cover(host, settings, state)
        && !awaits_write();
    // `qconf -de` refuses a host that is in a group.
    let is_out = host.is_out() || host.activity.instances.is_empty();
    let is_out = is_out && wanted.is_some_and(|fence| fence.kind == FenceKind::Retired);
    record(&mut edit, host, FENCE, wanted.map(text));
    match (host.groups.contains(FENCED), wanted.is_some() && !alone && !is_out) {
        (false, true) => edit.join.insert(FENCED.into()),
        (true, false) => edit.leave.insert(FENCED.into()),
        _ => false,
    };
    edit
}

pub fn listed_devices(host: &Host) -> Vec<Device> {
    host.value(DEVICES).and_then(|list| devices::read_list(list).ok()).unwrap_or_default()
}

/// The host's count of GPUs if it is ours. That leaves out the faulty ones, unless a reservation has stood in the way;
/// then the whole host is fenced. Any other count is the administrator's.
pub fn our_count(host: &Host, gpu: &Complex) -> Option<usize> {
    let (devices, faulty) = (listed_devices(host), devices::read_addresses(host.value(FAULTY).unwrap_or_default()));
    let healthy = devices.iter().filter(|device| !faulty.contains(&device.pci)).count();
    let highest = if host.groups.contains(FENCED) { devices.len() } else { healthy };
    let count = host.value(&gpu.name).and_then(number).filter(|_| gpu.is_counter())?;
    (healthy..=highest).find(|&ours| ours as f64 == count)
}

/// Tells the hooks which GPUs are faulty and lowers the count to match, in one step. It does so under a fence of the
/// whole host too, which a job in a reservation gets past. Says whether both then hold for just the `named` ones.
pub fn hold_back(edit: &mut Edit, host: &Host, named: &BTreeSet<PciAddress>, count: Count, gpu: &Complex) -> bool {
    let Some(present) = our_count(host, gpu) else {
        // The count stays. So does the list, while it is needed.
        for key in [FAULTY, HOLDERS].into_iter().filter(|_| named.is_empty()) {
            record(edit, host, key, None);
        }
        return false;
    };
    let (devices, before) = (listed_devices(host), devices::read_addresses(host.value(FAULTY).unwrap_or_default()));
    let after: BTreeSet<_> = devices.iter().map(|device| device.pci).filter(|pci| named.contains(pci)).collect();
    let healthy = devices.iter().filter(|device| !after.contains(&device.pci)).count();
    let was_refused = after == before && !host.activity.reservations.is_empty();
    let next = if count == Count::Kept || was_refused { healthy.max(present) } else { healthy };
    if next != present {
        edit.set.insert(gpu.name.clone(), next.to_string());
    }
    if after != before {
        edit.set.insert(FAULTY.into(), if after.is_empty() { "-".into() } else { devices::write_addresses(&after) });
    }
    if after.is_empty() {
        [FAULTY, HOLDERS].into_iter().for_each(|key| record(edit, host, key, None));
    } else if !after.is_subset(&before) {
        let has_gpu = |job: &&Job| job.requests.get(&gpu.name).and_then(|amount| number(amount)) > Some(0.0);
        let holders = host.activity.jobs().filter(has_gpu).map(|job| job.number).sorted().dedup().join("+");
        record(edit, host, HOLDERS, Some(holders).filter(|holders| !holders.is_empty()));
    }
    after == *named && next == healthy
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
