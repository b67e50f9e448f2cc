use std::sync::Arc;

use itertools::Itertools;

use super::{parts::shares, *};
use crate::{
    collector::{
        inventory::{GpuStates, Listing},
        reconcile::Standing,
    },
    drift::Time,
    hardware::{Finding, Severity},
    scheduler::Change,
};

const FLEET: usize = 20_000;

fn listing(number: usize) -> Listing {
    Listing {
        node: format!("n{number}").parse().unwrap(),
        hardware: "2 sockets".into(),
        cores: 8,
        gpus: 4,
        gpus_ok: 4,
        gpu_states: GpuStates { ok: 4, ..GpuStates::default() },
        last_seen: Time(0).to_string(),
        stale: false,
        accepted: true,
        held: false,
        retired: false,
        reviewed: true,
        in_sync: true,
        status: "matches the scheduler".into(),
        own_status: "matches the scheduler".into(),
        standing: Standing::InSync,
        changes: Arc::default(),
        fence: None,
        faults: Vec::new(),
        differences: Vec::new(),
        odd: Vec::new(),
        name_clash: false,
        findings: Vec::new(),
    }
}

fn fleet(count: usize, change: impl Fn(usize, &mut Listing)) -> Overview {
    let mut listings = (1..=count).map(listing).collect_vec();
    listings.iter_mut().zip(1..).for_each(|(listing, number)| change(number, listing));
    Overview::new(listings, Time(600))
}

fn html(overview: &Overview, vitals: Vitals, render: impl Fn(&Context) -> Result<Answer>) -> String {
    let text = "[collector]\nlisten = '127.0.0.1:1'\nadvertise = 'head:1'\nscheduler = 'slurm'";
    let config = Config::parse(text, "collector.toml".as_ref()).unwrap();
    match render(&Context { overview, config: &config, vitals }).unwrap() {
        Answer::Page(text) | Answer::Mistaken(text) | Answer::Missing(text) | Answer::See(text) => text,
    }
}

fn search(overview: &Overview, query: Query) -> String {
    html(overview, Vitals::default(), |context| list(context, &query))
}

crate::fuzz::target!(fuzz_page_search, "n[1-2],n3", {
    let overview = fleet(3, |_, _| ());
    move |text| search(&overview, Query { q: Some(text.into()), ..Query::default() }).contains("n[1-3]")
});

#[test]
fn the_most_urgent_comes_first_and_what_is_held_or_retired_is_no_news() {
    let overview = fleet(9, |number, node| match number {
        1 => node.odd = vec!["GPUs: 3".into()],
        2..=4 => node.stale = true,
        5 => (node.stale, node.faults) = (true, vec!["GPU lost".into()]),
        6 => (node.standing, node.status) = (Standing::Braked, "BRAKE".into()),
        7 => (node.held, node.stale) = (true, true),
        8 => (node.retired, node.faults) = (true, vec!["GPU lost".into()]),
        _ => {}
    });
    let states = overview.nodes.iter().map(|node| node.state).join(" ");
    assert_eq!(states, "odd stale stale stale faulty braked held retired ok");
    let folds = overview.folds(Topic::Attention).iter().map(|fold| fold.nodes.clone()).collect_vec();
    assert_eq!(folds, [vec![5], vec![4], vec![1, 2, 3], vec![0]]);
    let page = html(&overview, Vitals::default(), |context| first(context, &Query::default()));
    assert!(page.contains(">n[2-4]<") && page.contains("are fenced already: 1."), "{page}");
}

#[test]
fn pending_changes_are_folded_and_those_of_the_cluster_come_first() {
    let overview = fleet(3, |_, node| node.changes = [Change::Alter("Gres=gpu:4".into())].into());
    let vitals = Vitals {
        cluster_changes: vec![Change::Add("partition gpu".into())],
        mistakes: vec!["GresTypes lacks gpu".into()],
        pass_failure: Some("cannot read Slurm".into()),
        ..Vitals::default()
    };
    let page = html(&overview, vitals, |context| first(context, &Query::default()));
    let order = ["cannot read Slurm", "GresTypes lacks gpu", "partition gpu", ">n[1-3]<", "Gres=gpu:4"];
    assert!(order.map(|text| page.find(text).expect(text)).is_sorted());
    assert_eq!(page.matches("Gres=gpu:4").count(), 1);
}

#[test]
fn pages_stay_small_when_all_of_a_large_fleet_are_different_and_in_trouble() {
    let overview = fleet(FLEET, |number, node| {
        let long = format!("{number} {}", "x".repeat(500));
        (node.hardware, node.faults) = (long.as_str().into(), vec![long.clone(); 5]);
        node.findings = vec![Finding::new(Severity::Warning, &number.to_string(), long.as_str())];
        node.changes = [Change::Add(long)].into();
    });
    let last = Query { page: Some(usize::MAX), ..Query::default() };
    let mut pages =
        Topic::ALL.map(|it| html(&overview, Vitals::default(), |context| topic(context, it, &last))).to_vec();
    assert!(pages.iter().all(|page| page.contains("Page 400 of 400") && page.contains(">n20000<")));
    pages.push(html(&overview, Vitals::default(), |context| first(context, &last)));
    assert!(pages[4].contains("Show all 20,000"));
    pages.push(search(&overview, last));
    assert!(pages.iter().all(|page| page.len() < 200_000), "{:?}", pages.iter().map(String::len).collect_vec());
}

#[test]
fn a_hostlist_that_is_too_long_to_show_still_leads_to_all_its_nodes() {
    let overview = fleet(FLEET, |number, node| node.stale = number % 2 == 0);
    let page = html(&overview, Vitals::default(), |context| first(context, &Query::default()));
    let key = overview.folds(Topic::Attention)[0].key;
    assert!(page.len() < 20_000 && page.contains(&format!("nodes?set={key}\">n[2,<wbr>4,")));
    let page = search(&overview, Query { set: Some(key), page: Some(2), ..Query::default() });
    assert!(page.contains("10,000 nodes") && page.contains(">n202<") && !page.contains(">n203<"));
    assert!(page.contains(&format!("nodes?set={key}&#38;page=3")));
}

#[test]
fn a_search_takes_a_name_a_part_of_one_or_a_hostlist() {
    let overview = fleet(120, |_, _| {});
    let find = |text: &str| search(&overview, Query { q: Some(text.into()), ..Query::default() });
    assert_eq!(find(" N12.example "), "nodes/n12");
    assert!(find("11").contains(">n[11,110-119]<") && find("n[5-7,500] n9").contains(">n[5-7,9]<"));
    assert!(find("n[1-200]").contains("nodes?q=n%5B1-200%5D&#38;page=2"));
    assert!(find("zz").contains("No node matches") && find("n[2-1]").contains("runs backwards"));
    assert!(find(&"n1,".repeat(400)).contains("up to 1000 characters"));
}

#[test]
fn one_bad_node_among_thousands_shows_in_the_bar() {
    let overview = fleet(5000, |number, node| node.stale = number == 7);
    let bar = shares(overview.nodes.iter()).iter().map(|share| (share.count, share.x, share.width)).collect_vec();
    assert_eq!(bar, [(1, 0, 3), (4999, 3, 197)]);
}
