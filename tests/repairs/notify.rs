use serde_json::json;

use super::{
    Fleet,
    common::{
        alerts::{self, NOTIFY},
        host::Host,
        nvml::Gpu,
        site::{CONFIG, Site},
        wait_until,
    },
    healthy,
    webhook::{HANGS, SECRET, Webhook},
};

#[test]
fn a_fault_and_its_end_are_told_once_and_a_nodes_text_is_data() {
    let host = Host::local();
    let fleet = Fleet::start(&host, NOTIFY, &[]);
    let good = healthy("n1").with(1, |gpu| gpu.name = "$(touch hit) `touch hit` <!channel>".into());
    fleet.report("n1", &good);
    (0..2).for_each(|_| fleet.report("n1", &good.with(1, Gpu::lose)));
    let fault = alerts::wait_for(&host, "fault", "n1");
    let (card, gpu) = (&fault["gpus"][0], &good.gpus[1]);
    assert_eq!(json!([card["pci"], card["uuid"], card["serial"]]), json!([gpu.pci, gpu.uuid, gpu.serial]));
    assert_eq!((&fault["findings"], &fault["jobs"]), (&json!(["gpu-lost"]), &json!(null)));
    assert!(fault["next_step"].as_str().unwrap().contains("`hwmuster accept n1 --config /"), "{fault}");

    fleet.heal("n1", &good);
    assert_eq!(alerts::wait_for(&host, "back-in-service", "n1")["gpus"], fault["gpus"]);
    let messages = alerts::messages(&host);
    assert_eq!(alerts::events(&host, "n1").len(), 2);
    assert_ne!(messages[0]["id"], messages[1]["id"]);
    assert!(messages[0]["text"].as_str().unwrap().starts_with("hwmuster: fault on `n1`\n```\nn1: GPU 0000:"));
    assert!(messages[0]["text"].as_str().unwrap().contains("It has no fence of ours.") && fault["fenced"] == false);
    assert!(!host.file("site/hit").exists());
}

#[test]
fn new_hardware_and_silence_are_told_but_no_held_node_and_no_event_that_is_left_out() {
    let host = Host::local();
    let mut fleet = Fleet::start(&host, &format!("{NOTIFY}\nevents = ['silent', 'approval']"), &["n2", "n1"]);
    fleet.report("n2", &healthy("n2").with(0, Gpu::lose));
    fleet.site.admin("hold n2").exits(0);
    let mut report = fleet.site.report("n1", &format!("{} {}", super::TOPOLOGY, fleet.nvml.option()));
    report["memory_mib"] = (1 << 20).into();
    fleet.site.send(&report);
    assert!(alerts::wait_for(&host, "approval", "n1")["message"].as_str().unwrap().contains("more memory"));
    fleet.site.set("safety", "stale_after = '2s'");
    fleet.site.start();
    alerts::wait_for(&host, "silent", "n1");
    assert!(alerts::events(&host, "n2").is_empty());
    fleet.site.admin("release n2").exits(0);
    alerts::wait_for(&host, "silent", "n2");
}

#[test]
fn a_rack_is_one_message_which_outlasts_a_crash_and_a_dead_webhook() {
    let (host, webhook) = (Host::local(), Webhook::start(HANGS));
    let nodes = ["n1", "n2", "n3", "n4", "n5", "n6"];
    let mut fleet = Fleet::start(&host, &format!("{NOTIFY}\nwebhook = '{}'\ntimeout = '1h'", webhook.url), &nodes);
    host.ok(&format!("sed -i \"s/^wait = .*/wait = '1h'/\" {CONFIG}"));
    fleet.site.wait_for_log("reloaded");
    nodes.iter().for_each(|node| fleet.report(node, &healthy(node).with(0, Gpu::lose)));
    fleet.site.collector = None;
    host.ok(&format!("sed -i \"s/^wait = .*/wait = '1s'/\" {CONFIG}"));
    fleet.site.start();
    alerts::wait_for(&host, "fault", "n6");
    wait_until("the webhook is tried", || !webhook.answered(HANGS).is_empty());
    assert_eq!(alerts::messages(&host)[0]["nodes"], "n[1-6]");

    // It hangs, and neither reports nor the command wait for it.
    fleet.heal("n1", &healthy("n1"));
    alerts::wait_for(&host, "back-in-service", "n1");
    webhook.answer(503);
    assert_eq!(fleet.site.collector.as_mut().unwrap().end("TERM"), Some(0));
    fleet.site.start();
    fleet.site.wait_for_log("cannot notify through the webhook of [notify]: it answers 503");
    fleet
        .site
        .wait_for_metrics(&[("notify_failing{channel=\"webhook\"}", 1), ("notify_failing{channel=\"command\"}", 0)]);
    let page = fleet.site.get("/").1;
    assert!(page.contains("it answers 503") && !page.contains(SECRET));
    let doctor = fleet.site.admin("doctor").exits(3).says("the webhook has not taken 2 messages");
    let doctor = doctor.says("every user can read the webhook's address");

    webhook.answer(200);
    fleet.site.wait_for_log("the webhook of [notify] works again");
    let mut through_command = alerts::messages(&host);
    through_command.dedup();
    assert_eq!(webhook.answered(200), through_command);
    assert_eq!(webhook.answered(200)[0], webhook.answered(HANGS)[0]);
    let history = fleet.site.admin("history").stdout;
    assert!([fleet.site.log(), doctor.stdout, doctor.stderr, history].iter().all(|text| !text.contains(SECRET)));
}

