//! OAR on MariaDB, and what replaces OAR's own tools.

mod generator;
mod mariadb;
mod oar3;
mod scan;

use super::rig::Oar;
use crate::{cases, common::host::Host};

const EIGHT: &str = "24-cores-8-gpus.xml";

fn on_mariadb(release: &str) -> Oar {
    Oar { host: Host::lab("oar-mariadb", release, &[]) }
}

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let (both, one) = (&["bookworm", "trixie"], &["bookworm"]);
    let on_mariadb = cases![
        mariadb::a_node_is_defined_fenced_and_changed,
        mariadb::a_bad_host_and_a_killed_collector_leave_nothing_half_written,
        mariadb::a_large_write_can_be_suspended_between_its_batches,
        mariadb::audit_mode_reads_what_cannot_be_written,
        mariadb::jobs_stay_on_one_leaf,
        scan::hosts_behind_a_real_sshd_get_jobs,
    ];
    let on_postgresql = cases![
        generator::auto_offset_and_repair_work_on_a_real_database,
        oar3::its_schema_is_recognised_and_gets_no_perl_rule,
    ];
    let trials = [
        crate::trials("oar", both, cases![generator::matches_the_stock_tool_over_random_options]),
        crate::trials("oar", one, on_postgresql),
        crate::trials("oar-mariadb", one, on_mariadb),
    ];
    trials.into_iter().flatten().collect()
}
