//! Matches a host's rows to its real cores. Pure.

use itertools::Itertools;

use super::{
    settings::RowForm,
    state::{Row, marker},
};
use crate::{
    hardware::{CoreIndex, CpuSet},
    scheduler::DesiredNode,
};

/// A row that the host should have, and the one that it has for it.
#[derive(Debug)]
pub struct Slot<'a> {
    pub core: CoreIndex,
    pub cpus: CpuSet,
    pub row: Option<&'a Row>,
}

pub struct Matching<'a> {
    pub per_thread: bool,
    pub slots: Vec<Slot<'a>>,
    /// Live rows that stand for nothing.
    pub surplus: Vec<&'a Row>,
}

/// Whether a row with these CPUs may stand for a slot that reaches those. The rules are tried in this order.
const FITS: [fn(&Row, &CpuSet, &CpuSet) -> bool; 5] = [
    |row, cpus, reach| row.is_live() && !cpus.is_empty() && cpus.is_subset(reach),
    |row, cpus, reach| row.is_live() && cpus.intersects(reach),
    |_, cpus, reach| !cpus.is_empty() && cpus.is_subset(reach),
    |row, _, _| row.is_live(),
    |row, cpus, reach| row.is_out() && cpus.intersects(reach),
];

pub fn of<'a>(node: &DesiredNode, rows: &[&'a Row], for_new: RowForm) -> Matching<'a> {
    // A live row is preferred to one that we took out, and that to one that somebody else did.
    let by_claim = rows.iter().sorted_by_key(|row| (!row.is_live(), !row.is_out(), row.id));
    let mut rest = by_claim.map(|&row| (row, row.cpus())).collect_vec();
    let form = form_of(node, &rest).unwrap_or(for_new);
    let hardware = &node.hardware;
    let mut slots = Vec::new();
    for core in hardware.core_indexes().filter(|core| !node.shares.reserved.contains(core)) {
        let threads = hardware.core(core).cpus.iter().map(|cpu| CpuSet::from_iter([cpu]));
        let sets = match form {
            RowForm::Core => vec![hardware.core(core).cpus.clone()],
            RowForm::FirstThread => threads.take(1).collect(),
            RowForm::Thread => threads.collect(),
        };
        slots.extend(sets.into_iter().map(|cpus| Slot { core, cpus, row: None }));
    }

    let reach =
        |slot: &Slot| if form == RowForm::Thread { slot.cpus.clone() } else { hardware.core(slot.core).cpus.clone() };
    let reaches = slots.iter().map(reach).collect_vec();
    for fits in FITS {
        for (slot, reach) in slots.iter_mut().zip(&reaches).filter(|(slot, _)| slot.row.is_none()) {
            let Some(index) = rest.iter().position(|(row, cpus)| fits(row, cpus, reach)) else { continue };
            let (row, cpus) = rest.remove(index);
            // Which threads of a core its row lists is the site's choice.
            if (form == RowForm::FirstThread || !row.is_marked(marker::DEFINED))
                && !cpus.is_empty()
                && cpus.is_subset(reach)
            {
                slot.cpus = cpus;
            }
            slot.row = Some(row);
        }
    }
    let surplus = rest.into_iter().map(|(row, _)| row).filter(|row| row.is_live()).collect();
    Matching { per_thread: form == RowForm::Thread, slots, surplus }
}

/// The form that most of the host's cores with several threads have, where that can be told.
fn form_of(node: &DesiredNode, rows: &[(&Row, CpuSet)]) -> Option<RowForm> {
    let in_use =
        rows.iter().filter(|(row, _)| row.is_live() || rows.iter().all(|(row, _)| !row.is_live())).collect_vec();
    let cores = node.hardware.cores.iter().filter(|core| core.cpus.len() > 1);
    let forms = cores.filter_map(|core| {
        let sets =
            in_use.iter().map(|(_, cpus)| cpus).filter(|cpus| cpus.intersects(&core.cpus)).unique().collect_vec();
        match sets[..] {
            [] => None,
            _ if sets.iter().any(|cpus| cpus.len() > 1) => Some(RowForm::Core),
            // Our own rows with one thread are from before SMT was turned on, unless the settings ask for them.
            [_] if in_use.iter().any(|(row, _)| row.is_marked(marker::DEFINED)) => None,
            [_] => Some(RowForm::FirstThread),
            _ => Some(RowForm::Thread),
        }
    });
    let forms = forms.collect_vec();
    let form = [RowForm::Core, RowForm::FirstThread, RowForm::Thread]
        .into_iter()
        .find(|form| forms.iter().filter(|f| *f == form).count() * 2 > forms.len());
    // Rows numbered 0, 1, 2... on a machine whose siblings are neighbours look like threads of half its cores.
    let too_few = in_use.len() <= node.hardware.cores.len() && node.shares.reserved.is_empty();
    if form == Some(RowForm::Thread) && too_few { Some(RowForm::FirstThread) } else { form }
}
