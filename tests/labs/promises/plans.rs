//! What `plan` shows is what `apply` writes.

use itertools::Itertools;

use crate::{
    common::{cpus, site::Site},
    oar::rig::{Oar, cpuset, distinct},
};

/// The host has `gpu`, `gpunum` and `gputype`, and its cores are numbered as if a socket's CPUs were neighbours.
pub fn a_planned_gpudevice_is_written(oar: &Oar) {
    const EIGHT: &str = "24-cores-8-gpus.xml";
    oar.host.ok("oarproperty -c -a host -a gpu -a gputype; oarproperty -a cpu -a core -a gpunum");
    let rows =
        (0..24).map(|i| format!("('n1', 'n1', 1, {}, {}, '{i}', 'YES', {}, 'M2075')", i / 12 + 1, i + 1, i / 3 + 1));
    oar.sql(&format!(
        "INSERT INTO resources (network_address, host, state_num, cpu, core, cpuset, gpu, gpunum, gputype) VALUES {}",
        rows.format(",")
    ));
    let site = Site::init(&oar.host, "--scheduler oar --mode write").started();
    site.push("n1", EIGHT);
    let plan = site.admin("plan n1").exits(3).says("on the other socket").stdout;
    site.admin("apply").exits(0);
    site.wait_synced(&["n1"]);

    let written = distinct(&oar.of_host("n1"), "gpudevice");
    let named = plan.split("gpudevice ").skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    for device in named.filter(|device| !device.is_empty()) {
        assert!(written.contains(device), "the rows have the gpudevices {written:?} after this plan:\n{plan}");
    }
    site.admin("plan").exits(0).says("n1: matches");
    let granted = cpuset(&oar.granted(oar.submit("-l /gpunum=1")));
    let report = site.report("n1", EIGHT);
    let mut gpus = report["gpus"].as_array().unwrap().iter();
    assert!(gpus.any(|gpu| granted.is_subset(&cpus(gpu["local_cpus"].as_str().unwrap()))), "{granted:?}");
}
