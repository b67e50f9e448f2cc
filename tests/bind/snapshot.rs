//! Ranks do not each measure the node.

use serde_json::{Value, json};

use super::*;
use crate::common::site::Site;

const REPORT: &str = "run/report.json";

#[test]
fn without_an_agent_one_rank_probes_for_all() {
    let host = Host::local();
    let (nvml, options) = two_gpus(&host);
    let run = launch(&host, 24, &format!("{options} -- printenv CUDA_VISIBLE_DEVICES")).exits(0);
    assert_eq!((shown(&run.stdout), nvml.starts()), ([["A"; 12], ["B"; 12]].concat().join("; "), 1));
}

#[test]
fn a_folder_that_others_can_write_is_not_trusted() {
    let host = Host::local();
    let (nvml, options) = two_gpus(&host);
    host.ok("mkdir -m 777 hwmuster-$(id -u)-$(uname -n)");
    let run = launch(&host, 2, &format!("{options} -- {SHOW}")).exits(0).says("others can write to");
    assert_eq!((shown(&run.stdout), nvml.starts()), ("0 0 A; 1 1 B".into(), 2));
}

#[test]
fn the_agents_report_serves_until_it_is_stale() {
    let host = Host::local();
    let (nvml, options) = two_gpus(&host);
    // No collector runs, and the report is left all the same.
    let _site = Site::init(&host, "");
    run(&host, &format!("mkdir run; umask 077; hwmuster agent --once --credential credential {options}")).exits(1);
    assert_eq!(host.ok(&format!("stat -c %a {REPORT}")), "644\n");
    let uses_report = || shown(&launch(&host, 2, &format!("--memory none {SHOW}")).exits(0).stdout) == "0 0 A; 1 1 B";
    assert!(uses_report());
    assert_eq!((nvml.starts(), host.ok("find . -name 'hwmuster-*'")), (1, String::new()));

    let fresh: Value = serde_json::from_str(&host.read(REPORT)).unwrap();
    let made = fresh["made"]["secs_since_epoch"].as_u64().unwrap();
    for (key, value) in [
        ("/stamp/boot_id", json!("an earlier boot")),
        ("/stamp/online_cpus", json!("0-255")),
        ("/stamp/nvidia_gpus", json!(["0000:ff:00.0"])),
        ("/stamp/mig_instances", json!(["gpu0/mig/gi1/ci0"])),
        ("/made/secs_since_epoch", json!(made - 15 * 60)),
        ("/made/secs_since_epoch", json!(made + 3600)),
        ("/format", json!(2)),
        ("/survey/Ok/report/cores", json!([])),
        ("", json!("damaged")),
    ] {
        let mut stale = fresh.clone();
        *stale.pointer_mut(key).unwrap() = value;
        host.write(REPORT, stale.to_string());
        assert!(!uses_report(), "{key}");
    }
}
