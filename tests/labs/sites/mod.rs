//! Clusters with settings, habits and users of their own.

mod closing;
mod idle;
mod leaving;
mod queued;
mod renaming;
mod schemes;
mod values;

use libtest_mimic::Trial;

use crate::{changes::rigs::SlurmLab, common::host::Host, gridengine::rig::Cell, oar::rig::Oar, on};

/// The tests that every scheduler gets, and those that follow.
macro_rules! common_and {
    ($start:expr, $($more:tt)*) => {
        on!("sites", $start,
            leaving::faulty_nodes_stay_closed_and_the_others_run_jobs,
            queued::a_job_that_a_change_would_strand_is_named,
            renaming::a_drain_and_a_fault_follow_the_machine_there_and_back,
            $($more)*
        )
    };
}

pub fn trials() -> Vec<Trial> {
    let on = |kind, cases| crate::trials(kind, &["bookworm"], cases);
    let trials = [
        on(
            "oar",
            common_and!(
                Oar::start,
                closing::a_dead_host_that_boots_with_a_fault_is_fenced,
                closing::an_open_transaction_holds_up_no_fence,
                closing::a_locked_log_and_a_locked_host_hold_up_no_fence,
                renaming::a_hand_made_layout_follows_the_machine,
                renaming::properties_follow_the_machine,
                schemes::a_new_rack_continues_the_scheme_of_its_like,
                values::a_property_that_a_policy_replaced_comes_back,
                values::rows_come_back_in_their_hosts_state,
            ),
        ),
        on(
            "oar-mariadb",
            on!(
                "sites",
                |release| Oar { host: Host::lab("oar-mariadb", release, &[]) },
                closing::an_open_transaction_holds_up_no_fence_between_rounds,
                leaving::faulty_nodes_stay_closed_and_the_others_run_jobs,
            ),
        ),
        on(
            "gridengine",
            common_and!(
                |release| Cell::real(release, "n1 n2 n3 n4"),
                closing::reserved_gpus_stop_no_fence,
                idle::a_driver_that_is_absent_at_boot_is_named,
                idle::a_hung_job_and_a_queues_limit_are_named,
                leaving::a_retired_host_can_be_deleted,
                renaming::values_groups_and_overrides_follow_the_machine,
                schemes::the_sites_complexes_and_wording_stay,
                values::a_limit_that_a_policy_replaced_comes_back,
            ),
        ),
        crate::trials(
            "slurm",
            &["bookworm", "trixie"],
            common_and!(SlurmLab::start, closing::a_down_node_that_returns_by_itself_is_fenced),
        ),
        on(
            "slurm",
            on!(
                "sites",
                |release| crate::slurm::rig::lab(release, &[]),
                schemes::the_gpu_type_is_continued_and_what_a_node_lacks_is_named
            ),
        ),
    ];
    trials.into_iter().flatten().collect()
}
