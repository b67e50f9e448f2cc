//! The collector and the administrator's commands, without a scheduler.

mod common;

use std::os::unix::fs::PermissionsExt;

use common::{
    host::Host,
    site::{CONFIG, Site},
    wait_until,
};
use itertools::Itertools;
use serde_json::{Value, json};

const FOUR: &str = "32-threads-4-gpus.xml";

fn names(site: &Site) -> Vec<String> {
    let nodes = site.admin("nodes --format json").exits(0).json();
    nodes.as_array().unwrap().iter().map(|node| node["node"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn an_acknowledged_report_survives_a_kill_and_commands_need_no_collector() {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    ["n10", "n9"].into_iter().for_each(|node| site.push(node, FOUR));
    site.collector = None;
    assert_eq!(names(&site), ["n9", "n10"]);
    site.admin("nodes").exits(0).says("2 nodes: 2 sockets, 16 cores, 32 threads, 4 x Tesla M2090").says("n[9-10]");
    site.configure("[[policy]]\nhosts = 'n9'\ncores_per_gpu = 1");
    assert_eq!(site.admin("show n9 --format json").exits(0).json()["gpus"][1]["assigned_cpus"], "1,17");
    site.admin("show n11").exits(1).says("n11 has never reported");
    site.admin("plan").exits(0).says("no scheduler");
    site.admin("apply").exits(1).says("names no scheduler");

    let yaml = site.admin("nodes --format oar-yaml --core0 101").exits(0).stdout;
    let cores = yaml.lines().filter_map(|line| line.strip_prefix("  core: ")).map(|id| id.parse::<u32>().unwrap());
    assert_eq!(cores.collect_vec(), (101..=132).collect_vec());
}

#[test]
fn without_a_scheduler_the_boot_gate_waits_for_nothing() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    site.push("n1", FOUR);
    site.admin("hold n1").exits(0);
    site.agent(&format!("--node n1 --topology {FOUR} --wait-synced")).exits(0);
}

#[test]
fn bad_reports_get_a_clear_refusal_and_a_log_line() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let edited = |edit: fn(&mut Value)| {
        let mut report = site.report("n1", FOUR);
        edit(&mut report);
        json!({ "digest": "d", "report": report }).to_string().into_bytes()
    };
    for (body, status, cause) in [
        (b"{\"digest\":".to_vec(), 400, "malformed: EOF"),
        (edited(|report| report["node"] = "n1\nfake line".into()), 400, "is not a node name"),
        (edited(|report| report["cores"][0]["cpus"] = "0-4000000000".into()), 400, "is not a CPU list"),
        (edited(|report| report["gpus"][0]["device"] = "/dev/sda".into()), 400, "is not the device file of a GPU"),
        (edited(|report| report["gpus"][0]["local_cpus"] = "77".into()), 422, "not all in the node's cores"),
        (edited(|report| report["schema"] = 2.into()), 422, "it has schema 2"),
        (edited(|report| report["node"] = "login1".into()), 403, "login1 is not in it"),
        (vec![b' '; (1 << 20) + 1], 413, "the limit is 1048576 bytes"),
    ] {
        let answer = site.post("/v1/report", &body);
        assert!(answer.0 == status && answer.1.contains(cause), "{cause}: {answer:?}");
        site.wait_for_log(cause);
    }
    assert_eq!(site.post_with("guess", "/v1/report", &edited(|_| ())).0, 401);
    assert!(names(&site).is_empty());
    assert!(!site.log().contains("\nfake line"));
}

#[test]
fn tokens_are_hashed_listed_and_revoked_at_once() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    site.push("n1", FOUR);
    let credential = host.read("credential");
    assert_eq!(credential.lines().count(), 1);
    let (id, secret) = credential.split(' ').nth(2).unwrap().split_once('.').unwrap();
    host.run(&format!("grep -r {secret} site collector.log")).exits(1);
    for secret in ["site/trust/ca.key", "site/trust/tokens.db", "site/state/inventory.db"] {
        assert_eq!(host.file(secret).metadata().unwrap().permissions().mode() & 0o007, 0, "{secret}");
    }
    site.admin("token list").exits(0).says(id).says("n[1-999]");
    site.admin("token revoke 12345678").exits(1).says("no token has the id");
    site.admin(&format!("token revoke {id}")).exits(0);
    site.agent(&format!("--node n1 --topology {FOUR}")).exits(1).says("is revoked");
}

#[test]
fn short_and_long_names_are_one_node_and_two_domains_clash() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    site.push("n1", FOUR);
    site.push("n1.a", FOUR);
    site.agent(&format!("--node n1.b --topology {FOUR}")).exits(1).says("name clash: n1.b and the known node n1.a");
    assert_eq!(names(&site), ["n1"]);
    // A token for the other domain cannot get in by leaving the domain out.
    host.ok(&format!("hwmuster token create n1.b --config {CONFIG} >credential"));
    site.agent(&format!("--node n1 --topology {FOUR}")).exits(1).says("is not in it");
    site.admin("rename n1.a n1.b").exits(0);
    site.push("n1.b", FOUR);
    assert_eq!(names(&site), ["n1.b"]);
}

#[test]
fn a_backup_of_the_trust_folder_rebuilds_the_rest() {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    site.collector = None;
    host.ok("mv site/trust backup && rm -r site && mkdir site && mv backup site/trust");
    host.run(&format!("hwmuster init --dir site --listen {}", site.address)).exits(0).says("Kept the CA");
    host.run(&format!("hwmuster init --dir site --listen {}", site.address)).exits(1).says("exists already");
    site.start();
    site.push("n1", FOUR);
    assert_eq!(names(&site), ["n1"]);
}

