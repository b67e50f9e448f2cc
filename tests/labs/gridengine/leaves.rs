//! The leaves' host groups, by the hosts that parallel jobs get.

use super::rig::{Cell, TWO_GPUS};
use crate::common::{
    dumps::{Fabric, switch_guid},
    site::Site,
};

pub fn jobs_stay_on_one_leaf(release: &str) {
    let cell = Cell::simulated(release, "n1 n2 n3 n4 n5 n6");
    cell.host.ok("qconf -sp smp | sed 's/^pe_name .*/pe_name mpi/; s/pe_slots/fill_up/' >pe; qconf -Ap pe
         qconf -mattr queue slots 2 all.q -au jobuser arusers");
    let site = Site::init(&cell.host, "--scheduler gridengine --mode write");
    let import = |node: &str| site.admin(&format!("import --node {node} {TWO_GPUS}")).exits(0);
    let [a, b, c] = ["a", "b", "c"].map(|leaf| format!("{:016x}", switch_guid(leaf)));
    let group = |guid: &str| format!("@hwmuster_leaf-{guid}");
    let groups = || cell.host.ok("qconf -shgrpl | sed -nE '/leaf|moving/p' | xargs").trim().to_owned();
    import("n1");
    let mut fabric = Fabric::of(&[("a", "n1 n3"), ("b", "n2 n4 n5"), ("c", "n6")]);
    site.configure("[fabric]\ndumps = ['../fabric.txt']\nwrite = true");
    site.take_dump(&fabric);

    // A new node gets its place at once, and takes no other host's move along. Its group goes with it.
    import("n6");
    assert_eq!((groups(), cell.members(&group(&c))), (group(&c), "n6".into()));
    site.admin("retire n6").exits(0);
    assert_eq!(groups(), "");
    site.admin("plan").exits(3).says(&format!("+ n[1,3] in host group {}", group(&a)));
    site.admin("apply").exits(0);

    // The PEs are the manual's. A second queue has the other way to attach one.
    let manual = include_str!("../../../docs/gridengine.md");
    let mut scripts = manual.split("```").filter_map(|block| block.strip_prefix("sh\n"));
    cell.host.ok(scripts.find(|script| script.contains("hwmuster_leaf")).unwrap());
    cell.host.ok(&format!(
        "qconf -sq all.q | sed 's/^qname .*/qname b.q/; s/^pe_list .*/pe_list NONE,[{}=mpi smp]/' >queue; qconf -Aq queue",
        group(&b)
    ));
    // A third has the leaf through a group of the site's.
    cell.host.ok(&format!(
        "printf 'group_name @rack\\nhostlist {}' >group; qconf -Ahgrp group
         qconf -sq b.q | sed 's/^qname .*/qname c.q/; s/^pe_list .*/pe_list NONE,[@rack=smp]/' >queue; qconf -Aq queue",
        group(&b)
    ));
    let running = cell.submit("-pe 'mpi_*' 6");
    assert_eq!(cell.wait_running(running), "n2=2 n4=2 n5=2");
    cell.host.run_as_user("qrsub -d 3600 -pe 'mpi_*' 4 -l 'h=n1|n3'").exits(0);

    // A host of a job and one of a reservation change places.
    site.take_dump(fabric.plug("n2", 0, "a").plug("n3", 0, "b"));
    site.admin("plan").exits(3).says(&format!("~ n2 in host group {} (was in host group {})", group(&a), group(&b)));
    site.admin("apply").exits(0);
    site.admin("plan").exits(0);
    assert_eq!(cell.wait_running(running), "n2=2 n4=2 n5=2");
    let reserved = cell.submit(&format!("-ar 1 -pe mpi_{a} 4"));
    assert_eq!(cell.wait_running(reserved), "n1=2 n3=2");
    let pes = cell.host.ok("qconf -sq b.q@n2 -sq b.q@n3 -sq c.q@n2 -sq c.q@n3 | sed -n 's/^pe_list *//p' | xargs");
    assert_eq!(pes.trim(), "NONE mpi smp NONE smp");

    // The job that ends on n2 leaves no room in the quota of its old leaf.
    cell.delete(&[running, reserved]);
    cell.host.ok("qrdel -f 1");
    let (too_wide, next) = (cell.submit("-pe 'mpi_*' 8"), cell.submit("-pe 'mpi_*' 6"));
    assert_eq!(cell.wait_running(next), "n3=2 n4=2 n5=2");
    assert!(!cell.runs(too_wide));

    // What a crash leaves behind: a host in two groups, and the mark of an unfinished move.
    cell.host.ok(&format!(
        "qconf -aattr hostgroup hostlist n1 {}; printf 'group_name @hwmuster_moving\\nhostlist NONE' >group; qconf -Ahgrp group",
        group(&b)
    ));
    site.admin("apply").exits(0);
    site.admin("plan").exits(0);
    assert_eq!([a, b].map(|guid| cell.members(&group(&guid))), ["n1 n2", "n3 n4 n5"]);
}
