//! A collector with its configuration and a credential, set up with the commands that an administrator types.

use std::{collections::BTreeMap, fs, net::TcpListener};

use serde_json::{Value, json};

use super::{
    data,
    host::{Daemon, Host, Run},
    lag, wait_until,
};

pub const CONFIG: &str = "site/collector.toml";
/// The hostlist of the file `credential`.
pub const HOSTS: &str = "n[1-999],node[1-999],node[01-09],node-[1-999],sim[1-999],guane[1-99]";

pub struct Site<'a> {
    pub host: &'a Host,
    pub address: String,
    pub collector: Option<Daemon<'a>>,
    /// What `init` printed.
    pub init: Run,
}

impl<'a> Site<'a> {
    /// Runs `init` with these further options and makes a credential. The collector is not started.
    pub fn init(host: &'a Host, options: &str) -> Self {
        // An address of its own, so that no other test can take the port before the collector does.
        let ip = format!("127.{}.{}.{}", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(2..255));
        let address = TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap().to_string();
        Self::init_at(host, &address, options)
    }

    pub fn init_at(host: &'a Host, address: &str, options: &str) -> Self {
        let init = host.run(&format!("hwmuster init --dir site --listen {address} {options}")).exits(0);
        host.ok(&format!("hwmuster token create '{HOSTS}' --config {CONFIG} >credential"));
        for file in fs::read_dir(data("")).unwrap().map(Result::unwrap).filter(|file| file.path().is_file()) {
            fs::copy(file.path(), host.file(file.file_name().to_str().unwrap())).unwrap();
        }
        Self { host, address: address.into(), collector: None, init }
    }

    /// A handle on the site that another value has set up, good for the administrator's commands.
    pub fn idle(host: &'a Host) -> Self {
        Self { host, address: String::new(), collector: None, init: Run::default() }
    }

    /// Starts the collector; one that is running is killed first.
    pub fn start(&mut self) {
        self.collector = None;
        let starts = || self.host.read("collector.log").matches("listening on").count();
        let before = starts();
        let mut collector = self.host.start("collector", &format!("hwmuster collector --config {CONFIG}"));
        wait_until("the collector listens", || {
            assert!(collector.is_running(), "the collector ended");
            starts() > before
        });
        self.collector = Some(collector);
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn log(&self) -> String {
        self.host.read("collector.log")
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the collector logs {text:?}"), || self.log().contains(text));
    }

    /// Adds lines to the end of the configuration. A running collector notices by itself.
    pub fn configure(&self, lines: &str) {
        self.host.write("next.toml", format!("{}\n{lines}\n", self.host.read(CONFIG)));
        fs::rename(self.host.file("next.toml"), self.host.file(CONFIG)).unwrap();
    }

    /// Adds keys to a table that the configuration already has.
    pub fn set(&self, table: &str, lines: &str) {
        let (config, header) = (self.host.read(CONFIG), format!("\n[{table}]\n"));
        assert!(config.contains(&header), "no [{table}] in {config}");
        self.host.write("next.toml", config.replacen(&header, &format!("{header}{lines}\n"), 1));
        fs::rename(self.host.file("next.toml"), self.host.file(CONFIG)).unwrap();
    }

    /// One of the administrator's commands: `plan n1`.
    pub fn admin(&self, command: &str) -> Run {
        self.collector.iter().for_each(|_| lag());
        self.host.run(&format!("hwmuster {command} --config {CONFIG}"))
    }

    /// For a configuration with `dumps = ['../fabric.txt']`.
    #[track_caller]
    pub fn take_dump(&self, fabric: &super::dumps::Fabric) {
        self.host.write("fabric.txt", fabric.dump());
        self.admin("topology --refresh").exits(0);
    }

    /// Runs an agent once. The files of `tests/data` are in the working directory.
    pub fn agent(&self, options: &str) -> Run {
        lag();
        self.host.run(&format!("hwmuster agent --once --credential credential {options}"))
    }

    #[track_caller]
    pub fn push(&self, node: &str, topology: &str) {
        self.agent(&format!("--node {node} --topology {topology}")).exits(0);
    }

    /// Waits until the collector has found the scheduler to match each of these nodes.
    #[track_caller]
    pub fn wait_synced(&self, nodes: &[&str]) {
        wait_until(&format!("{nodes:?} are in sync"), || {
            let all = self.admin("nodes --format json").json();
            let synced =
                |node: &&str| all.as_array().unwrap().iter().any(|n| n["node"] == *node && n["in_sync"] == true);
            nodes.iter().all(synced)
        });
    }

    /// A node's report, for a test to change and [`Self::send`].
    pub fn report(&self, node: &str, topology: &str) -> Value {
        self.host.run(&format!("hwmuster --probe --format json --node {node} --topology {topology}")).json()
    }

    /// Sends a report as an agent would, and gives the HTTP status and the answer.
    pub fn send(&self, report: &Value) -> (u16, String) {
        let envelope = json!({ "digest": format!("{:064x}", fastrand::u128(..)), "report": report });
        self.post("/v1/report", envelope.to_string().as_bytes())
    }

    pub fn post(&self, route: &str, body: &[u8]) -> (u16, String) {
        let credential = self.host.read("credential");
        self.post_with(credential.split(' ').nth(2).unwrap(), route, body)
    }

    pub fn post_with(&self, token: &str, route: &str, body: &[u8]) -> (u16, String) {
        self.host.write("body", body);
        let headers = format!("-H 'Content-Type: application/json' -H 'Authorization: Bearer {token}'");
        self.curl(&format!("--data-binary @body {headers}"), route)
    }

    pub fn curl(&self, options: &str, route: &str) -> (u16, String) {
        lag();
        let curl = "curl -sS --noproxy '*' --cacert site/trust/ca.pem -w '%{http_code}'";
        let mut answer = self.host.run(&format!("{curl} {options} 'https://{}{route}'", self.address)).stdout;
        (answer.split_off(answer.len() - 3).parse().unwrap(), answer)
    }

    /// Made when it is first needed.
    pub fn read_token(&self) -> String {
        if self.host.read("read-token").is_empty() {
            self.admin("token create --read >read-token").exits(0);
        }
        self.host.read("read-token").trim().to_owned()
    }

    pub fn get(&self, route: &str) -> (u16, String) {
        self.curl(&format!("--oauth2-bearer {}", self.read_token()), route)
    }

    /// By name and labels, without `hwmuster_`.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let text = self.get("/metrics").1;
        let samples = text.lines().filter_map(|line| line.strip_prefix("hwmuster_")?.rsplit_once(' '));
        samples.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
    }

    #[track_caller]
    pub fn wait_for_metrics(&self, expected: &[(&str, u32)]) {
        wait_until(&format!("the metrics have {expected:?}"), || {
            let metrics = self.metrics();
            expected.iter().all(|&(name, value)| metrics.get(name) == Some(&value.into()))
        });
    }
}
