//! Fence mode on clusters that were described by hand, and the advice of every mode.

mod advice;
pub mod by_hand;
mod fencing;

use crate::{changes::rigs::SlurmLab, gridengine::rig::Cell, oar::rig::Oar, on};

macro_rules! all_on {
    ($start:expr) => {
        on!(
            "modes",
            $start,
            fencing::what_is_faulty_or_has_become_false_is_closed_and_nothing_is_defined,
            fencing::the_brake_a_burn_in_retirement_and_leaving
        )
    };
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let advice: &[crate::Case] =
        on!("modes", |release| Cell::simulated(release, "n1 n2 n3 n4 n5"), advice::it_works_as_printed);
    let trials = [
        crate::trials("oar", &["bookworm"], all_on!(Oar::start)),
        crate::trials("slurm", &["bookworm", "trixie"], all_on!(SlurmLab::start)),
        crate::trials("gridengine", &["bookworm"], all_on!(|release| Cell::simulated(release, "n1 n2 n3"))),
        crate::trials("gridengine", &["bookworm"], advice),
    ];
    trials.into_iter().flatten().collect()
}
