//! What is decided once for all schedulers, tested on each of them.

pub mod cluster;
mod faults;
mod hardware;
mod health;
mod hostile;
mod repairs;
pub mod rigs;
mod storm;

use crate::{gridengine::rig::Cell, oar::rig::Oar};

/// Lists each test for the rig that `$start` makes from a release.
macro_rules! all_on {
    ($start:expr) => {
        crate::on!(
            "all",
            $start,
            faults::faults_are_fenced_and_repairs_unfenced,
            faults::fences_are_ours_alone_braked_and_outlive_the_store,
            hardware::changes_wait_for_the_job_and_new_hardware_for_accept,
            hardware::names_holds_burn_in_and_retirement,
            health::a_switch_that_fails_leaves_room_for_a_sick_gpu,
            health::a_lost_store_opens_no_node_whose_port_is_down,
            hostile::hostile_text_changes_only_its_own_node,
            repairs::the_alert_names_the_job_and_the_check_passes_before_the_next,
            repairs::the_brake_and_approvals_are_told_and_only_a_retired_node_is_forgotten,
            storm::the_scheduler_converges_after_any_failure
        )
    };
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mut trials = crate::trials("oar", &["bookworm"], all_on!(Oar::start));
    trials.extend(crate::trials("slurm", &["bookworm", "trixie"], all_on!(rigs::SlurmLab::start)));
    trials.extend(crate::trials(
        "gridengine",
        &["bookworm"],
        all_on!(|release| Cell::real(release, &rigs::NODES.join(" "))),
    ));
    trials
}
