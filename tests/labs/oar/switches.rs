//! The `switch` property, by the hosts that jobs get.

use itertools::Itertools;

use super::rig::{Oar, distinct};
use crate::common::{
    dumps::Fabric,
    site::{CONFIG, Site},
    wait_until,
};

pub fn jobs_stay_on_one_leaf(release: &str) {
    follow_the_cables(&Oar::start(release));
}

pub fn follow_the_cables(oar: &Oar) {
    let site = Site::init(&oar.host, "--scheduler oar --mode write");
    let import = |node: &str| site.admin(&format!("import --node {node} 2-cores-2-gpus.xml")).exits(0);
    let hosts = |job| distinct(&oar.granted(job), "network_address").iter().join(" ");
    import("n1");
    import("n2");
    oar.host.ok("for n in n3 n4; do oarnodesetting -a -h $n -p host=$n; done");
    let mut fabric = Fabric::of(&[("a", "n1 n3"), ("b", "n2 n4 n5")]);
    site.configure("[fabric]\ndumps = ['../fabric.txt']\nwrite = true");
    site.take_dump(&fabric);

    // A new node gets its place at once, and takes no other host's move along.
    site.admin("plan").exits(3).says("+ property switch").says("+ n[1,3] in switch leaf-");
    import("n5");
    assert_eq!(oar.sql("SELECT DISTINCT network_address FROM resources WHERE switch IS NOT NULL"), "n5");
    site.admin("apply").exits(0);
    site.admin("plan").exits(0);
    assert_ne!(oar.oarsub("-l /switch=1/host=4").code, Some(0));
    let running = oar.submit("-l /switch=1/host=3");
    assert_eq!(hosts(running), "n2 n4 n5");

    // A host of a job and one of a reservation change places.
    let reserved = oar.submit("-l /switch=1/host=2 -r \"$(date -d '+6 seconds' '+%F %T')\"");
    site.take_dump(fabric.plug("n2", 0, "a").plug("n3", 0, "b"));
    site.admin("plan").exits(3).says("~ n2 in switch leaf-").says("~ n3 in switch leaf-");
    site.admin("apply").exits(0);
    wait_until("the reservation has started", || {
        oar.host.ok("echo Term >/dev/tcp/localhost/6666");
        oar.state(reserved) == "Running"
    });
    assert_eq!([running, reserved].map(hosts), ["n2 n4 n5", "n1 n3"]);
    let next = oar.submit("-l /switch=1/host=3");
    oar.host.ok(&format!("oardel {running} {reserved}"));
    assert_eq!(hosts(next), "n3 n4 n5");

    // The site's own names are as good as ours, and without the opt-in a wrong one is only named.
    oar.sql("UPDATE resources SET switch = CASE WHEN host IN ('n1', 'n2') THEN 'left' ELSE 'right' END");
    let before = oar.fingerprint();
    site.admin("apply").exits(0);
    oar.host.ok(&format!("sed -i '/^write = true/d' {CONFIG}"));
    site.take_dump(fabric.plug("n4", 0, "a"));
    site.admin("plan").exits(3).says("n4: switch is \"right\"").says("Set \"left\"");
    site.admin("apply");
    assert_eq!(oar.fingerprint(), before);
}
