//! `--probe --format slurm`, which needs no Slurm.

mod common;

use common::{data, host::Host};

/// A machine on which the installed Slurm, if any, is out of sight: its commands fail and there is no slurm.conf.
fn machine() -> Host {
    let host = Host::local();
    host.ok("mkdir bin; for name in slurmctld slurmd scontrol; do ln -s /bin/false bin/$name; done");
    host
}

fn probe(host: &Host, options: &str) -> common::host::Run {
    let topology = data("32-threads-4-gpus.xml");
    let variables = "PATH=$PWD/bin:$PATH SLURM_CONF=$PWD/slurm.conf";
    host.run(&format!("{variables} hwmuster --probe --format slurm --topology {topology} {options}"))
}

#[test]
fn each_version_gets_its_dialect() {
    let host = machine();
    let versions = ["2.6.5", "14.03", "14.11", "17.11", "22.05.8", "24.11", "26.05"];
    let printed = versions
        .map(|version| probe(&host, &format!("--slurm-version {version} --reserved-cores 2 --cores-per-gpu 2")));
    insta::assert_snapshot!(printed.map(|run| run.exits(0).stdout).join("\n"));
}

#[test]
fn the_default_is_the_installed_version_or_the_newest() {
    let host = machine();
    probe(&host, "").exits(0).says("Slurm 26.05");
    host.ok("rm bin/slurmd; printf '#!/bin/sh\\necho slurm 16.05.9\\n' >bin/slurmd; chmod +x bin/slurmd");
    probe(&host, "").exits(0).says("Slurm 16.05").says("CPUs=16-31");
    probe(&host, "--slurm-version newest").exits(2).says("such as 22.05");
}

#[test]
fn a_site_with_autodetect_gets_the_node_line_only() {
    let host = machine();
    host.write("slurm.conf", "ClusterName=c\n");
    host.write("gres.conf", "autodetect=NVML\r\n");
    let printed = probe(&host, "").exits(0).says(" Gres=gpu:4").says("AutoDetect").stdout;
    assert!(!printed.contains("File="), "{printed}");
}
