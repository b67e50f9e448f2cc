//! The checks of a node: its probe, its credential, and the way to the collector.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use super::{Check, Checks, Verdict};
use crate::{
    agent::{Client, Route, read_credential},
    collector::expiry::Validity,
    hardware::{NodeName, Severity},
    probe::{
        self, Prober, Purpose,
        events::{self, Saved, Xids},
    },
};

/// Only certificates depend on the node's clock, but logs that disagree by more are hard to read together.
const SKEW: Duration = Duration::from_secs(60);
const NEW_CREDENTIAL: &str =
    "On the collector's host, run `hwmuster token create HOSTLIST --output FILE`, and copy that file here";
const SET_CLOCK: &str = "Synchronise both clocks; `timedatectl` shows which is not";

pub fn node(credential: &Path, route: Route, probe: probe::Options) -> Result<Vec<Check>> {
    let mut checks = Checks::default();
    let name = hardware(&mut checks, probe.clone());
    kernel_log(&mut checks, &probe);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(link(
        &mut checks,
        credential,
        route,
        name,
    ));
    Ok(checks.0)
}

fn hardware(checks: &mut Checks, probe: probe::Options) -> Option<NodeName> {
    let given = probe.node.clone();
    let Some(report) = checks.need(
        "probe",
        Prober::new(probe).with_purpose(Purpose::Inspection).probe(),
        "Mend that until `hwmuster --probe` works",
    ) else {
        return given;
    };
    checks.fine("probe", format!("{}: {}", report.node, report.hardware.summary()));
    for finding in &report.findings {
        let verdict = if finding.severity == Severity::Fault { Verdict::Problem } else { Verdict::Note };
        checks.say(verdict, "hardware", format!("[{}] {}", finding.code, finding.message));
    }
    Some(report.node)
}

/// Without the log the rest works, so its absence is no problem.
fn kernel_log(checks: &mut Checks, probe: &probe::Options) {
    const TOPIC: &str = "kernel log";
    const MISSED: &str = "Without it, Xids go unreported, and what NVML shows of a sick GPU waits for the next probe";
    const RIGHT: &str = "Opening /dev/kmsg takes CAP_SYSLOG where kernel.dmesg_restrict is 1. systemd opens it for the \
                         packaged agent, unless the machine has none, as in a container";
    let boot_id = events::boot_id();
    let Ok(Some(xids)) = Xids::open(probe, boot_id.clone()) else { return };
    let state = match (Saved::read(boot_id.as_ref()), xids.log()) {
        (Some(saved), _) if saved.reads_log => return checks.fine(TOPIC, "the agent reads it, and wakes on an Xid"),
        (Some(_), _) => "the agent cannot read it".into(),
        (None, Ok(_)) => "this command can read it, but the agent's service has not run since the boot".into(),
        (None, Err(error)) => format!("{error:#}, and the agent's service has not run since the boot"),
    };
    checks.say(Verdict::Note, TOPIC, format!("{state}. {MISSED}. {RIGHT}"));
}

async fn link(checks: &mut Checks, path: &Path, route: Route, name: Option<NodeName>) -> Option<()> {
    let unreadable = path.exists() && std::fs::File::open(path).is_err();
    let remedy = if unreadable { "Run `hwmuster doctor` as root" } else { NEW_CREDENTIAL };
    let credential = checks.need("credential", read_credential(path), remedy)?;
    checks.secret("credential", path);
    let authorities = credential.authorities.clone();
    let client = checks.need("credential", Client::new(credential, route, None), NEW_CREDENTIAL)?;
    let name = name?;
    let contact = client.contact(&name).await;
    let remedy = contact.as_ref().err().map_or("", |error| remedy_for(&error.to_string()));
    let contact = checks.need("collector", contact, remedy)?;
    checks.fine("collector", format!("it answers at {}", client.address));
    match contact.refusal {
        None => checks.fine("credential", format!("its token may report as {name}")),
        Some(refusal) if ["unauthorised", "forbidden"].contains(&refusal.code.as_str()) => {
            checks.problem("credential", refusal.message, NEW_CREDENTIAL);
        }
        Some(refusal) => checks.problem("collector", refusal.message, "Run `hwmuster doctor` on the collector's host"),
    }
    let skew = SystemTime::now().duration_since(contact.clock?).unwrap_or_else(|behind| behind.duration());
    if skew > SKEW {
        let skew = humantime::format_duration(Duration::from_secs(skew.as_secs()));
        checks.problem("clock", format!("it differs from the collector's by {skew}"), SET_CLOCK);
    } else {
        checks.fine("clock", "it agrees with the collector's");
    }
    let validities = Validity::of_chain(&[contact.certificate?], &authorities).ok()?;
    checks.validities(&validities, "Run `hwmuster certificate show` on the collector's host");
    Some(())
}

/// The HTTP library hands over the cause only as text.
fn remedy_for(failure: &str) -> &'static str {
    const REMEDIES: [(&str, &str); 6] = [
        ("not valid yet", SET_CLOCK),
        ("expired", "Check this node's clock. If it is right, run `hwmuster certificate show` on the collector's host"),
        (
            "not valid for name",
            "The collector advertises another name now. Give `--collector` that name, or make a new credential",
        ),
        (
            "certificate",
            "The credential is for another collector or an earlier CA. Make a new one with `hwmuster token create HOSTLIST`",
        ),
        ("lookup", "Make that name resolve on this node, or give `--collector ADDRESS:PORT`"),
        ("refused", "Start the collector, and check `listen` in its configuration"),
    ];
    let known = REMEDIES.iter().find(|(sign, _)| failure.contains(sign));
    known.map_or("Check the route and the firewalls between this node and that port", |(_, remedy)| remedy)
}
