//! The targets for the types that the whole crate uses. The others are beside their parsers.

use std::path::Path;

use serde_json::Value;

use super::{round_trips, target};
use crate::{
    advice,
    collector::config::Config,
    drift::{Node, Safety, Time, siblings},
    hardware::{CpuSet, DevicePath, Hostlist, NodeName, PciAddress, Report, Text, sample},
    policy::{Headroom, Policy, PropertyName},
    protocol::{self, Address, Credential},
    scheduler::{DesiredNode, Settings, gridengine, oar, slurm},
};

target!(fuzz_cpu_lists, "0-3,16-19,22", round_trips::<CpuSet>);
target!(fuzz_cpu_masks, "0x00F0a1", |text| CpuSet::from_mask(text)
    .is_some_and(|it| round_trips::<CpuSet>(&it.to_string())));
target!(fuzz_pci_addresses, "0000:3b:00.0", round_trips::<PciAddress>);
target!(fuzz_device_paths, "/dev/nvidia-caps/nvidia-cap3", round_trips::<DevicePath>);
target!(fuzz_node_names, "gpu-01.example", round_trips::<NodeName>);
target!(fuzz_headroom, "512MiB", round_trips::<Headroom>);
target!(fuzz_property_names, "gpu_model", round_trips::<PropertyName>);
target!(fuzz_addresses, "https://[::1]:7443/", round_trips::<Address>);
target!(fuzz_slurm_versions, "24.11.5-1", round_trips::<slurm::Version>);

target!(fuzz_credentials, "# n1\nhwmuster1 [::1]:7443 s3cret AAEC,AwQF", |text| {
    let Ok(line) = text.parse().as_ref().map(Credential::line).map_err(drop) else { return false };
    assert_eq!(line.parse::<Credential>().unwrap().line(), line);
    true
});

target!(fuzz_free_text, "A100 [40GB]\u{2028}: run `hwmuster apply HOSTLIST`", |text| {
    let line = Text::from(text.to_owned());
    assert!(line == Text::from(text) && !line.as_str().contains(char::is_control));
    assert_eq!(Text::from(line.word()).word(), line.word());
    advice::add_config(&advice::for_hosts(text, "n[1-2]"), "/a b").contains("--config")
});

target!(fuzz_hostlists, "r[1-2]n[08-10,3].a, login1", |text| {
    let Ok(list) = text.parse::<Hostlist>() else { return false };
    let names: Vec<_> = list.names().take(20).collect();
    let folded: Hostlist = Hostlist::fold(&names).parse().unwrap();
    assert!(names.iter().all(|name| list.contains(name) && folded.contains(name)));
    true
});

const CONFIGURATION: &str = "[collector]\nlisten = '0.0.0.0:7443'\nadvertise = 'head:7443'\nresync_interval = '60s'\n\
    [safety]\ngrace = '5m'\nflap_window = '24h'\nbrake_percent = 10\n\
    [[policy]]\nhosts = 'n[1-4]'\ncores_per_gpu = 2\nreserved_cores = 1\nmemory_headroom = '5%'\n\
    [slurm]\nversion = '24.11'\ngpu_types = { nvidia_a100 = 'a' }\n\
    [gridengine]\nslots_per_gpu = 2\nhook_command = '/bin/x'";

target!(fuzz_configuration, CONFIGURATION, |text| {
    let Ok(config) = Config::parse(text, Path::new("collector.toml")) else { return false };
    let report = sample::report("n1", 2, &[1, 1]);
    describe(&report, Policy::of(&report.node, &config.policy), &config.schedulers);
    true
});

// A report that passes its check must be safe in all that the collector does with it.
target!(fuzz_reports, rich_report(), {
    let (good, slurm) = (good(), toml::from_str("version = '24.11'").unwrap());
    let settings = Settings { slurm, ..Settings::default() };
    move |text| {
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
    }
});

fn good() -> Report {
    sample::report("n1", 2, &[1, 1])
}

fn rich_report() -> Value {
    let mut json = serde_json::to_value(good()).unwrap();
    json["gpus"][0]["nvlinks"] = serde_json::json!([{ "peer": "0000:11:00.0", "links": 4, "via_switch": false }]);
    json["gpus"][1]["mig"] = serde_json::json!([{ "profile": "1g.5gb", "uuid": "MIG-1", "gpu_instance": 1, "compute_instance": 0,
        "memory_mib": 4864, "devices": ["/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap3", "/dev/nvidia-caps/nvidia-cap4"] }]);
    json["gpus"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|gpu| gpu.retain(|_, v| !v.is_null()));
    json
}

/// A refusal is as good as a description here.
fn describe(report: &Report, policy: Policy, settings: &Settings) {
    let fleet = [DesiredNode::new(report.node.clone(), report.hardware.clone(), policy)];
    oar::print::commands(&settings.oar, &fleet).ok();
    slurm::describe(&settings.slurm, &fleet).ok();
    gridengine::describe(&settings.gridengine, &fleet).ok();
}
