//! A seeded mutation fuzzer for the parsers that we wrote. `make fuzz` runs it for longer.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use serde_json::Value;

use crate::{
    collector::config::Config,
    drift::{Node, Safety, Time, siblings},
    hardware::{CpuSet, Hostlist, NodeName, PciAddress, Report, sample},
    policy::{Headroom, Policy},
    protocol::{self, Credential},
    scheduler::{DesiredNode, Settings, gridengine, oar, slurm},
};

const NUMBERS: [&str; 10] =
    ["0", "1", "2", "7", "255", "65535", "2147483648", "4294967295", "18446744073709551615", "99999999999999999999"];
const SYNTAX: [&str; 20] =
    ["[", "]", "(", ")", ",", "-", ".", ":", "=", "\"", "'", "\\", "#", "/", "%", " ", "\n", "\r", "é", "\u{feff}"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Gives `parse` damaged copies of a good text; it says whether it took one. A case that is `cost` times slower than
/// usual is run that much less often. Fails on a panic, and if no copy gets through, which would test nothing deep.
pub fn each(good: &str, cost: u64, parse: impl Fn(&str) -> bool) {
    assert!(parse(good), "the good text is refused");
    let mut random = fastrand::Rng::with_seed(setting("HWMUSTER_FUZZ_SEED", 1));
    let mut taken = false;
    for _ in 0..setting("HWMUSTER_FUZZ_CASES", 1000) / cost {
        let text = (0..random.u8(1..5)).fold(good.to_owned(), |text, _| mutate(&text, &mut random));
        taken |= catch_unwind(AssertUnwindSafe(|| parse(&text))).unwrap_or_else(|_| panic!("on the input {text:?}"));
    }
    assert!(taken);
}

fn mutate(text: &str, random: &mut fastrand::Rng) -> String {
    let mut chars: Vec<_> = text.chars().collect();
    let start = random.usize(..=chars.len());
    let end = chars.len().min(start + random.usize(..12));
    match random.u8(..5) {
        0 => drop(chars.drain(start..end)),
        1 => drop(chars.splice(start..start, random.choice(SYNTAX).unwrap().chars())),
        2 => {
            let (copy, at) = (chars[start..end].to_vec(), random.usize(..=chars.len()));
            chars.splice(at..at, copy);
        }
        _ => {
            let start = (start..chars.len()).find(|&at| chars[at].is_ascii_digit()).unwrap_or(start);
            let end = (start..chars.len()).find(|&at| !chars[at].is_ascii_digit()).unwrap_or(chars.len());
            chars.splice(start..end, random.choice(NUMBERS).unwrap().chars());
        }
    }
    chars.into_iter().collect()
}

/// What parses must print as something that parses to the same value.
fn round_trips<T: std::str::FromStr + ToString + PartialEq>(text: &str) -> bool {
    let Ok(value) = text.parse::<T>() else { return false };
    assert!(value.to_string().parse::<T>().is_ok_and(|again| again == value));
    true
}

#[test]
fn fuzz_small_values() {
    each("0-3,16-19,22", 1, round_trips::<CpuSet>);
    each("0000:3b:00.0", 1, round_trips::<PciAddress>);
    each("gpu-01.example", 1, round_trips::<NodeName>);
    each("512MiB", 1, round_trips::<Headroom>);
    each("hwmuster1 [::1]:7443 s3cret AAEC,AwQF", 1, |text| text.parse::<Credential>().is_ok());
}

#[test]
fn fuzz_hostlists() {
    each("r[1-2]n[08-10,3].a, login1", 1, |text| {
        let Ok(list) = text.parse::<Hostlist>() else { return false };
        let names: Vec<_> = list.names().take(20).collect();
        let folded: Hostlist = Hostlist::fold(&names).parse().unwrap();
        assert!(names.iter().all(|name| list.contains(name) && folded.contains(name)));
        true
    });
}

#[test]
fn fuzz_the_configuration() {
    let text = "[collector]\nlisten = '0.0.0.0:7443'\nadvertise = 'head:7443'\nresync_interval = '60s'\n\
                [safety]\ngrace = '5m'\nflap_window = '24h'\nbrake_percent = 10\n\
                [[policy]]\nhosts = 'n[1-4]'\ncores_per_gpu = 2\nreserved_cores = 1\nmemory_headroom = '5%'\n\
                [slurm]\nversion = '24.11'\n[gridengine]\nslots_per_gpu = 2\nhook_command = '/bin/x'";
    each(text, 2, |text| {
        let Ok(config) = Config::parse(text, Path::new("collector.toml")) else { return false };
        let report = sample::report("n1", 2, &[1, 1]);
        describe(&report, Policy::of(&report.node, &config.policy), &config.schedulers);
        true
    });
}

/// A report that passes its check must be safe in all that the collector does with it.
#[test]
fn fuzz_reports() {
    let good = sample::report("n1", 2, &[1, 1]);
    let mut json = serde_json::to_value(&good).unwrap();
    json["gpus"][0]["nvlinks"] = serde_json::json!([{ "peer": "0000:11:00.0", "links": 4, "via_switch": false }]);
    json["gpus"][1]["mig"] = serde_json::json!([{ "profile": "1g.5gb", "uuid": "MIG-1", "gpu_instance": 1, "compute_instance": 0,
        "memory_mib": 4864, "devices": ["/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap3", "/dev/nvidia-caps/nvidia-cap4"] }]);
    json["gpus"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|gpu| gpu.retain(|_, v| !v.is_null()));
    let settings = Settings { slurm: toml::from_str("version = '24.11'").unwrap(), ..Settings::default() };
    each(&json.to_string(), 2, |text| {
        let Some(report) = serde_json::from_str::<Report>(text).ok().filter(|report| report.check().is_ok()) else {
            return false;
        };
        protocol::digest(&report).unwrap();
        siblings::differences(&good.hardware, &report.hardware);
        describe(&report, Policy::default(), &settings);
        for (first, second) in [(&good, &report), (&report, &good)] {
            let (mut node, _) = Node::first(first.clone(), None, Time(0), &Safety::default());
            node.hear(Some(second.clone()), None, (Time(0), Time(1)), &Safety::default());
            let adopted = Report { hardware: (*node.accepted).clone(), ..good.clone() };
            describe(&adopted, Policy::default(), &settings);
        }
        true
    });
}

/// A refusal is as good as a description here.
fn describe(report: &Report, policy: Policy, settings: &Settings) {
    let fleet = [DesiredNode::new(report.node.clone(), report.hardware.clone(), policy)];
    oar::print::commands(&settings.oar, &fleet).ok();
    slurm::describe(&settings.slurm, &fleet).ok();
    gridengine::describe(&settings.gridengine, &fleet).ok();
}
