//! `hwmuster doctor` on sound and broken installations. Its checks of real schedulers are in the systemd lab.

mod common;

use common::{
    data,
    host::{Host, Run},
    nvml::{Error, Nvml, Scenario, Start},
    site::{CONFIG, Site},
};

const FOUR: &str = "32-threads-4-gpus.xml";

fn node(host: &Host, credential: &str, options: &str) -> Run {
    host.run(&format!("hwmuster doctor --credential {credential} --topology {FOUR} {options}"))
}

#[test]
fn a_sound_site_passes_and_is_left_as_it_was() {
    let host = Host::local();
    let site = Site::init(&host, "").started();
    let both = node(&host, "credential", &format!("--node n1 --config {CONFIG}")).exits(0);
    both.says("may report as n1").says("agrees with the collector's").says("1 valid token").says("takes connections");
    assert_eq!(site.admin("nodes --format json").json(), serde_json::json!([]));
    assert!(!site.log().contains("refused"));
}

#[test]
fn each_problem_of_a_credential_comes_with_its_remedy() {
    let host = Host::local();
    let mut site = Site::init(&host, "");
    let check = |credential| node(&host, credential, "--node n1").exits(3);
    check("credential").says("cannot reach the collector").says("Start the collector");
    site.start();
    check("missing").says("cannot read the credential").says("hwmuster token create");
    host.ok("umask 077; head -c 150 credential >cut; cp credential open; chmod 644 open");
    check("cut").says("damaged or cut short");
    check("open").says("chmod o= open");
    node(&host, "credential", "--node stranger").exits(3).says("stranger is not in it");
    host.ok(&format!("hwmuster init --dir other --listen {}", site.address));
    host.ok("hwmuster token create n1 --config other/collector.toml --output foreign");
    check("foreign").says("for another collector");
    site.admin(&format!("token revoke {}", &host.read("credential").split(' ').nth(2).unwrap()[..8])).exits(0);
    check("credential").says("is revoked");
    site.admin("doctor").exits(3).says("none is valid");
}

#[test]
fn a_driver_that_fails_is_a_problem() {
    let host = Host::local();
    let _site = Site::init(&host, "").started();
    let broken = Scenario::of_topology(&data(FOUR)).starting(Start::Fails(Error::DriverNotLoaded));
    let options = format!("--node n1 {}", Nvml::install(&host, "n1", &broken).option());
    node(&host, "credential", &options).exits(3).says("PROBLEM  hardware      [driver-not-ready]");
}

#[test]
fn a_clock_that_differs_from_the_collectors_is_a_problem() {
    const ANSWER: &str = "HTTP/1.1 409 Conflict\r\ndate: Sat, 01 Jan 2000 00:00:00 GMT\r\ncontent-length: 38\r\n\r\n\
        {\"code\":\"unknown-digest\",\"message\":\"\"}";
    let host = Host::local();
    let site = Site::init(&host, "");
    common::canned::answer(&site, vec![ANSWER.into()]);
    node(&host, "credential", "--node n1").exits(3).says("differs from the collector's by").says("Synchronise");
}

#[test]
fn each_problem_of_the_collectors_host_comes_with_its_remedy() {
    let host = Host::local();
    let site = Site::init(&host, "");
    let check = || site.admin("doctor").exits(3);
    check().says("nothing listens on").says("systemctl enable --now hwmuster-collector");
    host.ok("chmod 644 site/trust/ca.key; rm site/trust/server.pem; echo rubbish >site/state/inventory.db");
    check().says("ca.key is open to every user").says("hwmuster certificate renew").says("can be moved away");
    site.set("collector", "scheduler = 'oar'");
    site.configure("[oar]\noar_conf = 'missing.conf'");
    check().says("cannot read OAR").says("missing.conf");
    site.configure("[[policy]]\ncores_per_gpus = 2");
    check().says("unknown field `cores_per_gpus`");
    site.admin("collector --check").exits(1).says("cores_per_gpus");
}
