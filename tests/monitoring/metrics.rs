//! The metrics, the health route and the JSON logs.

use std::net::TcpListener;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    FOUR,
    common::{
        host::Host,
        site::{CONFIG, Site},
        wait_until,
    },
    faults::{finding, send},
};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

pub fn counts_follow_the_fleet_and_no_series_comes_late() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let at_start = site.metrics();
    let mut events = at_start.iter().filter(|(name, _)| name.contains("_total") || name.starts_with("nodes"));
    assert!(events.all(|(_, value)| *value == 0.0), "{at_start:#?}");

    ["n1", "n2", "n3", "n4"].into_iter().for_each(|node| site.push(node, FOUR));
    let mut report = site.report("n2", FOUR);
    report["gpus"][0]["state"] = "lost".into();
    report["gpus"][1]["defects"] = json!(["uncorrectable-memory"]);
    site.send(&report);
    site.admin("retire n4").exits(0);
    site.send(&site.report("stranger", FOUR));
    site.post("/v1/heartbeat", br#"{"node": "n1", "digest": "other"}"#);
    site.curl("", "/");
    site.curl("-u me:wrong", "/");
    site.wait_for_metrics(&[
        ("nodes{state=\"ok\"}", 2),
        ("nodes{state=\"faulty\"}", 1),
        ("nodes{state=\"retired\"}", 1),
        ("gpus{state=\"ok\"}", 10),
        ("gpus{state=\"lost\"}", 1),
        ("gpus{state=\"unhealthy\"}", 1),
        ("reports_total{kind=\"full\"}", 5),
        ("refusals_total{reason=\"forbidden\"}", 1),
        ("refusals_total{reason=\"read-denied\"}", 1),
        ("store_write_errors_total", 0),
        ("config_valid", 1),
    ]);
    site.set("safety", "stale_after = '1s'");
    site.wait_for_metrics(&[("nodes_stale", 3), ("nodes{state=\"stale\"}", 2)]);
    site.configure("nonsense");
    site.wait_for_metrics(&[("config_valid", 0)]);
    assert!(site.get("/").1.contains("The last good configuration stays in force"));

    let metrics = site.metrics();
    let fixed = metrics.keys().filter(|name| !name.starts_with("node_finding{"));
    assert_eq!(fixed.collect_vec(), at_start.keys().collect_vec());
    let since_start = |name: &str| metrics[name] - metrics["start_timestamp_seconds"];
    assert!(since_start("pass_last_success_timestamp_seconds") >= 0.0 && metrics["pass_duration_seconds_count"] > 0.0);
    let years = |name| {
        (since_start(&format!("certificate_expiry_timestamp_seconds{{certificate=\"{name}\"}}")) / 31_536e3).round()
    };
    assert_eq!([years("collector"), years("ca")], [10.0, 30.0]);
}

pub fn health_fails_while_reports_cannot_be_stored() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    assert_eq!(site.curl("", "/health"), (200, r#"{"status":"ok"}"#.into()));
    let store = rusqlite::Connection::open(host.file("site/state/inventory.db")).unwrap();
    store.execute_batch("ALTER TABLE nodes RENAME TO hidden").unwrap();
    assert_eq!(site.send(&site.report("n1", FOUR)).0, 503);
    let (status, answer) = site.curl("", "/health");
    let expected = json!({ "status": "failing", "cause": "the collector cannot store reports" });
    assert_eq!((status, answer.parse::<Value>().unwrap()), (503, expected));
    site.wait_for_metrics(&[("healthy", 0), ("inventory_readable", 0), ("store_write_errors_total", 1)]);
    assert!(!site.metrics().keys().any(|name| name.starts_with("nodes")), "unknown is not zero");
    assert_eq!(site.get("/").0, 503);

    store.execute_batch("ALTER TABLE hidden RENAME TO nodes").unwrap();
    site.push("n1", FOUR);
    assert_eq!(site.curl("", "/health").0, 200);
}

pub fn both_daemons_log_json_on_request() {
    let host = Host::local();
    let site = Site::init(&host, "");
    let objects = |log: &str| log.lines().map(|line| line.parse::<Value>().expect(line)).collect_vec();
    let agent = |node| site.agent(&format!("--log-format json --node {node} --topology {FOUR}"));
    let last_words = objects(&agent("n1").exits(1).stderr).pop().unwrap();
    assert!(last_words["level"] == "ERROR" && last_words["message"].as_str().unwrap().contains(&site.address));

    let collector =
        host.start("collector", &format!("env HWMUSTER_LOG_FORMAT=json hwmuster collector --config {CONFIG}"));
    collector.wait_for_log("listening on");
    let agents = objects(&agent("n1").exits(0).stderr);
    assert_eq!((&agents[0]["kind"], &agents[0]["code"]), (&json!("finding"), &json!("minors-assumed")));
    for lines in [agents, objects(&collector.log())] {
        let line = lines.iter().find(|line| line["kind"] == "reported").unwrap();
        assert_eq!((&line["node"], &line["level"]), (&json!("n1"), &json!("INFO")));
        assert!(humantime::parse_rfc3339(line["timestamp"].as_str().unwrap()).is_ok());
    }
    let text = site.agent(&format!("--node n2 --topology {FOUR}")).exits(0).stderr;
    assert!(text.contains("INFO n2: the collector has") && text.ends_with("Tesla M2090\n"), "{text}");
}

pub fn promtool_accepts_the_metrics_and_the_rules() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    send(&site, "n1", |report| report["findings"] = json!([finding("fault", "driver-mismatch")]));
    let metrics = site.get("/metrics").1;
    host.write("metrics", &metrics);
    host.ok("promtool check metrics <metrics");
    let rules = format!("{REPOSITORY}/packaging/examples/prometheus-alerts.yml");
    host.ok(&format!("promtool check rules {rules}; promtool test rules {REPOSITORY}/tests/monitoring/alerts.yml"));
    for name in host.ok(&format!("grep -o 'hwmuster_[a-z_]*' {rules}")).lines() {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "a rule uses {name}");
    }
    let manual = std::fs::read_to_string(format!("{REPOSITORY}/docs/monitoring.md")).unwrap();
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE hwmuster_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "the manual lacks {name}");
    }
}

pub fn prometheus_scrapes_with_the_documented_job() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    site.push("n1", FOUR);
    let manual = std::fs::read_to_string(format!("{REPOSITORY}/docs/monitoring.md")).unwrap();
    let job = manual.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    let job = job.replace("head.example.org:7443", &site.address);
    host.write("prometheus.yml", format!("global: {{scrape_interval: 2s}}\n{job}"));
    host.ok(&format!(
        "cp site/trust/ca.pem hwmuster-ca.pem; cp {REPOSITORY}/packaging/examples/prometheus-alerts.yml ."
    ));
    site.admin("token create --read --output hwmuster.token").exits(0);
    let address = TcpListener::bind((site.address.split(':').next().unwrap(), 0)).unwrap().local_addr().unwrap();
    let options = format!("--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}");
    let _server = host.start("prometheus", &format!("prometheus {options}"));
    wait_until("Prometheus has the GPUs", || {
        let query = format!("curl -s --noproxy '*' http://{address}/api/v1/query -d 'query=sum(hwmuster_gpus)'");
        host.run(&query).stdout.parse::<Value>().is_ok_and(|answer| answer["data"]["result"][0]["value"][1] == "4")
    });
}
