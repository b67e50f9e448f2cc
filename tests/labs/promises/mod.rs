//! The promises where two things happen at once. A test runs on every scheduler only where the scheduler matters.

mod fences;
mod identity;
mod page;
mod plans;
mod slow;
mod store;

use libtest_mimic::Trial;

use crate::{
    changes::rigs::{NODES, SlurmLab},
    gridengine::rig::Cell,
    oar::rig::Oar,
    on,
};

/// The tests that every scheduler gets, and those that follow.
macro_rules! common_and {
    ($start:expr, $($more:tt)*) => {
        on!("promises", $start,
            fences::nodes_that_people_drained_do_not_fill_the_brake,
            page::it_has_every_line_of_the_plan_in_every_mode,
            store::a_restored_backup_brings_no_gpu_back,
            store::a_restored_backup_opens_no_faulty_node,
            store::a_retirement_outlives_the_store,
            $($more)*
        )
    };
}

pub fn trials() -> Vec<Trial> {
    let on = |kind, cases| crate::trials(kind, &["bookworm"], cases);
    let trials = [
        on("oar", common_and!(Oar::start, plans::a_planned_gpudevice_is_written)),
        on(
            "gridengine",
            common_and!(
                |release| Cell::real(release, &NODES[..3].join(" ")),
                identity::another_model_in_a_slot_is_a_fault_until_accept,
                identity::a_clone_at_the_boot_gate_is_not_adopted,
            ),
        ),
        on(
            "slurm",
            common_and!(
                SlurmLab::start,
                identity::a_late_report_of_the_previous_boot_changes_nothing,
                page::both_name_a_job_that_a_change_would_strand,
                page::both_say_that_slurmctld_is_down_and_that_no_fence_is_set,
                slow::a_fault_during_the_nodes_own_change_stays_fenced,
                slow::a_suspended_command_holds_up_no_fence,
                slow::a_write_cut_off_by_a_kill_is_logged_after_the_restart,
                store::a_damaged_value_stops_no_fence,
            ),
        ),
        on(
            "slurm",
            on!(
                "promises",
                |release| crate::slurm::rig::lab(release, &[]),
                fences::a_rollout_that_nobody_finishes_closes_only_rolling_nodes,
                page::both_list_our_files_before_apply_makes_them,
                slow::a_rollout_holds_up_no_fence,
            ),
        ),
    ];
    trials.into_iter().flatten().collect()
}
