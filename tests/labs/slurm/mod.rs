//! Tests on real Slurm 22.05 (bookworm) and 24.11 (trixie).

mod audit;
mod bind;
mod changes;
mod cluster;
mod controllers;
mod delivery;
mod devices;
mod differential;
mod events;
mod failures;
mod fences;
mod handing_over;
mod machines;
mod neighbours;
mod power;
mod reboots;
pub mod rig;
mod topology;

use std::{env, path::Path};

use libtest_mimic::Trial;

use crate::{Case, cases};

pub const RELEASES: [&str; 2] = ["bookworm", "trixie"];

pub fn trials() -> Vec<Trial> {
    let plain: &[Case] = cases![
        cluster::from_agents_to_jobs,
        cluster::many_nodes_in_one_activation,
        audit::hand_written_mistakes_and_their_cure,
        audit::hand_written_nodes_are_fenced_for_their_own_hardware_alone,
        audit::lines_that_slurm_takes_hold_up_no_write,
        bind::mpi_by_itself,
        changes::a_change_waits_for_jobs_and_keeps_a_drain,
        changes::without_commands_restarts_are_asked_for,
        devices::linked_gpus_go_together,
        devices::a_sliced_gpu_is_never_offered_whole,
        fences::only_our_own_drains_are_lifted,
        fences::faults_with_their_own_reasons_share_a_command,
        fences::any_verdict_of_slurms_leaves_our_drain_ours,
        fences::burn_in_and_retirement,
        handing_over::typed_jobs_still_run,
        failures::a_rejected_change_leaves_a_working_cluster,
        failures::a_killed_write_is_finished,
        failures::a_new_nodes_slurmd_is_started_after_a_kill,
        failures::nothing_is_loaded_that_would_undo_a_persons_work,
        delivery::configless_nodes,
        delivery::by_command,
        delivery::rendered_only,
        delivery::reverted_files,
        topology::jobs_follow_the_cables,
    ];
    let confined: &[Case] = cases![
        bind::ranks_get_what_the_job_has,
        bind::without_cgroups_ranks_stay_in_the_job,
        devices::renumbering_gaps_and_mig,
        differential::the_audit_foretells_what_slurm_does,
        reboots::a_faulty_node_returns_closed,
        reboots::a_fence_outlasts_what_erases_a_drain,
        power::the_job_that_a_node_boots_for_lives,
        power::cloud_and_dynamic_nodes_are_known_by_their_hosts,
        controllers::a_hung_controller_holds_up_nothing,
        controllers::a_typo_in_slurm_conf_holds_up_no_fence,
        controllers::clocks_that_differ_and_a_long_reservation_hold_up_no_change,
        neighbours::a_node_in_no_switch_is_named,
        neighbours::a_health_checks_drain_never_passes_for_ours,
        neighbours::fence_mode_leaves_slurms_folder_alone,
    ];
    let only_if = |ready: bool, cases| {
        crate::trials("slurm", &RELEASES, cases).into_iter().map(move |trial| {
            let ignored = trial.has_ignored_flag() || !ready;
            trial.with_ignored_flag(ignored)
        })
    };
    let has_cgroup_v1 = Path::new("/sys/fs/cgroup/devices/devices.list").exists();
    let newest: &[_] = if env::var_os("HWMUSTER_ON_DEMAND_LABS").is_some() { &["forky"] } else { &[] };
    only_if(true, plain)
        .chain(crate::trials("slurm", &["bookworm"], cases![events::an_xid_keeps_jobs_off_until_its_release]))
        .chain(crate::trials(
            "slurm",
            &["trixie"],
            cases![
                devices::autodetect_agrees_with_our_node_line,
                devices::amd_jobs_are_told_rocms_index,
                topology::nvlink_domains_become_blocks
            ],
        ))
        .chain(crate::trials("slurm", newest, cases![topology::topology_yaml_is_printed_and_audited]))
        .chain(only_if(has_cgroup_v1, confined))
        .chain(only_if(env::var_os("HWMUSTER_MACHINES").is_some(), cases![machines::every_real_machine]))
        .collect()
}
