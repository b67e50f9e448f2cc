//! `--capture` and `--replay`.

use std::fs;

use super::*;
use common::{
    kernel::KernelLog,
    kfd::{self, AmdGpu},
    nvml::{Error, Gpu, Start},
};

/// MIG instances, a lost GPU and one that needs a reset.
fn ailing() -> Scenario {
    let split = healthy().with(0, |gpu| gpu.split(&["3g.20gb", "1g.5gb"]));
    split.with(1, Gpu::lose).with(2, |gpu| gpu.remapping_pending = true)
}

fn nvidia(host: &Host, scenario: &Scenario) -> String {
    format!("--topology {} {}", data(FOUR_GPUS), Nvml::install(host, "n", scenario).option())
}

fn amd(host: &Host) -> String {
    let [a, b, c, d] = kfd::addresses(host, FOUR_GPUS).map(AmdGpu::at);
    let options = kfd::install(host, "gpu17", FOUR_GPUS, &[d, c.divided(4), b, a]);
    host.ok("for gpu in gpu17/sys/bus/pci/devices/*; do echo PCB0${gpu: -7:2}-6923 >$gpu/serial_number; done");
    options
}

/// The probe's run, and that of its replay in a folder that has nothing else.
fn captured(host: &Host, options: &str) -> [Run; 2] {
    let probed = host.run(&format!("hwmuster --probe --format json --capture saved.json {options}"));
    let elsewhere = Host::local();
    elsewhere.write("saved.json", host.read("saved.json"));
    [probed, elsewhere.run("HWLOC_SYNTHETIC=pu:1 hwmuster --probe --format json --replay saved.json")]
}

#[test]
fn a_replay_gives_the_same_report() {
    type Source = fn(&Host) -> String;
    let sources: [(Source, i32); 6] = [
        (|host| nvidia(host, &ailing()), 3),
        (|host| nvidia(host, &ailing()) + " --ignore-gpu 05:00.0 --finding gpu-remapping-pending=warn", 0),
        (|host| nvidia(host, &healthy().starting(Start::Crashes)), 3),
        (|host| amd(host) + " --cores-per-gpu 2 --reserved-cores 3", 0),
        (|host| amd(host).replace("--node gpu17 --topology gpu17/topology.xml", ""), 0),
        // This machine.
        (|host| Nvml::install(host, "n", &healthy().starting(Start::Fails(Error::DriverNotLoaded))).option(), -1),
    ];
    for (source, status) in sources {
        let host = Host::local();
        let [probed, replayed] = captured(&host, &(source(&host) + " --keep-names"));
        assert!(status < 0 || probed.code == Some(status), "{probed:?}");
        assert_eq!((replayed.code, replayed.json()), (probed.code, probed.json()), "{}", probed.script);
    }
}

#[test]
fn a_replay_has_the_xids() {
    let host = Host::local();
    KernelLog::file(&host, "kmsg").xid("0000:05:00.0", 79);
    let [probed, replayed] = captured(&host, &(nvidia(&host, &healthy()) + " --kernel-log kmsg --keep-names"));
    assert_eq!(findings(&replayed.json()), ["fault xid-79 0000:05:00.0"]);
    assert_eq!(replayed.json(), probed.json());
    host.run("hwmuster --probe --replay saved.json --ignore-gpu 05:00.0").exits(0);
}

/// Each name, serial and UUID in a report.
fn names(report: &Value) -> Vec<String> {
    let gpus = report["gpus"].as_array().unwrap().iter();
    let parts = gpus.flat_map(|gpu| gpu["mig"].as_array().into_iter().flatten().chain([gpu]));
    let names = parts.flat_map(|part| [&part["uuid"], &part["serial"]]).chain([&report["node"]]);
    names.filter_map(Value::as_str).map(str::to_owned).collect()
}

#[test]
fn names_are_replaced_and_nothing_else_is() {
    let host = Host::local();
    for (options, count) in [(nvidia(&host, &ailing()), 9), (amd(&host), 9)] {
        let [probed, replayed] = captured(&host, &options).map(|run| run.json());
        let (originals, stand_ins, file) = (names(&probed), names(&replayed), host.read("saved.json"));
        assert_eq!((originals.len(), stand_ins.len()), (count, count));
        let mut expected = probed.to_string();
        for (original, stand_in) in originals.iter().zip(&stand_ins) {
            assert!(!file.contains(original.trim_start_matches("MIG-").trim_start_matches("GPU-")), "{original}");
            assert!(stand_in.len() == original.len() || stand_in == "captured", "{original} became {stand_in}");
            expected = expected.replace(original, stand_in);
        }
        assert_eq!(replayed.to_string(), expected);
    }
}

/// Never make these files anew: they prove that a capture by an earlier version is still read.
#[test]
fn each_saved_capture_gives_its_report() {
    for file in fs::read_dir(data("captures")).unwrap().map(|entry| entry.unwrap().path()) {
        let run = Host::local().run(&format!("hwmuster --probe --replay {}", file.display()));
        let name = format!("capture_{}", file.file_stem().unwrap().display());
        insta::assert_snapshot!(name, format!("{}{}exit {}", run.stdout, run.stderr, run.code.unwrap()));
    }
}

#[test]
fn options_override_a_captures_and_a_kept_one_can_be_made_anonymous_later() {
    let host = Host::local();
    captured(&host, &(amd(&host) + " --keep-names --cores-per-gpu 2"));
    let replay = "hwmuster --probe --format json --replay - <saved.json";
    let report = host.run(&format!("{replay} --node n2 --ignore-gpu 04:00.0 --cores-per-gpu 1")).exits(0).json();
    assert_eq!(
        json!([report["node"], each(&report["gpus"], "assigned_cpus")]),
        json!(["n2", ["0,16", "8,24", "9,25"]])
    );
    host.ok(&format!(
        "{replay} --capture public.json; grep -q gpu17 saved.json; test $(grep -c gpu17 public.json) = 0"
    ));
    host.run(&format!("{replay} --topology {}", data(FOUR_GPUS))).exits(2);
    host.run(&format!("{replay} --capture gone/saved.json")).exits(1).says("cannot write the capture gone/saved.json");
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let (host, good) = (Host::local(), fs::read_to_string(data("captures/made-up.json")).unwrap());
    let edited = |pointer: &str, value: Value| {
        let mut capture: Value = good.parse().unwrap();
        *capture.pointer_mut(pointer).unwrap() = value;
        capture.to_string()
    };
    let device = good.parse::<Value>().unwrap()["reading"]["machine"]["devices"][0].clone();
    for (text, cause) in [
        (String::new(), "it is no capture, or is damaged"),
        (good[..good.len() / 2].to_owned(), "is damaged: EOF while parsing"),
        (probe(&healthy()).stdout, "it is no capture. Make one with"),
        (edited("/hwmuster_capture", 2.into()), "it has format 2, and this version reads format 1"),
        (edited("/reading/node", "a;b".into()), "it is damaged"),
        (edited("/reading/machine/cores", json!([])), "it is damaged: it has no cores"),
        (edited("/reading/machine/memories/0/node/memory_mib", u64::MAX.into()), "no possible amount of memory"),
        (edited("/reading/machine/devices", vec![device; 300].into()), "it has 300 GPUs; the limit is 256"),
    ] {
        host.write("bad.json", text);
        host.run("hwmuster --probe --replay bad.json").exits(1).says("cannot replay bad.json: ").says(cause);
    }
    host.run("hwmuster --probe --replay /dev/zero").exits(1).says("larger than the limit");
}
