//! The collector among clients that are slow, wrong or too fast, and the care of tokens and certificates.

mod common;

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
    sync::Arc,
    time::Duration,
};

use common::{
    data,
    host::Host,
    nvml::{Nvml, Scenario, Start},
    site::{CONFIG, Site},
    wait_until,
};
use itertools::Itertools;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::json;

const FOUR: &str = "32-threads-4-gpus.xml";

type Tls = StreamOwned<ClientConnection, TcpStream>;

fn connect(site: &Site) -> Tls {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(site.host.file("site/trust/ca.pem")).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = TcpStream::connect(&site.address).unwrap();
    socket.set_nodelay(true).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    StreamOwned::new(ClientConnection::new(Arc::new(config), socket.peer_addr().unwrap().ip().into()).unwrap(), socket)
}

fn token(site: &Site) -> String {
    site.host.read("credential").split(' ').nth(2).unwrap().to_owned()
}

fn head(route: &str, token: &str, length: usize) -> String {
    format!("POST {route} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n")
}

/// All that arrives until the collector closes the connection.
fn rest(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "the connection stays open");
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Sends the bodies as heartbeats on one connection, without waiting for answers, and gives the answers.
fn heartbeats(site: &Site, bodies: impl Iterator<Item = String>) -> String {
    let (mut stream, token) = (connect(site), token(site));
    let requests = bodies.map(|body| head("/v1/heartbeat", &token, body.len()) + &body).join("");
    stream.write_all((requests + "GET / HTTP/1.1\r\nConnection: close\r\n\r\n").as_bytes()).unwrap();
    rest(stream)
}

fn heartbeat(node: &str) -> String {
    json!({ "node": node, "digest": "none" }).to_string()
}

#[test]
fn idle_connections_from_a_nodes_own_address_do_not_keep_it_out() {
    let host = Host::local();
    let site = Site::init(&host, "");
    let collector = host.start("collector", &format!("prlimit --nofile=200 hwmuster collector --config {CONFIG}"));
    collector.wait_for_log("listening on");
    let mut idle = (0..240).map(|_| TcpStream::connect(&site.address).unwrap()).collect_vec();
    idle.iter_mut().step_by(2).for_each(|stream| stream.write_all(b"\x16\x03").unwrap());
    site.push("n1", FOUR);
    let log = collector.log();
    assert!((1..5).contains(&log.matches("closed a slow connection").count()), "once a minute: {log}");
    assert!(!log.contains("cannot accept"), "{log}");
}

#[test]
fn every_step_of_a_request_has_a_deadline() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let silent = TcpStream::connect(&site.address).unwrap();
    silent.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let (mut headers, mut body) = (connect(&site), connect(&site));
    headers.write_all(b"POST /v1/report HTTP/1.1\r\n").unwrap();
    body.write_all((head("/v1/report", &token(&site), 100) + "{").as_bytes()).unwrap();
    assert_eq!(rest(silent), "");
    assert!(!rest(headers).contains("200"));
    assert!(rest(body).contains("too-slow"));
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    for (token, length, answer) in [(token(&site), 2 << 20, " 413 "), ("wrong".into(), 1 << 20, " 401 ")] {
        let mut stream = connect(&site);
        stream.write_all((head("/v1/report", &token, length) + &" ".repeat(length)).as_bytes()).unwrap();
        assert!(rest(stream).contains(answer));
    }
    let mut stream = connect(&site);
    stream.write_all(format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(17_000)).as_bytes()).unwrap();
    assert!(rest(stream).contains(" 431 "));
}

#[test]
fn the_key_exchange_is_post_quantum() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let mut stream = connect(&site);
    stream.conn.complete_io(&mut stream.sock).unwrap();
    assert_eq!(stream.conn.negotiated_key_exchange_group().unwrap().name(), rustls::NamedGroup::X25519MLKEM768);
}

