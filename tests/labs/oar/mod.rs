//! Tests on a real OAR.

mod define;
mod reach;
pub mod rig;
mod switches;
mod take_over;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let on_both = crate::cases![
        define::eight_jobs_get_eight_gpus_with_local_cores,
        define::printed_commands_take_free_ids_and_skip_a_known_host,
        take_over::the_stock_generators_affinities_are_repaired,
        define::a_changed_policy_waits_for_apply_and_for_the_job,
    ];
    let on_one = crate::cases![
        take_over::a_site_with_gpu_yes_keeps_its_scheme,
        switches::jobs_stay_on_one_leaf,
        define::uneven_gpus_threads_and_a_second_push,
        define::a_faulty_gpu_is_fenced_alone_and_mig_instances_replace_their_parent,
        define::amd_partitions_replace_their_gpu,
        define::a_real_job_is_confined_to_its_cpuset,
        define::a_large_write_can_be_suspended_between_its_batches,
        define::audit_mode_and_plan_write_nothing,
        define::reports_are_kept_while_the_database_is_down_and_one_bad_node_stops_no_other,
    ];
    let mut trials = crate::trials("oar", &["bookworm", "trixie"], on_both);
    trials.extend(crate::trials("oar", &["bookworm"], on_one));
    trials.extend(crate::trials(
        "oar",
        &["trixie"],
        crate::cases![take_over::device_paths_are_proposed_where_the_job_manager_isolates_by_them],
    ));
    trials.extend(reach::trials());
    trials
}
