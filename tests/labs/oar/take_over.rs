//! Databases that people made before us.

use itertools::Itertools;

use super::rig::{Oar, Resource, cpuset, distinct};
use crate::common::{
    cpus,
    site::{CONFIG, Site},
};

const EIGHT: &str = "24-cores-8-gpus.xml";

fn switch_to_write_mode(site: &Site) {
    site.host.ok(&format!("sed -i 's/^mode = .*/mode = \"write\"/' {CONFIG}"));
}

pub fn the_stock_generators_affinities_are_repaired(release: &str) {
    let oar = Oar::start(release);
    // The generator takes a socket's CPUs to be neighbours, and this machine numbers them round-robin.
    oar.host
        .ok("oar_resources_add -H 1 -C 2 -c 12 -g 8 | sh; oarproperty -c -a rack; oarnodesetting -h node-1 -p rack=b2");
    let finished = oar.submit("-l /host=1/gpu=2");
    let ran_on = distinct(&oar.granted(finished), "resource_id");
    oar.cancel(finished);
    let running = oar.submit("-l /host=1/gpu=1");
    oar.granted(running);
    let before = oar.of_host("node-1");

    let site = Site::init(&oar.host, "--scheduler oar").started();
    site.push("node-1", EIGHT);
    let plan = site.admin("plan").exits(3).says("GPU 0 (0000:04:00.0) is tied to cores on the other socket (CPUs 1)");
    plan.says("cpu does not follow the hardware").says(&format!("not idle: job {running}"));
    switch_to_write_mode(&site);
    site.wait_for_log("node-1: differs from the scheduler and waits for `hwmuster apply node-1 ");
    assert_eq!(oar.of_host("node-1"), before);
    site.admin("apply").exits(0).says("waits until it is fenced and idle");
    let gpus = |rows: &[Resource]| rows.iter().map(|row| row.get("gpu")).collect_vec();
    assert_eq!((oar.state(running).as_str(), gpus(&oar.of_host("node-1"))), ("Running", gpus(&before)));

    oar.cancel(running);
    site.wait_synced(&["node-1"]);
    let after = oar.of_host("node-1");
    for property in ["resource_id", "cpu", "core", "gpu", "gpudevice", "rack", "state", "drain"] {
        assert_eq!(distinct(&after, property), distinct(&before, property), "{property}");
    }
    let record = oar.host.run(&format!("oarstat -J -f -j {finished}")).json();
    let recorded = record[finished.to_string()]["assigned_resources"].as_array().unwrap().iter();
    assert!(recorded.map(|id| id.to_string().replace('"', "")).sorted().eq(ran_on));
    let report = site.report("node-1", EIGHT);
    for job in (0..8).map(|_| oar.submit("-l /host=1/gpu=1")).collect_vec() {
        let granted = oar.granted(job);
        let local = &report["gpus"][granted[0].get("gpudevice").parse::<usize>().unwrap()]["local_cpus"];
        assert!(granted.len() == 3 && cpuset(&granted).is_subset(&cpus(local.as_str().unwrap())));
        assert_eq!(distinct(&granted, "cpu").len(), 1);
    }
}

pub fn a_site_with_gpu_yes_keeps_its_scheme(release: &str) {
    let oar = Oar::start(release);
    oar.host.ok("oarproperty -c -a host -a gpu -a gputype; oarproperty -a cpu -a core -a gpunum");
    let rows = itertools::iproduct!(0..7, 0..24).map(|(host, i)| {
        let (name, cpuset) = (format!("'guane{}'", host + 1), i % 12 * 2 + i / 12);
        format!(
            "({name}, {name}, 1, {}, {}, '{cpuset}', 'YES', {}, 'M2075')",
            host * 2 + i / 12 + 1,
            host * 24 + i + 1,
            host * 8 + i / 3 + 1
        )
    });
    oar.sql(&format!(
        "INSERT INTO resources (network_address, host, state_num, cpu, core, cpuset, gpu, gpunum, gputype) VALUES {}",
        rows.format(",")
    ));
    let before = oar.fingerprint();

    let mut site = Site::init(&oar.host, "--scheduler oar --mode write");
    assert!(site.init.stdout.contains("gpu = \"gpunum\""), "{}", site.init.stdout);
    let proposed = oar.host.read(CONFIG);
    oar.host.write(CONFIG, proposed.replace("gpu = \"gpunum\"", "").replace("gpu_flag = \"gpu\"", ""));
    site.start();
    site.push("guane8", EIGHT);
    site.admin("apply").exits(1).says("type clash: the property gpu holds \"YES\"");
    assert_eq!(oar.fingerprint(), before);

    oar.host.write(CONFIG, proposed);
    let old = oar.resources("1 = 1");
    (1..=7).for_each(|n| site.push(&format!("guane{n}"), EIGHT));
    site.wait_synced(&["guane1", "guane7", "guane8"]);
    site.admin("plan").exits(0).says("guane[1-7]: matches");
    let of = |row: &Resource| {
        ["cpu", "core", "cpuset", "gpu", "gpunum", "gputype", "hwmuster"].map(|name| row.get(name)).join(" ")
    };
    assert!(oar.resources("host <> 'guane8'").iter().map(of).eq(old.iter().map(of)));
    let expected = (0..24)
        .map(|i| format!("{} {} {} YES {} M2075 defined", 15 + i / 12, 169 + i, i % 12 * 2 + i / 12, 57 + i / 3));
    assert_eq!(oar.of_host("guane8").iter().map(of).collect_vec(), expected.collect_vec());
    assert_eq!(
        oar.granted(oar.submit("-p \"gpu = 'YES' AND gputype = 'M2075' AND host = 'guane8'\" -l /gpunum=1")).len(),
        3
    );
}

pub fn device_paths_are_proposed_where_the_job_manager_isolates_by_them(release: &str) {
    let oar = Oar::start(release);
    oar.host.ok(
        "sed -i 's/^my $Enable_devices_cg = .*/my $Enable_devices_cg = \"YES\";/' /etc/oar/job_resource_manager.pl",
    );
    let site = oar.site();
    site.push("n1", "gpus-1-and-2.xml");
    site.wait_synced(&["n1"]);
    let granted = oar.granted(oar.submit("-l /host=1/gpu=3"));
    assert!(distinct(&granted, "gpudevice").into_iter().eq((0..3).map(|minor| format!("/dev/nvidia{minor}"))));
    oar.host.ok(&format!("sed -i 's/^gpudevice_form = .*/gpudevice_form = \"minor\"/' {CONFIG}"));
    site.admin("plan").exits(3).says("would open the wrong GPUs or none");
}