#[test]
fn the_rate_is_each_nodes_own_and_not_its_tokens_or_its_address() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let fleet = heartbeats(&site, (1..=600).map(|number| heartbeat(&format!("sim{number}"))));
    assert_eq!(fleet.matches("unknown-digest").count(), 600);
    let flood = heartbeats(&site, (0..600).map(|_| heartbeat("n1")));
    let (taken, _) = flood.split_once("429 Too Many Requests").unwrap();
    assert!(taken.matches("unknown-digest").count() >= 300 && flood.contains("retry-after: 1"));
    site.push("n2", FOUR);
    assert!((1..5).contains(&site.log().matches("n1 reports too often").count()), "once a minute");
}

#[test]
fn refusals_take_a_bounded_part_of_the_log_and_the_rest_are_counted() {
    let host = Host::local();
    let mut site = Site::init(&host, "").started();
    heartbeats(&site, (0..200).map(|number| heartbeat(&format!("stranger{number}"))));
    assert_eq!(site.collector.as_mut().unwrap().end("TERM"), Some(0));
    let log = site.log();
    let counts = log.lines().filter_map(|line| line.split_once("in the last minute: "));
    let counts = counts.map(|(_, count)| count.parse::<usize>().unwrap()).collect_vec();
    let logged = log.matches("refused a report").count();
    assert!(logged <= 30 * counts.len() && logged + counts.iter().sum::<usize>() == 200, "{log}");
}

#[test]
fn secrets_stay_out_of_logs_and_of_files_that_others_can_read() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    host.ok(&format!("umask 0; hwmuster token create n1 --config {CONFIG} >redirected"));
    site.admin("token create n1 --output saved").exits(0);
    for file in ["redirected", "saved", "site/trust/server.pem", "site/trust/ca.key"] {
        assert_eq!(host.file(file).metadata().unwrap().permissions().mode() & 0o007, 0, "{file}");
    }
    let token = token(&site);
    let (id, secret) = token.split_once('.').unwrap();
    site.push("n1", FOUR);
    let said = [site.admin(&format!("token revoke {id}")), site.agent("--node n1").exits(1), site.admin("token list")];
    assert!(!format!("{said:?}").contains(secret));
    assert_eq!(host.ok(&format!("grep -rlF {secret} .")), "./credential\n");
}

#[test]
fn a_credential_that_cannot_be_saved_leaves_no_valid_token() {
    let host = Host::local();
    let site = Site::init(&host, "");
    site.admin("token create lost1 --output missing/credential").exits(1).says("cannot write missing/credential");
    site.admin("token list").says("revoked  lost1");
}

#[test]
fn the_agent_uses_a_proxy_only_when_told_to() {
    let host = Host::local();
    let _site = Site::init(&host, "").started();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let variables = ["https_proxy", "HTTPS_PROXY", "all_proxy"]
        .map(|name| format!("{name}=http://{}", proxy.local_addr().unwrap()));
    let agent = format!(
        "env -u no_proxy -u NO_PROXY {} hwmuster agent --once --credential credential --node n1 --topology {FOUR}",
        variables.join(" ")
    );
    host.ok(&agent);
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
    let _agent = host.start("agent", &format!("{agent} --use-proxy"));
    wait_until("the proxy is asked", || proxy.accept().is_ok());
}

#[test]
fn token_certificate_and_ca_are_replaced_under_running_daemons() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let old = token(&site)[..8].to_owned();
    host.ok("cp credential old");
    let options = format!("--credential credential --node n1 --topology {FOUR} --interval 500ms");
    let agent = host.start("agent", &format!("hwmuster agent {options}"));
    agent.wait_for_log("the collector has the report");
    let served = || {
        let mut stream = connect(&site);
        stream.conn.complete_io(&mut stream.sock).unwrap();
        stream.conn.peer_certificates().unwrap()[0].clone()
    };
    let first = served();
    site.admin("certificate renew").exits(0);
    wait_until("the new certificate is served", || served() != first);

    site.admin("certificate switch-ca").exits(1).says("no next CA");
    site.admin("certificate next-ca").exits(0).says(&old);
    site.admin("token create 'n[1-2]' --output credential").exits(0);
    agent.wait_for_log("took up a new credential");
    let used = |line: &str| line.ends_with("n[1-2]") && line.matches('Z').count() == 2;
    wait_until("the new token is seen in use", || site.admin("token list").stdout.lines().any(used));
    site.admin("certificate switch-ca").exits(1).says("would be cut off").says(&old);
    site.admin(&format!("token revoke {old}")).exits(0);
    site.admin("certificate switch-ca").exits(0);
    wait_until("the next CA's certificate is served", || site.log().matches("serving a new certificate").count() == 2);

    site.push("n2", FOUR);
    host.run(&format!("hwmuster agent --once --credential old --node n1 --topology {FOUR}"))
        .exits(1)
        .says("UnknownIssuer");
    assert!(!agent.log().contains("will try again"), "{}", agent.log());
}

