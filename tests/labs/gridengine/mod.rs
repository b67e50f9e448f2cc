//! Tests on a real Son of Grid Engine.

mod hooks;
mod leaves;
mod placement;
pub mod rig;
mod writing;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let cases = crate::cases![
        placement::gpus_are_counted_and_selected,
        placement::gpu_jobs_start_in_a_flood_of_cpu_jobs,
        placement::wide_jobs_get_whole_nodes,
        leaves::jobs_stay_on_one_leaf,
        hooks::jobs_get_their_own_gpus_and_cores,
        hooks::a_faulty_gpu_is_held_back_and_mig_is_offered,
        hooks::amd_gpus_and_partitions_are_named_as_rocm_counts_them,
        hooks::a_sites_own_prolog_stays_and_the_starter_keeps_jobs_as_they_were,
        writing::what_is_the_administrators_survives,
        writing::bad_names_and_a_frozen_qmaster_block_nothing_else,
        writing::many_hosts_take_few_calls_and_one_that_is_refused_holds_up_none,
        writing::an_empty_cell_is_filled_and_only_by_a_manager,
        writing::fences_and_retirement,
        writing::the_printed_commands_can_be_run_twice,
    ];
    crate::trials("gridengine", &["bookworm"], cases)
}
