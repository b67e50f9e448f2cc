//! `hwmuster audit`, which needs no Slurm. The labs compare its verdicts with the real one.

mod amd;
#[path = "../common/mod.rs"]
mod common;
mod files;
mod kinds;
mod patches;
mod topology;

use std::fs;

use common::{
    data,
    host::{Host, Run},
};
use serde_json::Value;

const NODE: &str = "Sockets=2 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=62000";
const GPUS: &str = "Name=gpu File=/dev/nvidia[0-1] Cores=0-7\nName=gpu File=/dev/nvidia[2-3] Cores=8-15\n";

/// A folder with Slurm's files and some reports.
struct Site(Host);

impl Site {
    /// With the report of n1, which has two A100s on each of two sockets. `nodes` follow `GresTypes` in slurm.conf.
    fn new(nodes: &str, gres: &str) -> Self {
        let site = Self(Host::local());
        site.0.write("slurm.conf", format!("GresTypes=gpu,mps,shard\n{nodes}\nSelectType=select/cons_tres\n"));
        site.0.write("gres.conf", gres);
        site.report("n1", |_| {})
    }

    fn with(self, file: &str, text: impl AsRef<[u8]>) -> Self {
        self.0.write(file, text);
        self
    }

    fn confined(self) -> Self {
        let conf = self.0.read("slurm.conf") + "TaskPlugin=task/cgroup\n";
        self.with("slurm.conf", conf).with("cgroup.conf", "ConstrainDevices=yes\n")
    }

    fn report(self, name: &str, edit: impl FnOnce(&mut Value)) -> Self {
        let mut report: Value = serde_json::from_slice(&fs::read(data("audit/no-cores/n1.json")).unwrap()).unwrap();
        report["node"] = name.into();
        edit(&mut report);
        self.with(&format!("{name}.json"), report.to_string())
    }

    /// For Slurm 24.11, unless the options give another.
    fn audit(&self, options: &str) -> Run {
        let version = if options.contains("--slurm-version") { "" } else { "--slurm-version 24.11" };
        self.0
            .run(&format!("shopt -s nullglob; hwmuster audit --slurm-conf slurm.conf {version} {options} *.json *.xml"))
    }

    /// Applies the patch, after which the audit must pass, and gives it.
    #[track_caller]
    fn cure(&self, options: &str) -> String {
        let patch = self.audit(&format!("{options} --format patch >cure")).exits(3);
        assert!(!patch.stderr.contains("no safe patch"), "{}", patch.stderr);
        self.0.ok("patch -sp1 -F0 <cure");
        self.audit(options).exits(0);
        self.0.read("cure")
    }
}

fn with_minors(report: &mut Value, minors: [u16; 4]) {
    for (gpu, minor) in report["gpus"].as_array_mut().unwrap().iter_mut().zip(minors) {
        (gpu["minor"], gpu["device"]) = (minor.into(), format!("/dev/nvidia{minor}").into());
    }
}

#[test]
fn each_case_gets_its_verdict_and_each_mistake_its_cure() {
    let mut cases: Vec<_> = fs::read_dir(data("audit")).unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    let mut printed = String::new();
    for case in cases {
        let site = Site(Host::local());
        site.0.ok(&format!("cp {}/* .", case.display()));
        let (options, is_fine) =
            (format!("--slurm-version {}", site.0.read("version")), site.0.read("verdict").trim() == "fine");
        let text = site.audit(&format!("{options} --advice")).exits(if is_fine { 0 } else { 3 }).stdout;
        let patch = if is_fine {
            site.audit(&format!("{options} --format patch")).exits(0).stdout
        } else {
            site.cure(&options)
        };
        printed += &format!("## {}\n{text}{patch}\n", case.file_name().unwrap().display());
    }
    insta::assert_snapshot!(printed);
}

#[test]
fn what_was_not_compared_is_named() {
    let site = Site::new(&format!("NodeName=n[1-3] {NODE} Gres=gpu:4"), GPUS).report("login", |_| {});
    site.audit("").exits(3).says("n[2-3]: no report").says("login: no NodeName line defines it");
    site.audit("--partial").exits(0).says("n[2-3]: no report");

    let site = site.report("n2", |report| {
        report["findings"] = serde_json::json!([{ "severity": "fault", "code": "gpu-lost", "message": "gone" }]);
    });
    site.audit("--partial").exits(3).says("n2: its report was not used, since it has a fault: gone");
    let site = site.with("n2.json", "{");
    site.audit("--partial").exits(3).says("cannot use n2.json").says("1 node compared");
    site.0.ok("cp n1.json n2.json");
    site.audit("").exits(1).says("two reports are of n1");
    site.audit("--name-by-file --partial").exits(0).says("right: n[1-2]:");

    Site::new("NodeName=other", "").audit("--partial").exits(3).says("0 nodes compared");
    site.0.run("hwmuster audit --slurm-conf gone.conf n1.json").exits(1).says("gone.conf");
    site.0.run("hwmuster audit").exits(2);
}

#[test]
fn a_report_finds_its_line_as_slurmd_does() {
    for name in [
        "NodeName=localhost",
        "NodeName=a NodeHostname=n1",
        "NodeName=a NodeHostname=localhost",
        "NodeName=n1.example.org",
    ] {
        Site::new(&format!("{name} {NODE} Gres=gpu:5"), GPUS).audit("").exits(3).says("1 node compared").says("5 GPUs");
    }
    let site = Site::new(&format!("NodeName=192.0.2.1 {NODE} Gres=gpu:4"), GPUS);
    site.0.ok("mv n1.json 192.0.2.1.json");
    site.audit("--name-by-file").exits(0).says("right: 192.0.2.1:");
}

#[test]
fn json_for_scripts() {
    let site =
        Site::new(&format!("NodeName=n[1-3] {NODE} Gres=gpu:4"), GPUS).report("n2", |it| with_minors(it, [2, 3, 0, 1]));
    insta::assert_snapshot!(site.confined().audit("--format json").exits(3).stdout);
}