#[test]
fn the_collector_needs_no_ca_key_and_outlives_a_broken_certificate() {
    let host = Host::local();
    let mut site = Site::init(&host, "");
    host.ok("rm -r site/trust/ca.key site/state");
    site.start();
    host.write("site/trust/server.pem", "half a file");
    site.wait_for_log("The certificate in use stays in use");
    site.push("n1", FOUR);
}

#[test]
fn expiry_is_announced_by_the_collector_by_show_and_by_doctor() {
    let host = Host::local();
    let mut site = Site::init(&host, "");
    let key = rcgen::KeyPair::from_pem(&host.read("site/trust/ca.key")).unwrap();
    let issuer = rcgen::Issuer::from_ca_cert_pem(&host.read("site/trust/ca.pem"), &key).unwrap();
    let mut params = rcgen::CertificateParams::new([site.address.split(':').next().unwrap().to_owned()]).unwrap();
    params.not_after = time::OffsetDateTime::now_utc() + time::Duration::hours(20 * 24 - 12);
    host.write("site/trust/server.pem", params.signed_by(&key, &issuer).unwrap().pem() + &key.serialize_pem());
    site.start();
    site.wait_for_log("expires within 20 days");
    site.admin("certificate show").exits(3).says("expires within 20 days").says("hwmuster certificate renew");
    site.admin("doctor").exits(3).says("expires within 20 days");
    host.run(&format!("hwmuster doctor --credential credential --node n1 --topology {FOUR}")).exits(3).says("20 days");
    site.admin("certificate renew").exits(0);
}

#[test]
fn the_watchdog_is_fed_during_a_slow_probe_and_a_held_lock_and_children_cannot_feed_it() {
    let host = Host::local();
    let _site = Site::init(&host, "");
    let nvml = Nvml::install(&host, "n1", &Scenario::of_topology(&data(FOUR)).starting(Start::Hangs));
    let lock = fs::File::open(host.file("site/state")).unwrap();
    lock.lock().unwrap();
    let agent =
        format!("agent --credential credential --node n1 --topology {FOUR} --probe-timeout 1h {}", nvml.option());
    for (name, command) in [("collector", format!("collector --config {CONFIG}")), ("agent", agent)] {
        let socket = UnixDatagram::bind(host.file(name)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        let systemd = format!("NOTIFY_SOCKET={} WATCHDOG_USEC=200000 WATCHDOG_PID=$$", host.file(name).display());
        let daemon = host.start(name, &format!("env {systemd} hwmuster {command}"));
        let mut messages = std::iter::repeat_with(|| {
            let mut buffer = [0; 1024];
            let length = socket.recv(&mut buffer).unwrap();
            String::from_utf8_lossy(&buffer[..length]).trim().to_owned()
        });
        assert!(messages.any(|message| message == "READY=1"));
        assert!(messages.by_ref().filter(|message| message == "WATCHDOG=1").nth(20).is_some());
        if name == "agent" {
            wait_until("the driver is asked", || nvml.starts() == 1);
            let variables = fs::read_to_string(format!("/proc/{}/environ", nvml.processes()[0])).unwrap();
            assert!(variables.contains("PATH=") && !variables.contains("NOTIFY_") && !variables.contains("WATCHDOG_"));
        }
        daemon.signal("TERM");
        assert!(messages.any(|message| message == "STOPPING=1"));
    }
}
