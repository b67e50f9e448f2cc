//! A saved file is only as fresh as the time at which it was written.

use std::{thread::sleep, time::Duration};

use crate::{
    common::{
        data,
        nvml::{Gpu, Nvml, Scenario},
        site::Site,
    },
    host,
};

#[test]
fn a_file_older_than_the_latest_report_is_passed_over() {
    let host = host();
    let site = Site::init(&host, "").started();
    let healthy = Scenario::of_topology(&data("32-threads-4-gpus.xml"));
    let nvml = Nvml::install(&host, "n1", &healthy);
    let machine = format!("--node n1 --topology four.xml {}", nvml.option());
    host.ok(&format!("hwmuster --probe --format json {machine} >saved.json; touch -d '1 hour ago' saved.json"));
    site.agent(&machine).exits(0);
    nvml.set(&healthy.with(1, Gpu::lose));
    site.agent(&machine).exits(0);
    let listed = |key: &str| site.admin("nodes n1 --format json").json()[0][key].clone();
    let (faults, last_seen) = (listed("faults"), listed("last_seen"));
    assert_eq!(faults.as_array().unwrap().len(), 1);

    // Times are kept in whole seconds.
    sleep(Duration::from_millis(1100));
    let imports = [(); 3].map(|()| site.admin("import saved.json"));
    assert_eq!((listed("faults"), &listed("last_seen")), (faults, &last_seen));
    for import in imports {
        import.says("older");
    }

    host.ok("touch saved.json");
    site.admin("import saved.json");
    assert_ne!(listed("last_seen"), last_seen);
}