#[test]
fn a_site_brings_its_own_certificate() {
    let host = Host::local();
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    host.ok(&format!(
        "{new} -subj /CN=ca -keyout ca.key -out ca.pem
         {new} -subj /CN=c -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key \
           -addext subjectAltName=DNS:collector.test -addext basicConstraints=CA:FALSE"
    ));
    let own = "--certificate own.pem --key own.key --ca ca.pem";
    host.run(&format!("hwmuster init --dir site --listen 127.0.0.1:1 {own}")).exits(1).says("agents would not trust");
    let site = Site::init(&host, &format!("{own} --advertise collector.test:1")).started();
    site.agent(&format!("--node n1 --topology {FOUR} --collector {}", site.address)).exits(0);
    assert!(!host.file("site/trust/ca.key").exists());
}

#[test]
fn configuration_mistakes_are_named_with_their_line() {
    let host = Host::local();
    let site = Site::init(&host, "");
    let good = host.read(CONFIG);
    for (addition, cause) in [
        ("[[policy]]\ncores_per_gpus = 2", "unknown field `cores_per_gpus`"),
        ("[[policy]]\nhosts = 'n[1-'", "is not a hostlist"),
        ("[oar]\nrows = 'socket'", "unknown variant `socket`"),
    ] {
        host.write(CONFIG, format!("{good}{addition}\n").replace('\n', "\r\n"));
        site.admin("collector").exits(1).says(&format!("line {}: ", good.lines().count() + 2)).says(cause);
    }
    host.write(CONFIG, good.replace('\n', "\r\n"));
    site.admin("nodes").exits(0);
}

#[test]
fn a_second_collector_and_a_newer_store_are_refused() {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    site.admin("collector").exits(1).says("another collector is running");
    assert_eq!(site.collector.as_mut().unwrap().end("TERM"), Some(0));
    rusqlite::Connection::open(host.file("site/state/inventory.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    site.admin("nodes").exits(1).says("a newer hwmuster wrote it");
}

#[test]
fn silence_is_logged_once_and_history_stays_bounded() {
    let host = Host::local();
    let site = Site::init(&host, "");
    site.set("safety", "stale_after = '2s'");
    let site = site.started();
    site.push("n1", FOUR);
    site.wait_for_log("n1: is stale");
    assert_eq!(site.admin("nodes --format json").json()[0]["stale"], true);

    let mut report = site.report("n2", FOUR);
    for round in 0..60 {
        let gpus = report["gpus"].as_array_mut().unwrap().iter_mut().zip(0..);
        gpus.for_each(|(gpu, n)| {
            (gpu["minor_assumed"], gpu["uuid"]) = (false.into(), format!("GPU-{round}-{n}").into())
        });
        assert_eq!(site.send(&report).0, 200);
    }
    let history = site.admin("history n2 --format json").exits(0).json();
    assert_eq!((history.as_array().unwrap().len(), &history[0]["kind"]), (200, &json!("swapped")));
    assert_eq!(site.log().matches("n1: is stale").count(), 1);
    site.push("n1", FOUR);
    site.wait_for_log("n1: reports again");
}

#[test]
fn the_odd_one_out_is_named_in_its_first_report() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    for n in 1..=8 {
        let mut report = site.report(&format!("n{n}"), FOUR);
        for gpu in report["gpus"].as_array_mut().unwrap() {
            (gpu["driver_version"], gpu["pcie"]) = (if n == 6 { "535" } else { "550" }.into(), json!({ "width": 16 }));
        }
        match n {
            7 => report["gpus"][2]["pcie"]["width"] = 4.into(),
            8 => drop(report["gpus"].as_array_mut().unwrap().pop()),
            _ => {}
        }
        assert_eq!(site.send(&report).0, 200);
    }
    let nodes = site.admin("nodes").exits(0).says("n6: odd one out: GPU driver: 535, where 7 siblings have 550");
    let nodes = nodes.says("n7: odd one out: PCIe width: x16 and x4").says("n8: odd one out: GPUs: 3");
    assert_eq!(nodes.stdout.matches("odd one").count(), 3);
    wait_until("a pass has seen them", || site.admin("nodes").stdout.contains("n[1-7]: in the inventory"));
}

#[test]
fn expect_compares_a_machine_with_a_good_one() {
    let host = Host::local();
    let probe = |file: &str| format!("hwmuster --probe --topology {}", common::data(file));
    host.ok(&format!("{} --node good --format json | sed 's/$/\\r/' >good.json", probe(FOUR)));
    host.run(&format!("{} --expect good.json", probe(FOUR))).exits(0);
    let run = host.run(&format!("{} --expect good.json", probe("gpus-1-and-2.xml"))).exits(3);
    run.says("GPUs: 3, expected 4").says("GPU 0000:05:00.0: none, expected Tesla M2090");
    host.run(&format!("{} --expect {}", probe(FOUR), common::data(FOUR))).exits(1).says("as a report from");
    host.ok(r#"sed -i '0,/"pci": "[^"]*"/s//"pci": "nowhere"/' good.json"#);
    let line = host.ok("grep -n nowhere good.json | cut -d: -f1");
    host.run(&format!("{} --expect good.json", probe(FOUR))).exits(1).says(&format!("at line {} ", line.trim()));
}
