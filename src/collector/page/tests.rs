use std::sync::Arc;

use itertools::Itertools;

use super::{parts::shares, *};
use crate::{
    collector::{
        inventory::{GpuStates, Listing},
        monitor::Monitor,
        reconcile::{FleetPlan, LineKind, PlanEntry, PlanLine, Standing},
    },
    drift::Time,
    hardware::{Finding, Severity},
    scheduler::{Change, Sign},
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
        held_until: None,
        retired: false,
        reviewed: true,
        in_sync: true,
        status: "matches the scheduler".into(),
        own_status: "matches the scheduler".into(),
        headline: "matches the scheduler".into(),
        reported: Vec::new(),
        standing: Standing::InSync,
        changes: Arc::default(),
        fence: None,
        awaits_fence: false,
        faults: Vec::new(),
        fault_codes: Vec::new(),
        differences: Vec::new(),
        odd: Vec::new(),
        name_clash: false,
        findings: Vec::new(),
        policy_warnings: None,
    }
}

fn fleet(count: usize, change: impl Fn(usize, &mut Listing)) -> Overview {
    planned_fleet(count, |_| Vec::new(), change)
}

/// The last pass has planned these lines for each node.
fn planned_fleet(
    count: usize,
    lines: impl Fn(&Listing) -> Vec<PlanLine>,
    change: impl Fn(usize, &mut Listing),
) -> Overview {
    let mut listings = (1..=count).map(listing).collect_vec();
    listings.iter_mut().zip(1..).for_each(|(listing, number)| change(number, listing));
    let entry = |it: &Listing| PlanEntry { headline: String::new(), needs_attention: true, lines: lines(it) };
    let nodes = listings.iter().map(|it| (it.node.clone(), entry(it).into())).collect();
    Overview::new(listings, &FleetPlan { nodes, ..FleetPlan::default() }, Time(600))
}

fn changes(node: &Listing) -> Vec<PlanLine> {
    node.changes.iter().map(|change| LineKind::Change(Sign::Add).with(change.line().1)).collect()
}

fn add_fault(node: &mut Listing, reason: &str) {
    node.reported.push(LineKind::Fault.with(reason));
    node.faults.push(reason.into());
    node.fault_codes = vec![None];
}

fn of_cluster(lines: impl IntoIterator<Item = PlanLine>) -> Vitals {
    let plan = FleetPlan { cluster: lines.into_iter().collect(), ..FleetPlan::default() };
    Vitals { plan: plan.into(), ..Vitals::default() }
}

fn config() -> Config {
    let text = "[collector]\nlisten = '127.0.0.1:1'\nadvertise = 'head:1'\nscheduler = 'slurm'";
    Config::parse(text, "collector.toml".as_ref()).unwrap()
}

