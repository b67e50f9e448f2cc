//! Tests of the packages and the units, under a real systemd.

mod life;
mod packages;
mod rig;
mod schedulers;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let cases = crate::cases![
        life::the_readme_then_upgrade_kill_and_remove,
        life::the_rpm_upgrades_and_is_removed_alike,
        life::the_agent_sees_what_root_sees_and_a_late_driver,
        life::the_agent_gets_the_kernels_log_where_there_is_one,
        life::root_acts_as_the_service_and_a_backup_restores_it,
        life::the_gate_holds_a_node_daemon_back,
        life::the_service_serves_the_page_and_logs_json_with_priorities,
        life::the_service_notifies_from_its_sandbox,
        schedulers::the_unit_writes_to_oar,
        schedulers::the_unit_writes_to_slurm,
        schedulers::the_unit_writes_to_a_slurm_that_runs_as_root,
        schedulers::the_unit_writes_to_grid_engine,
    ];
    let mut trials = crate::trials("systemd", &["bookworm"], cases);
    trials.extend(packages::trials());
    trials
}
