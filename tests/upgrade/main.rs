//! The last release's store, tokens and agent with this collector. The labs do the same with each scheduler.

#[path = "../common/mod.rs"]
mod common;

use std::env;

use rusqlite::{Connection, OpenFlags, types::Value};

use common::{host::Host, release, site::Site};

fn open(host: &Host, path: &str) -> Connection {
    Connection::open_with_flags(host.file(path), OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap()
}

fn format_of(db: &Connection) -> u32 {
    db.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

fn rows(db: &Connection, table: &str) -> Vec<Vec<Value>> {
    let mut query = db.prepare(&format!("SELECT * FROM {table} ORDER BY 1, 2")).unwrap();
    let columns = query.column_count();
    query.query_map([], |row| (0..columns).map(|n| row.get(n)).collect()).unwrap().map(Result::unwrap).collect()
}

#[test]
fn each_store_opens_whole() {
    for scheduler in ["slurm", "oar", "gridengine"] {
        let host = Host::local();
        let site = Site::init(&host, "");
        release::install(&site, scheduler);
        release::assert_nothing_is_lost(&site);
        site.admin("show n8 --format json").says("GPU-n8-4");
    }
}

#[test]
fn the_migration_leaves_a_copy_to_go_back_to() {
    let host = Host::local();
    let site = Site::init(&host, "");
    release::install(&site, "slurm");
    // The copy is made once, and nothing later reaches it.
    site.admin("hold n1").exits(0);
    site.admin("nodes");
    assert_eq!(format_of(&open(&host, "site/state/inventory.db")), 5);
    assert_eq!(host.ok("stat -c %a site/state/inventory.db.format1"), "600\n");

    // The one file is all that going back needs.
    host.ok("cp site/state/inventory.db.format1 copy.db");
    let (copy, original) = (open(&host, "copy.db"), open(&host, "released/inventory.db"));
    assert_eq!((format_of(&copy), format_of(&original)), (1, 1));
    for table in ["nodes", "makes", "machines", "history"] {
        assert_eq!(rows(&copy, table), rows(&original, table), "{table}");
    }
}

#[test]
fn nothing_is_converted_under_a_running_collector() {
    let host = Host::local();
    let site = Site::init(&host, "");
    release::install(&site, "slurm");
    let collector = std::fs::File::create(host.file("site/state/collector.lock")).unwrap();
    collector.lock().unwrap();
    site.admin("nodes").exits(1).says("restart that first");
    assert_eq!(format_of(&open(&host, "site/state/inventory.db")), 1);
}

/// `HWMUSTER_RELEASED` may name the released binary, whose agent is then run too.
#[test]
fn the_released_agent_still_reports() {
    let host = Host::local();
    let mut site = Site::init(&host, "");
    release::install(&site, "slurm");
    assert_eq!(format_of(&open(&host, "released/tokens.db")), 2);
    site.start();
    let listed = |node: &str, key: &str| site.admin(&format!("nodes {node} --format json")).json()[0][key].clone();
    for (node, request) in [("n1", "heartbeat"), ("n2", "report")] {
        let last_seen = listed(node, "last_seen");
        release::replay(&site, node, request);
        assert_ne!(listed(node, "last_seen"), last_seen);
        assert!(["faults", "differences"].iter().all(|key| listed(node, key) == serde_json::json!([])));
    }
    release::replay(&site, "n2", "heartbeat");

    // This release's agent takes the old credential, whose token is still only for its own nodes.
    let machine = "--topology 2-cores-2-gpus.xml --node";
    site.agent(&format!("{machine} n10")).exits(1).says("is not in it");
    if let Some(binary) = env::var_os("HWMUSTER_RELEASED") {
        std::os::unix::fs::symlink(std::path::absolute(binary).unwrap(), host.file("hwmuster-released")).unwrap();
        host.ok(&format!("./hwmuster-released agent --once --wait-synced --credential credential {machine} n9"));
        assert_eq!(listed("n9", "gpus"), 2);
    }
    site.agent(&format!("{machine} n9")).exits(0);
    assert_eq!(listed("n9", "gpus"), 2);
}
