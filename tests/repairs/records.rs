use serde_json::{Value, json};

use super::{
    Fleet,
    common::{
        host::Host,
        nvml::{Error, Gpu, Start},
        site::CONFIG,
    },
    healthy,
};

fn csv_rows(text: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect()
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_card_takes_its_record_to_another_node() {
    let host = Host::local();
    let fleet = Fleet::start(&host, "", &["n1", "n2"]);
    let (site, lemon) = (&fleet.site, healthy("n1").gpus[0].clone());
    site.admin("outages").exits(0).says("No outage is known");
    site.admin("ticket n1").exits(0).says("none is known").says(&lemon.serial);
    fleet.report("n1", &healthy("n1").with(0, Gpu::lose));
    fleet.heal("n1", &healthy("n1").with(0, |gpu| (gpu.uuid, gpu.serial) = ("GPU-spare".into(), "77".into())));
    site.admin("ticket n1").exits(0).says("was out from").says(&lemon.uuid);

    let second = healthy("n2").with(1, |gpu| (gpu.uuid, gpu.serial) = (lemon.uuid.clone(), lemon.serial.clone()));
    fleet.report("n2", &second);
    fleet.report("n2", &second.with(1, |gpu| gpu.remapping_failed = true));
    let ticket = site.admin("ticket N2").exits(0).stdout;
    let is_time = |word: &str| word.starts_with("20") && word.trim_end().ends_with('Z');
    let words = ticket
        .split_inclusive([' ', '\n'])
        .map(|word| if is_time(word) { word.replace(word.trim_end(), "TIME") } else { word.into() });
    insta::assert_snapshot!(words.collect::<String>());

    let outages = site.admin("outages --format json").json();
    assert_eq!(column(&outages, "node"), json!(["n1", "n2"]));
    assert_eq!(column(&outages, "uuid"), json!([lemon.uuid, lemon.uuid]));
    assert!(outages[0]["end"].is_string() && outages[1]["end"].is_null());
    assert_eq!(column(&site.admin("outages --since 2999-01-01 --format json").json(), "node"), json!(["n2"]));
    let gpus = site.admin("gpus --format json").json();
    assert_eq!(column(&gpus, "failures"), json!([0, 0, 0, 2]));
    assert_eq!(column(&gpus, "state"), json!(["ok", "ok", "ok", "unhealthy"]));
    for command in ["gpus n2", "outages n1"] {
        site.admin(command).exits(0).says("keeps failing: 2 times in n[1-2]");
    }
    site.admin("ticket n1").says("Failed before  never").says("Failed since");
    fleet.report("n2", &second.with(1, Gpu::lose));
    site.admin("accept n2").exits(0);
    let left_out = &site.admin("gpus n2 --format json").json()[1];
    assert_eq!(
        json!([left_out["state"], left_out["uuid"], left_out["failures"]]),
        json!(["not-accepted", lemon.uuid, 2])
    );
    for command in ["ticket n9", "gpus n9", "outages n9"] {
        site.admin(command).exits(1).says("`hwmuster nodes");
    }
    site.admin("outages --since soon").exits(2).says("such as 30d");
}

#[test]
fn the_lists_show_differing_drivers_and_keep_a_formula_as_text() {
    let host = Host::local();
    let fleet = Fleet::start(&host, "", &["n1", "n2"]);
    let (site, mut newer) = (&fleet.site, healthy("n3"));
    newer.driver_version = "570.1".into();
    fleet.report("n3", &newer);
    site.admin("gpus")
        .says("The driver differs among like nodes with NVIDIA A100-SXM4-40GB: 550.54.15 on n[1-2]; 570.1 on n3.");

    let odd = healthy("n4").with(0, |gpu| (gpu.name, gpu.serial) = ("=1+1".into(), "a,\"b".into()));
    fleet.report("n4", &odd);
    fleet.report("n4", &odd.with(0, Gpu::lose));
    fleet.report("n1", &healthy("n1").starting(Start::Fails(Error::VersionMismatch)));
    for (list, count) in [("gpus", 8), ("outages", 2)] {
        let text = site.admin(&format!("{list} --format csv")).exits(0).stdout;
        let (rows, json) = (csv_rows(&text), site.admin(&format!("{list} --format json")).json());
        assert_eq!((rows.len(), text.lines().count()), (count, count + 1));
        assert!(
            rows.iter().any(|row| row.iter().any(|it| it == "'=1+1") && row.iter().any(|it| it == "a,\"b")),
            "{text}"
        );
        let served = |format| site.get(&format!("/v1/{list}?hosts=n4&format={format}")).1;
        let of_n4 = site.admin(&format!("{list} n4 --format json")).json();
        assert_eq!(column(&serde_json::from_str(&served("")).unwrap(), "uuid"), column(&of_n4, "uuid"));
        assert!(served("CSV").contains("'=1+1") && !served("csv").contains("n1,"));
        assert_eq!([site.get(&format!("/v1/{list}?hosts=n*")).0, site.curl("", &format!("/v1/{list}")).0], [400, 401]);
        let mut header: Vec<_> = text.lines().next().unwrap().split(',').collect();
        header.sort_unstable();
        assert_eq!(header, json[0].as_object().unwrap().keys().collect::<Vec<_>>());
    }
    let states = column(&site.admin("gpus n1,n4 --format json").json(), "state");
    assert_eq!(states, json!(["unknown", "unknown", "lost", "ok"]));
    site.admin("ticket n1").says("The node is out since").says("driver-mismatch").says(&healthy("n1").gpus[1].uuid);
}

#[test]
fn a_forgotten_node_leaves_its_outages_and_history_names_who_gave_each_order() {
    let host = Host::local();
    let fleet = Fleet::start(&host, "", &["n1", "n2"]);
    let site = &fleet.site;
    fleet.report("n1", &healthy("n1").with(0, Gpu::lose));
    let as_alice = |order: &str| host.run(&format!("SUDO_USER=alice hwmuster {order} --config {CONFIG}")).exits(0);
    as_alice("forget 'n[1,7]'")
        .says("n1: forgotten. If its agent reports again, it comes back as a new node")
        .says("n7 has never");
    assert_eq!(column(&site.admin("nodes --format json").json(), "node"), json!(["n2"]));
    assert!(site.admin("outages n1 --format json").json()[0]["end"].is_string());
    site.admin("forget n1").exits(1).says("no node in n1 has reported");

    for order in ["hold n2", "release n2", "retire n2", "accept n2", "rename n2 n3"] {
        as_alice(order);
    }
    let (history, who) = (site.admin("history --format json").json(), format!("alice as {}", host.ok("id -un").trim()));
    let orders: Vec<_> = history.as_array().unwrap().iter().filter(|entry| entry["kind"] == "ordered").collect();
    assert!(orders.len() >= 6 && orders.iter().all(|order| order["by"] == who), "{orders:?}");
    site.admin("history").says(&format!("forgot n1 (ordered by {who})"));
    site.wait_for_log("forgot n1 (ordered by alice");
    fleet.report("n1", &healthy("n1"));
    assert!(!site.admin("history n1").says("first report").stdout.contains("lost"));
}