#[test]
fn a_message_that_the_command_refuses_keeps_no_other_back() {
    let host = Host::local();
    host.write(
        "picky",
        "cat >last; if grep -q 'on `n1' last && [ ! -e mended ]; then echo no n1; exit 7; fi; cat last >>../alerts",
    );
    let fleet = Fleet::start(&host, "[notify]\nwait = '1s'\ncommand = 'sh ../picky'", &["n1", "n2"]);
    fleet.report("n1", &healthy("n1").with(0, Gpu::lose));
    fleet.site.wait_for_log("it ended with exit status 7, after the words \"no n1\"");
    fleet.report("n2", &healthy("n2").with(0, Gpu::lose));
    alerts::wait_for(&host, "fault", "n2");
    host.write("site/mended", "");
    alerts::wait_for(&host, "fault", "n1");
}

#[test]
fn the_settings_are_checked_and_only_a_test_sends_anything() {
    let (host, webhook) = (Host::local(), Webhook::start(200));
    let site = Site::init(&host, "").started();
    let plain = host.read(CONFIG);
    let with = |keys: &str| host.write(CONFIG, format!("{plain}\n[notify]\n{keys}\n"));
    for (keys, cause) in [
        (format!("webhook = 'chat.example/{SECRET}'"), "is not an address such as"),
        (format!("webhok = 'https://chat.example/{SECRET}'"), "unknown field `webhok`"),
        (format!("command = 'https://chat.example/{SECRET}'"), "(an address) is missing"),
        (format!("wait = 'https://chat.example/{SECRET}'"), "expected a duration"),
        ("command = ' '".into(), "the command is empty"),
        ("command = 'echo \"a'".into(), "the shell cannot read it"),
        ("command = './collector.toml -x'".into(), "./collector.toml is missing, or cannot be run"),
        ("[[policy]]\nrepair_check = 'no-such-program'".into(), "a repair_check: no-such-program is missing"),
    ] {
        with(&keys);
        assert!(!site.admin("collector --check").exits(1).says(cause).stderr.contains(SECRET));
        assert!(!site.admin("doctor").exits(3).says(cause).stdout.contains(SECRET));
    }
    with(&format!("command = '''\r\ncat >>../alerts\r\n'''\r\nwebhook = '{}'", webhook.url));
    host.ok(&format!("chmod 600 {CONFIG}"));
    site.admin("collector --check").exits(0);
    site.admin("doctor").exits(0).says("the webhook takes connections");
    assert!(alerts::messages(&host).is_empty() && webhook.answered(200).is_empty());
    site.admin("doctor --notify").exits(0);
    assert!([alerts::messages(&host), webhook.answered(200)].iter().all(|told| told[0]["event"] == "test"));
    webhook.answer(302);
    site.admin("doctor --notify").exits(3).says("it answers 302");

    // The collector is a server whose certificate only its own CA vouches for.
    with(&format!("webhook = 'https://{}/{SECRET}'", site.address));
    let doctor = |variables| host.run(&format!("{variables} hwmuster doctor --notify --config {CONFIG}")).exits(3);
    assert!(!doctor("").says("invalid peer certificate").stdout.contains(SECRET));
    doctor("SSL_CERT_FILE=site/trust/ca.pem").says("it answers 404");
}
