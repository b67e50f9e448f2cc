//! The fleet page, the metrics, the health route and the logs, with a real browser and a real Prometheus.

mod access;
mod browser;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod metrics;
mod pages;
mod showcase;

use libtest_mimic::{Arguments, Trial};

use common::host::Host;

const FOUR: &str = "32-threads-4-gpus.xml";

/// Trials of these functions, which are reported as ignored if one of the programs is missing.
macro_rules! needing {
    ($programs:literal: $($module:ident::$test:ident),+ $(,)?) => {{
        let missing = Host::local().run(concat!("type ", $programs)).code != Some(0);
        vec![$(
            Trial::test(concat!(stringify!($module), "::", stringify!($test)), || {
                $module::$test();
                Ok(())
            })
            .with_ignored_flag(missing)
        ),+]
    }};
}

fn main() {
    let trials = [
        needing!("curl":
            access::a_read_token_only_reads_and_a_nodes_token_only_reports,
            access::read_tokens_are_listed_and_revoked_at_once_and_never_logged,
            access::tokens_of_format_1_work_before_and_after_a_command_converts_the_file,
            access::a_browser_gets_a_page_with_a_way_on_and_a_script_gets_json,
            faults::a_fault_has_its_start_its_next_step_and_its_recovery_beside_it,
            faults::a_doubt_is_not_ok,
            faults::only_gpus_that_are_known_to_work_count_as_healthy,
            faults::a_policys_warning_is_listed,
            faults::memory_has_one_figure,
            faults::a_series_names_each_node_and_finding_that_needs_attention,
            metrics::counts_follow_the_fleet_and_no_series_comes_late,
            metrics::health_fails_while_reports_cannot_be_stored,
            metrics::both_daemons_log_json_on_request,
            pages::the_probe_draws_one_machine_as_svg,
        ),
        needing!("prometheus promtool":
            metrics::promtool_accepts_the_metrics_and_the_rules,
            metrics::prometheus_scrapes_with_the_documented_job,
        ),
        needing!("chromium openssl":
            pages::a_person_signs_in_and_finds_what_is_wrong,
            pages::a_row_leads_to_its_nodes_whatever_has_changed,
            pages::a_node_leads_to_its_gpus_and_outages,
            pages::a_phone_in_the_dark_shows_all,
            pages::hostile_text_stays_text,
            pages::a_node_with_384_threads_is_legible,
            showcase::screenshot,
        ),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials.into_iter().flatten().collect()).exit();
}
