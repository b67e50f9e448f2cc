//! From saved files to a scheduler's configuration or the collector.

use itertools::Itertools;

use crate::{
    column,
    common::{
        data,
        nvml::{Gpu, Nvml, Scenario},
        site::Site,
    },
    host,
};

#[test]
fn xml_and_reports_make_one_fleet_with_unique_ids() {
    let host = host();
    host.ok("cp eight.xml n10.xml; hwmuster --probe --format json --topology four.xml >n9.json");
    let import = |format| host.ok(&format!("hwmuster import --name-by-file n10.xml n9.json --format {format}"));
    let yaml = import("oar-yaml");
    assert_eq!(column(&yaml, "host").into_iter().dedup().collect_vec(), ["n9", "n10"]);
    assert_eq!(["cpu", "core", "gpu"].map(|key| column(&yaml, key).iter().unique().count()), [4, 40, 12]);
    for format in ["text", "oar", "slurm", "gridengine"] {
        let text = import(format);
        assert!(text.contains("n9") && text.contains("n10"), "{text}");
    }

    // The JSON can be imported in its turn, also as Windows saves it.
    host.write("fleet.json", format!("\u{feff}{}", import("json").replace('\n', "\r\n")));
    assert_eq!(host.ok("hwmuster import - --format json <fleet.json"), import("json"));
}

#[test]
fn what_cannot_be_used_is_named_and_the_rest_is_printed() {
    let host = host();
    let nvml = Nvml::install(&host, "n1", &Scenario::of_topology(&data("32-threads-4-gpus.xml")).with(1, Gpu::lose));
    host.run(&format!("hwmuster --probe --format json --topology four.xml {} >sick.json", nvml.option())).exits(3);
    host.ok("head -c 900 one.xml >cut.xml; echo {} >other.json; touch empty");
    let run =
        host.run("hwmuster import --name-by-file --format slurm cut.xml eight.xml other.json empty sick.json gone");
    let run = run.exits(3).says("cannot use cut.xml: it is truncated").says("cannot use other.json: it is JSON, but");
    let run = run.says("cannot use empty: it is empty").says("cannot use gone: No such").says("sick is left out");
    assert_eq!(run.stdout, host.ok("hwmuster import --node eight --format slurm eight.xml"));

    host.run("hwmuster import cut.xml").exits(1).says("no file could be used");
    host.run("hwmuster import /dev/zero").exits(1).says("larger than the limit");
    host.run("cp one.xml two.xml; hwmuster import one.xml two.xml").exits(1).says("both one.xml and two.xml describe");
}

#[test]
fn the_collector_is_fed_whether_or_not_it_runs() {
    let host = host();
    let mut site = Site::init(&host, "");
    site.admin("import --node n1 eight.xml").exits(0).says("n1");
    site.start();
    site.admin("import --node n2 eight.xml").exits(0);
    site.admin("nodes").exits(0).says("2 nodes: 2 sockets, 24 cores");

    // An agent that comes later finds its node.
    site.push("n1", "eight.xml");
    assert_eq!(site.admin("show n1 --format json").json()["collector"]["differences"], serde_json::json!([]));
    site.admin("import --node n3.a eight.xml").exits(0);
    site.admin("import --node n3.b eight.xml").exits(3).says("name clash");
    site.admin("import eight.xml --format oar").exits(2);
    site.admin("import eight.xml --cores-per-gpu 1").exits(2);
}