fn html(overview: &Overview, vitals: Vitals, render: impl Fn(&Context) -> Result<Answer>) -> String {
    match render(&Context { overview, config: &config(), vitals }).unwrap() {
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
        5 => {
            node.stale = true;
            add_fault(node, "GPU lost");
        }
        6 => {
            node.standing = Standing::Braked;
            add_fault(node, "GPU lost");
        }
        7 => (node.held, node.stale) = (true, true),
        8 => {
            node.retired = true;
            add_fault(node, "GPU lost");
        }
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
fn a_dead_gpu_comes_before_many_nodes_with_lesser_troubles() {
    let overview = fleet(21, |number, node| match number {
        1..=6 => node.standing = Standing::Refused,
        21 => {
            node.gpu_states.lost = 1;
            add_fault(node, "GPU lost");
        }
        _ => add_fault(node, &format!("port {} is down", number / 2)),
    });
    assert_eq!(overview.folds(Topic::Attention)[0].nodes, [20]);
}

#[test]
fn nodes_that_failed_seconds_apart_share_a_row_with_the_oldest_time() {
    let overview = fleet(3, |number, node| {
        add_fault(node, "the driver is gone");
        node.reported[0].since = Some(Time(303 - number as i64));
    });
    let page = html(&overview, Vitals::default(), |context| first(context, &Query::default()));
    assert!(page.contains(">n[1-3]<") && page.contains("First seen 1970-01-01 00:05:00 UTC, 5 minutes ago"), "{page}");
}

#[test]
fn what_has_been_done_since_the_last_pass_is_not_shown_as_planned() {
    let lines = |_: &Listing| {
        let kinds = [LineKind::Change(Sign::Add), LineKind::Fence(Sign::Add), LineKind::Mistake, LineKind::Fault];
        kinds.map(|kind| kind.with("x")).to_vec()
    };
    let overview = planned_fleet(3, lines, |number, node| match number {
        1 => node.changes = [Change::Add("x".into())].into(),
        2 => node.awaits_fence = true,
        _ => {}
    });
    let shown = overview.nodes.iter().map(|node| node.planned().join(", ")).collect_vec();
    assert_eq!(shown, ["+ x, ! x", "+ x, ! x", "! x"]);
}

#[test]
fn the_clusters_lines_are_counted_and_all_within_reach() {
    let overview = fleet(2, |number, node| node.stale = number == 1);
    let vitals = of_cluster((1..=60).map(|number| LineKind::Mistake.with(format!("gres.conf:{number}:"))));
    let page = html(&overview, vitals.clone(), |context| first(context, &Query::default()));
    assert!(page.contains("<b>61</b> need") && page.contains(r#"href="attention">Show 55 more"#), "{page}");
    let pages = [1, 2].map(|page| {
        let query = Query { page: Some(page), ..Query::default() };
        html(&overview, vitals.clone(), |context| topic(context, Topic::Attention, &query))
    });
    assert_eq!(
        pages.map(|page| (page.matches("gres.conf:").count(), page.contains(">n1<"))),
        [(50, false), (10, true)]
    );
}

#[test]
fn a_tag_is_not_said_twice() {
    let lines =
        [("waits", "waits: it is new"), ("stale", "is stale: no report"), ("fault", "faulty"), ("ok", "is new")];
    assert_eq!(
        lines.map(|(tag, text)| Line::tagged(tag, "", text).text),
        ["it is new", "no report", "faulty", "is new"]
    );
}

#[test]
fn the_series_that_name_nodes_are_bounded_and_the_most_urgent_are_kept() {
    let overview = fleet(6000, |number, node| if number == 6000 { add_fault(node, "x") } else { node.stale = true });
    let text = Monitor::new().unwrap().metrics(Some(&overview), &config()).unwrap();
    assert_eq!(text.matches("hwmuster_node_finding{").count(), 5000);
    assert!(text.contains(r#"node="n6000",state="faulty""#) && text.contains("node_findings_omitted 1000"));
}

#[test]
fn pending_changes_are_folded_and_those_of_the_cluster_come_first() {
    let overview = planned_fleet(3, changes, |_, node| node.changes = [Change::Alter("Gres=gpu:4".into())].into());
    let lines = [LineKind::Change(Sign::Add).with("partition gpu"), LineKind::Mistake.with("GresTypes lacks gpu")];
    let vitals = Vitals { pass_failure: Some("cannot read Slurm".into()), ..of_cluster(lines) };
    let page = html(&overview, vitals, |context| first(context, &Query::default()));
    let order = ["cannot read Slurm", "GresTypes lacks gpu", "partition gpu", ">n[1-3]<", "Gres=gpu:4"];
    assert!(order.map(|text| page.find(text).expect(text)).is_sorted());
    assert_eq!(page.matches("Gres=gpu:4").count(), 1);
}

#[test]
fn pages_stay_small_when_all_of_a_large_fleet_are_different_and_in_trouble() {
    let overview = planned_fleet(FLEET, changes, |number, node| {
        let long = format!("{number} {}", "x".repeat(500));
        node.hardware = long.as_str().into();
        (0..6).for_each(|_| add_fault(node, &long));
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
    assert!(
        page.len() < 20_000 && page.contains(&format!("nodes?set={key}&#38;like=n2&#38;topic=attention\">n[2,<wbr>4,"))
    );
    let page = search(&overview, Query { set: Some(key), page: Some(2), ..Query::default() });
    assert!(page.contains("10,000 nodes") && page.contains(">n202<") && !page.contains(">n203<"));
    assert!(page.contains(&format!("nodes?set={key}&#38;page=3")));

    let changed = format!("set={}&like=n2&topic=attention", key ^ 1);
    assert!(search(&overview, changed.parse().unwrap()).contains("10,000 nodes"));
}

#[test]
fn a_search_takes_a_name_a_part_of_one_or_a_hostlist() {
    let overview = fleet(120, |_, _| {});
    let find = |text: &str| search(&overview, Query { q: Some(text.into()), ..Query::default() });
    assert_eq!(find(" N12.example "), "nodes/n12");
    assert!(find("n120") == "nodes/n120" && find("n12").contains(">n[12,120]<"));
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
