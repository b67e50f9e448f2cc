//! Follows an AMD GPU's compute partitions and ROCm's numbers for them.

use itertools::Itertools;

use super::{Event, EventKind, judge::layout};
use crate::hardware::{DevicePath, Gpu, Partition};

/// Gives `next` what `new` tells, where that is another layout or numbering than `old` has.
pub fn follow(old: &Gpu, new: &Gpu, next: &mut Gpu) -> Option<Event> {
    // An older agent, or one that cannot read KFD, says nothing against what is known while the minor stays.
    if new.rocm_index.is_none() && new.minor.is_none_or(|minor| Some(minor) == old.minor) {
        return None;
    }
    let agree = |same: fn(&Partition, &Partition) -> bool| {
        old.partitions.len() == new.partitions.len()
            && old.partitions.iter().zip(&new.partitions).all(|(a, b)| same(a, b))
    };
    let pci = new.pci;
    let event = if !agree(|a, b| (a.number, &a.profile) == (b.number, &b.profile)) {
        EventKind::Repartitioned.with(format!("GPU {pci} is now {}", layout(new)))
    } else if old.rocm_index != new.rocm_index || !agree(|a, b| (a.rocm_index, &a.device) == (b.rocm_index, &b.device))
    {
        let index = new.rocm_index.map_or("not known".into(), |index| index.to_string());
        EventKind::Renumbered.with(format!("ROCm's index of GPU {pci} is now {index}"))
    } else {
        return None;
    };
    (next.rocm_index, next.partitions) = (new.rocm_index, new.partitions.clone());
    Some(event)
}

/// Whether a job that is given a partition of `old` would get another. What is seen for the first time was so before.
pub fn have_moved(old: &Gpu, next: &Gpu) -> bool {
    let files = |gpu: &Gpu| -> Vec<DevicePath> { gpu.partitions.iter().map(|it| it.device.clone()).collect_vec() };
    old.rocm_index.is_some() && files(old) != files(next)
}
