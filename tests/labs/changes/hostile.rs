//! A node that says the worst it can in every field.

use serde_json::{Value, json};

use super::{cluster::Cluster, rigs::Rig};

const TEXT: &str =
    "x'\"; DROP TABLE jobs; -- ,slots=9 `touch /pwned` $(touch /pwned) \\\nNodeName=evil Include /pwned #\r\u{1b}[2J";

/// The JSON pointer of every string.
fn strings(value: &Value, at: &str) -> Vec<String> {
    match value {
        Value::String(_) => vec![at.to_owned()],
        Value::Array(items) => {
            items.iter().zip(0..).flat_map(|(item, n)| strings(item, &format!("{at}/{n}"))).collect()
        }
        Value::Object(map) => map.iter().flat_map(|(key, item)| strings(item, &format!("{at}/{key}"))).collect(),
        _ => Vec::new(),
    }
}

pub fn hostile_text_changes_only_its_own_node(rig: &dyn Rig) {
    let cluster = Cluster::init(rig, "").with(&["n1"]);
    let (site, host) = (&cluster.site, rig.host());
    let job = rig.submit("n1");
    cluster.gpu_of("n1", job);
    let definition = rig.definition("n1");

    let mut report = cluster.probe("n2");
    report["cpu_model"] = "".into();
    report["nics"] = json!([{ "pci": "0000:09:00.0", "name": "", "kind": "ethernet", "model": "", "local_cpus": "0" }]);
    report["findings"] = json!([{ "code": "", "severity": "warning", "message": "" }]);
    report["gpus"][0]["nearest_nic"] = "".into();
    // Each field either has a type that refuses the text, or takes it.
    let mut taken = 0;
    for pointer in strings(&report, "") {
        let mut attempt = report.clone();
        *attempt.pointer_mut(&pointer).unwrap() = format!("{pointer}{TEXT}").into();
        host.write("attempt.json", attempt.to_string());
        if host.run("hwmuster --probe --topology 2-cores-2-gpus.xml --expect attempt.json").code == Some(1) {
            assert_eq!(site.send(&attempt).0, 400, "{pointer}");
        } else {
            (report, taken) = (attempt, taken + 1);
        }
    }
    assert!(taken >= 15, "{report}");
    cluster.send(&report);
    site.wait_synced(&["n2"]);
    let on_hostile = rig.submit("n2");
    rig.granted(on_hostile);

    report["findings"][0]["severity"] = "fault".into();
    cluster.send(&report);
    cluster.wait_fenced("n2", "DROP TABLE");
    assert!(rig.runs(job) && rig.runs(on_hostile) && rig.fence("n1").is_none());
    assert_eq!(rig.definition("n1"), definition);
    site.admin("plan n1").exits(0);
    assert!(!host.file("/pwned").exists());
    let shown =
        ["nodes", "show n2", "history", "plan"].map(|command| site.admin(command).stdout).concat() + &site.log();
    assert!(!shown.contains(['\u{1b}', '\r']) && !shown.contains("\nNodeName=evil"), "{shown}");
}
