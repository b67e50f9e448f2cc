use std::sync::Arc;

use super::*;
use crate::{
    collector::{gpus, outages::Condition, reconcile::Fencing},
    drift::{Node, Time},
    hardware::{Minor, sample},
    scheduler::FenceKind,
};

fn empty() -> (tempfile::TempDir, Config, Store) {
    let dir = tempfile::tempdir().unwrap();
    let text = "[collector]\nlisten = '127.0.0.1:1'\nadvertise = 'a:1'\n";
    let config = Config::parse(text, &dir.path().join("collector.toml")).unwrap();
    let store = Store::open(&config).unwrap();
    (dir, config, store)
}

#[test]
fn nodes_come_back_whole_and_share_a_model_for_as_long_as_they_have_it() {
    let (_dir, config, store) = empty();
    let models = || store.query("SELECT 1 FROM makes", [], |_| Ok(())).unwrap().len();
    let report = |name: &str, minor| {
        let mut report = sample::report(name, 2, &[1]);
        let gpu = &mut report.hardware.gpus[0];
        (gpu.uuid, gpu.minor) = (Some(format!("GPU-{name}").into()), Some(Minor(minor)));
        report
    };
    let mut nodes = ["n10", "n9"].map(|name| Node::first(report(name, 0), None, Time(0), &config.safety).0);
    nodes.iter().for_each(|node| store.admit(&node.watch.name).and_then(|_| store.save(node)).unwrap());
    let stored = store.nodes().unwrap().0;
    assert_eq!(stored[0].accepted.hardware(), report("n9", 0).hardware);
    assert_eq!(store.group_sizes().unwrap().into_values().collect::<Vec<_>>(), [2]);
    assert!(Arc::ptr_eq(&stored[0].accepted.model, &stored[1].accepted.model));

    for node in &mut nodes {
        node.hear(Some(report(node.watch.name.as_str(), 1)), None, (Time(0), Time(1)), &config.safety);
        store.save(node).unwrap();
        // Another connection has nothing cached.
        let read = Store::open(&config).unwrap().node(&node.watch.name).unwrap();
        assert_eq!((read.latest, read.accepted), (node.latest.clone(), node.accepted.clone()));
        assert_eq!((read.earlier.len(), &read.earlier), (1, &node.earlier));
    }
    assert_eq!(store.nodes().unwrap().0[0].earlier, [report("n9", 0).hardware.into()]);
    store.save_departure(Some(Departure::Begun)).unwrap();
    nodes.iter().for_each(|node| store.forget_earlier(&node.watch).unwrap());
    assert_eq!(models(), 2);
    store.save_departure(Some(Departure::Complete)).unwrap();
    for (node, left) in nodes.iter().zip([2, 1]) {
        store.forget_earlier(&node.watch).unwrap();
        assert_eq!(models(), left);
    }
}

#[test]
fn outages_are_bounded_and_planned_ones_push_out_no_failure() {
    let (_dir, config, store) = empty();
    let node = Node::first(sample::report("n1", 2, &[1]), None, Time(0), &config.safety).0;
    let fences = [FenceKind::Fault, FenceKind::BurnIn].map(|kind| [Some(kind), None].repeat(150)).concat();
    let follow = |(shown, time)| {
        let mut fencing = Fencing::default();
        fencing.shown = shown;
        store.follow_outages(&Condition { node: &node, fencing: &fencing, last_heard: None, now: Time(time) })
    };
    store.atomically(|| fences.into_iter().zip(0..).try_for_each(follow)).unwrap();
    let outages = store.outages().unwrap();
    assert_eq!((outages.len(), store.fault_outages().unwrap().len(), outages[0].start), (200, 100, Time(100)));
}

#[test]
fn the_list_of_gpus_can_begin_at_any_row() {
    let (_dir, config, store) = empty();
    for (name, gpus) in [("n1", 2), ("n2", 0), ("n3", 1), ("n4", 2), ("n5", 2)] {
        let node = Node::first(sample::report(name, 2, &[gpus]), None, Time(0), &config.safety).0;
        store.admit(&node.watch.name).and_then(|_| store.save(&node)).unwrap();
    }
    let (records, hosts) = (store.records().unwrap().0, "n[1-3,5]".parse().unwrap());
    let list = gpus::List::new(&records, &[], Some(&hosts));
    let from = |first| list.rows_from(first).map(|row| (row.node, row.card.pci)).collect::<Vec<_>>();
    let all = from(0);
    assert_eq!((list.count(), all.len()), (5, 5));
    (0..=5).for_each(|first| assert_eq!(from(first), all[first..]));
}
