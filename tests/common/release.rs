//! What the last release left at a site, as `scripts/make-upgrade-fixtures.sh` saved it. That script lists the nodes.

use std::fs;

use serde_json::Value;

use super::site::Site;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/upgrade/fixtures");

/// Copies a scheduler's fixtures to the folder `released`, and puts their store, tokens and credential in place of the
/// site's own. The site keeps its CA, so that no key has to be committed.
pub fn install(site: &Site, scheduler: &str) {
    let host = site.host;
    fs::create_dir(host.file("released")).unwrap();
    for file in fs::read_dir(format!("{FIXTURES}/{scheduler}")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), host.file("released").join(file.file_name())).unwrap();
    }
    host.ok("rm site/state/inventory.db*; install -m 600 released/inventory.db site/state
             cat released/tokens.db >site/trust/tokens.db");
    let words = |file| host.read(file).split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    let (old, fresh) = (words("released/credential-without-ca"), words("credential"));
    host.write("credential", format!("{} {} {} {}\n", old[0], site.address, old[2], fresh[3]));
}

/// `nodes` and `history` must show all that the release showed.
#[track_caller]
pub fn assert_nothing_is_lost(site: &Site) {
    let before: Value = serde_json::from_str(&site.host.read("released/nodes.json")).unwrap();
    let now = site.admin("nodes --format json").json();
    let (before, now) = (before.as_array().unwrap(), now.as_array().unwrap());
    assert_eq!(before.len(), now.len());
    for (before, now) in before.iter().zip(now) {
        // Staleness depends on today's date, and the status is for people.
        for (key, value) in
            before.as_object().unwrap().iter().filter(|(key, _)| !["stale", "status"].contains(&&***key))
        {
            assert_eq!(&now[key], value, "{key} of {}", before["node"]);
        }
    }
    assert_history_is_kept(site);
}

#[track_caller]
pub fn assert_history_is_kept(site: &Site) {
    let history = site.admin("history").exits(0).stdout;
    let mut lines = history.lines();
    for old in site.host.read("released/history.txt").lines() {
        assert!(lines.any(|line| line.split_whitespace().eq(old.split_whitespace())), "no {old:?} in:\n{history}");
    }
}

/// Sends a `report` or a `heartbeat` of n1 or n2 as the released agent did: the same bytes, and its key exchange.
#[track_caller]
pub fn replay(site: &Site, node: &str, request: &str) {
    let host = site.host;
    fs::copy(format!("{FIXTURES}/{node}-{request}.json"), host.file("recorded.json")).unwrap();
    let options = "--curves X25519 --http1.1 --oauth2-bearer \"$(cut -d' ' -f3 credential)\" \
                   -H 'Content-Type: application/json' --data-binary @recorded.json";
    let (status, answer) = site.curl(options, &format!("/v1/{request}"));
    assert_eq!(status, 200, "{answer}");
    assert!(serde_json::from_str::<Value>(&answer).unwrap()["synced"].is_boolean(), "{answer}");
}
