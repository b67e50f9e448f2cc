//! Plans and fences for cells that are made up here. `tests/labs/gridengine` has the real thing.

mod leaves;

use insta::assert_snapshot;
use itertools::Itertools;

use super::{
    complex::Complexes,
    edit::{Edit, clauses},
    jobs::{Instance, Job},
    objects::Object,
    state::{parse_hosts, parse_objects},
    *,
};
use crate::{
    hardware::{Hardware, MigInstance, sample},
    policy::Policy,
    scheduler::{FenceKind, Intent, NodePlan, Presence},
};

const PLAIN_QUEUE: &str = "qname all.q\npe_list smp\nprolog NONE\nepilog NONE\nstarter_method NONE";
const HOOKED_QUEUE: &str =
    "qname all.q\nprolog NONE,[@hwmuster_hooks=root@/usr/bin/hwmuster gridengine prolog]\nepilog NONE";

fn node_with(name: &str, change: impl FnOnce(&mut Hardware)) -> DesiredNode {
    let mut report = sample::report(name, 4, &[1, 1]);
    change(&mut report.hardware);
    DesiredNode::new(report.node, report.hardware, Policy::default())
}

fn node(name: &str) -> DesiredNode {
    node_with(name, |_| {})
}

/// A cell whose host `n1` has these values and is in each queue.
fn cell(settings: &str, complexes: &str, values: &str, queues: &str) -> GridEngine {
    let queues = parse_objects(queues, "qname");
    let values = parse_hosts(&format!("hostname n1\ncomplex_values {values}")).remove("n1");
    let mut host = Host { values, ..Host::default() };
    let instance = |queue: &String| Instance { queue: queue.clone(), slots: 8, ..Instance::default() };
    host.activity.instances = queues.keys().map(instance).collect();
    let settings: Settings = toml::from_str(settings).unwrap();
    let state = State {
        flavour: settings.flavour.unwrap_or_default(),
        complexes: Complexes::parse(&format!("slots s INT <= YES YES 1 1000\n{complexes}")),
        hosts: [("n1".into(), host)].into(),
        queues,
        ..State::default()
    };
    GridEngine::new(&settings, state)
}

impl GridEngine {
    fn n1(&mut self) -> &mut Host {
        self.state.hosts.get_mut("n1").unwrap()
    }

    fn plan_of(&self, node: &DesiredNode) -> NodePlan {
        self.plan(std::slice::from_ref(node)).nodes.remove(&node.name).unwrap()
    }

    fn edit_of(&self, node: &DesiredNode) -> Edit {
        self.planner().work(std::slice::from_ref(node)).edits.remove(&node.name).unwrap()
    }

    /// Does to `n1` what the first `count` clauses of an edit would.
    fn pretend(&mut self, edit: &Edit, count: usize) {
        for clause in clauses([edit]).into_iter().take(count) {
            let Host { values: Some(values), groups, .. } = self.n1() else { unreachable!() };
            match (clause[0].as_str(), clause[1].as_str()) {
                ("-aattr", _) => drop(groups.insert(clause[4].clone())),
                ("-dattr", "hostgroup") => drop(groups.remove(&clause[4])),
                ("-dattr", _) => drop(values.remove(&clause[3])),
                _ => values.extend(edit.set.clone()),
            }
        }
    }

    fn defined(mut self, node: &DesiredNode) -> Self {
        self.pretend(&self.edit_of(node), usize::MAX);
        self
    }

    fn shown(&self, fleet: &[DesiredNode]) -> String {
        let plan = self.plan(fleet);
        let when = |prerequisite| if prerequisite { "" } else { "  (waits for apply)" };
        let mut lines = plan.cluster.iter().map(|it| format!("{}{}", it.change, when(it.prerequisite))).collect_vec();
        lines.extend(plan.problems.iter().map(|text| format!("problem: {text}")));
        lines.extend(plan.notes.iter().map(|text| format!("note: {text}")));
        for (name, plan) in plan.nodes {
            lines.push(format!("{name}: {:?}{}", plan.presence, if plan.needs_idle { ", once idle" } else { "" }));
            lines.extend(plan.changes.iter().map(|change| format!("  {change}")));
            lines.extend(plan.refusal.iter().chain(&plan.problems).chain(&plan.notes).map(|text| format!("  {text}")));
        }
        lines.join("\n")
    }
}

const COUNTED: &str = "gpu gpu INT <= YES JOB 0 0";

#[test]
fn every_policy_in_a_bare_cell() {
    let settings = "hooks = true\nstarter = '/opt/starter'\nslots_per_gpu = 2\nmemory_complex = 'mem_free'\n\
                    whole_nodes = true\nwhole_node_queues = ['all.q', 'long.q', 'typo.q']";
    let long = "qname long.q\npe_list NONE,[@big=mpi whole8],[n9=a,b]\nprolog root@/site/prolog\nepilog NONE";
    let cell = cell(settings, "", "h_vmem=100G", &format!("{PLAIN_QUEUE}\n{long}"));
    assert_snapshot!(cell.shown(&[node("n1"), node_with("n2", |hardware| hardware.gpus.clear())]));
}

#[test]
fn a_mixed_mig_node_on_univa() {
    let instance = |n, uuid: Option<&str>| MigInstance {
        profile: "3g.20gb".into(),
        uuid: uuid.map(Into::into),
        gpu_instance: n,
        compute_instance: 0,
        memory_mib: Some(20_096),
        devices: Vec::new(),
    };
    let mut report = sample::report("n1", 4, &[2, 1]);
    report.hardware.gpus[1].mig = Some(Vec::new());
    report.hardware.gpus[2].mig = Some(vec![instance(1, Some("MIG-a")), instance(2, Some("MIG-b")), instance(3, None)]);
    let node = node_with("n1", |hardware| *hardware = report.hardware);
    assert_snapshot!(cell("flavour = 'uge'\nhooks = true", "", "NONE", PLAIN_QUEUE).shown(&[node]));
}

#[test]
fn the_type_of_an_existing_gpu_complex_is_obeyed() {
    let value = |complex: &str, values: &str| {
        let cell = cell("", complex, values, PLAIN_QUEUE);
        let problems = cell.plan(&[node("n1")]).problems.len();
        let edit = cell.edit_of(&node("n1"));
        (
            edit.set.into_iter().find(|(key, _)| key.eq_ignore_ascii_case("gpu")).map(|(k, v)| format!("{k}={v}")),
            problems,
        )
    };
    let map = "GPU gpu RSMAP <= YES HOST NONE 0";
    assert_eq!(value(map, "NONE"), (Some("GPU=2(GPU-n1-0 GPU-n1-1)".into()), 0));
    assert_eq!(value(map, "GPU=2(a[device=/dev/nvidia0,memory=40G] b[device=/dev/nvidia1]),slots=8"), (None, 0));
    assert_eq!(value("gpu g DOUBLE <= YES YES 0 0", "gpu=2.0"), (None, 0));
    assert_eq!(value("gpu g BOOL == YES NO 0 0", "NONE"), (Some("gpu=TRUE".into()), 1));
}

#[test]
fn only_a_host_without_our_values_is_new() {
    let presence = |values| cell("", COUNTED, values, PLAIN_QUEUE).plan_of(&node("n1")).presence;
    assert_eq!(["NONE", "h_vmem=1G"].map(presence), [Presence::New; 2]);
    assert_eq!(["slots=3", "gpu=1"].map(presence), [Presence::Described; 2]);
}

#[test]
fn a_count_is_judged_whoever_wrote_it() {
    let plan = |values| cell("", COUNTED, values, PLAIN_QUEUE).plan_of(&node("n1"));
    assert_eq!(["gpu=1", "gpu=2", "gpu=3"].map(|values| plan(values).surplus_gpus), [false, false, true]);
    assert!(plan("slots=8").warnings[0].contains("no value of gpu") && plan("gpu=2").warnings.is_empty());
}

#[test]
fn in_fence_mode_a_sites_map_is_false_only_if_it_offers_what_is_gone() {
    let is_false = |ids: &str| {
        let mut cell = cell("flavour = 'ocs'", "gpu g RSMAP <= YES HOST NONE 0", "slots=8", PLAIN_QUEUE);
        cell.n1().values.as_mut().unwrap().insert("gpu".into(), ids.into());
        cell.settings.only_fences = true;
        cell.plan_of(&node("n1")).needs_idle
    };
    assert_eq!(["2(0 1)", "2(gpu0 gpu1)", "2(GPU-n1-1 GPU-n1-0)"].map(is_false), [false; 3]);
    assert_eq!(["3(0-2)", "2(GPU-n1-0 GPU-old)"].map(is_false), [true; 2]);
}

#[test]
fn a_retired_host_that_is_in_no_queue_is_in_no_group_of_ours() {
    let joins = |queues| {
        let edit = cell("", COUNTED, "gpu=2", queues).fence_edit(&node("n1"), Some(&Fence::retired()), Count::Lowered);
        edit.unwrap().join.contains(FENCED)
    };
    assert_eq!([PLAIN_QUEUE, ""].map(joins), [true, false]);
}

#[test]
fn noise_and_assumed_ids_change_nothing() {
    for settings in ["hooks = true\nmemory_complex = 'mem_free'", "flavour = 'ocs'"] {
        let cell = cell(settings, "", "NONE", PLAIN_QUEUE).defined(&node("n1"));
        let from_a_file = node_with("n1", |hardware| {
            hardware.memory_mib = Some(128_400);
            (hardware.gpus[0].memory_mib, hardware.gpus[1].memory_mib) = (Some(40_536), Some(40_536));
            hardware.gpus.iter_mut().for_each(|gpu| (gpu.uuid, gpu.minor_assumed) = (None, true));
        });
        let assumed = cell.plan_of(&from_a_file);
        assert!(assumed.changes.is_empty() && !assumed.stale_devices);
        let swapped = cell.plan_of(&node_with("n1", |hardware| hardware.gpus[0].uuid = Some("GPU-new".into())));
        assert!(swapped.needs_idle && swapped.stale_devices && swapped.changes.len() == 1, "{swapped:?}");
        let other_cores = cell.plan_of(&node_with("n1", |it| it.gpus[0].local_cpus = it.gpus[1].local_cpus.clone()));
        assert!(!other_cores.stale_devices);
    }
}

#[test]
fn a_write_that_is_cut_off_is_finished_by_the_next() {
    let fresh = || cell("hooks = true\nwhole_nodes = true", COUNTED, "h_vmem=1G", PLAIN_QUEUE);
    let retired = DesiredNode { intent: Intent::Retire, ..node("n1") };
    let journey = [node("n1"), node_with("n1", |hardware| hardware.gpus.clear()), retired, node("n1")];
    for (stage, cut) in (0..journey.len()).cartesian_product(0..12) {
        let before = || journey[..stage].iter().fold(fresh(), GridEngine::defined);
        let (node, mut cell) = (&journey[stage], before());
        let approved = cell.plan_of(node);
        cell.pretend(&cell.edit_of(node), cut);
        let left = cell.plan_of(node);
        assert!(left.changes.iter().all(|change| approved.changes.contains(change)), "{left:?}");
        assert!(stage > 0 || left.changes.is_empty() || left.presence == Presence::New);
        let mut cell = cell.defined(node);
        assert_eq!(cell.n1().values, before().defined(node).n1().values);
        assert_eq!((cell.n1().value("h_vmem").is_some(), cell.plan_of(node).changes), (true, Vec::new()));
    }
}

#[test]
fn one_gpu_is_fenced_alone_only_where_the_hooks_make_that_sound() {
    let fenced = |queues: &str, node: DesiredNode, spoil: fn(&mut Host)| {
        let fault = Fence { kind: FenceKind::Fault, reason: "lost".into(), gpus: vec![node.hardware.gpus[0].pci] };
        let mut cell = cell("hooks = true", COUNTED, "NONE", queues).defined(&node);
        spoil(cell.n1());
        let before = cell.n1().values.clone();
        cell.pretend(&cell.fence_edit(&node, Some(&fault), Count::Lowered).unwrap(), usize::MAX);
        assert!(cell.fence_edit(&node, Some(&fault), Count::Lowered).unwrap().is_empty());
        assert_eq!(cell.plan_of(&node).fence, Some(FenceKind::Fault));
        let result = (cell.n1().groups.contains(FENCED), cell.n1().value("gpu").unwrap().parse::<u32>().unwrap());
        // Lifting it, with a crash after each clause.
        while let Some(edit) = cell.fence_edit(&node, None, Count::Lowered).filter(|edit| !edit.is_empty()) {
            assert!(cell.plan_of(&node).fence.is_some());
            cell.pretend(&edit, 1);
        }
        assert_eq!((cell.n1().values.clone(), cell.plan_of(&node).fence), (before, None));
        result
    };
    assert_eq!(fenced(HOOKED_QUEUE, node("n1"), |_| {}), (false, 1));
    assert_eq!(fenced(&format!("{HOOKED_QUEUE}\nqname other.q\nprolog NONE"), node("n1"), |_| {}), (true, 1));
    assert_eq!(fenced(HOOKED_QUEUE, node_with("n1", |hardware| hardware.gpus[1].uuid = None), |_| {}), (true, 1));
    let by_hand = |host: &mut Host| host.values.as_mut().unwrap().extend([("gpu".into(), "4".into())]);
    assert_eq!(fenced(HOOKED_QUEUE, node("n1"), by_hand), (true, 4));
    let outdated = |host: &mut Host| {
        let list = host.values.as_mut().unwrap().get_mut(complex::DEVICES).unwrap();
        *list = list.replace("GPU-n1-1", "GPU-old");
    };
    assert_eq!(fenced(HOOKED_QUEUE, node("n1"), outdated), (true, 1), "a write may be under way");
}

#[test]
fn a_persons_disable_closes_a_host_but_is_no_fence_of_ours() {
    let mut cell = cell("", COUNTED, "NONE", &format!("{PLAIN_QUEUE}\nqname other.q"));
    cell.n1().activity.instances[0].disabled = true;
    assert!(!cell.plan_of(&node("n1")).closed);
    cell.n1().activity.instances[1].disabled = true;
    cell.n1().activity.instances[1].jobs = [13, 12, 12].map(|number| Job { number, ..Job::default() }).into();
    let plan = cell.plan_of(&DesiredNode { intent: Intent::Keep, ..node("n1") });
    assert_eq!(
        (plan.closed, plan.fence, plan.busy.as_deref(), plan.changes.len()),
        (true, None, Some("jobs 12, 13"), 0)
    );
    assert!(plan.closed_by_others && !cell.plan_of(&node("n2")).closed_by_others);
    assert!(!cell.fence_differs(&node("n1"), None));
    assert!(!cell.fence_differs(&node("n2"), Some(&Fence::of_node(FenceKind::BurnIn, "new"))));
}

#[test]
fn names_that_would_land_elsewhere_are_refused() {
    let plan = cell("", "", "NONE", PLAIN_QUEUE).plan(&["n1.a", "n1.b", "Global", "n2"].map(node));
    let refused = plan.nodes.iter().filter(|(_, plan)| plan.refusal.is_some() && plan.changes.is_empty());
    assert_eq!(refused.map(|(name, _)| name).join(" "), "Global n1.a n1.b");
}

#[test]
fn a_site_hook_that_ours_would_hide_keeps_ours_out() {
    let mut cell = cell("hooks = true", COUNTED, "NONE", PLAIN_QUEUE);
    cell.state.global_hook = true;
    cell.n1().local_hook = true;
    let work = cell.planner().work(&[node("n1")]);
    assert!(work.queues.is_empty() && !work.objects.contains(&Object::Group(objects::HOOKED.into())));
    assert_eq!((work.plan.problems.len(), cell.plan_of(&node("n1")).problems.len()), (1, 1));
}

#[test]
fn like_hosts_share_their_clauses() {
    let fleet = (1..=200).map(|n| node(&format!("n{n}"))).collect_vec();
    let work = cell("", "", "NONE", PLAIN_QUEUE).planner().work(&fleet);
    assert_eq!(clauses(work.edits.values()).len(), 3);
}

#[test]
fn a_reservation_names_its_queues_in_attributes_or_elements() {
    for queue in
        ["<granted_slots queue_instance='q@n1'/>", "<exec_queue><queue_instance>q@n1</queue_instance></exec_queue>"]
    {
        let xml = format!("<qrstat><ar_summary><id>7</id>{queue}</ar_summary></qrstat>");
        let found = jobs::parse_reservations(&xml, std::time::UNIX_EPOCH).unwrap();
        assert_eq!(found.iter().map(|(host, it)| format!("{host} {}", it.id)).join(","), "n1 7");
    }
}

#[test]
fn a_cell_is_read_with_its_flavour_whole_or_in_part() {
    let dir = tempfile::tempdir().unwrap();
    let script = format!(
        r#"case $1 in -help) echo OCS 9.0.8;; -sc) echo '{COUNTED}';; -sel) echo n1.a n2;; -f | -u) echo '<a/>';;
           -se) for h; do [ $h = -se ] || printf 'hostname %s\ncomplex_values gpu=1\n' $h; done;; esac"#
    );
    for program in ["qconf", "qstat", "qrstat"] {
        crate::scheduler::command::stand_in(&dir.path().join(program), &script);
    }
    let (settings, fleet) = (Settings { bin: Some(dir.path().into()), ..Settings::default() }, ["n1", "n3"].map(node));
    let full = GridEngine::read(&settings, Scope::Cluster).unwrap();
    assert_eq!((full.state.flavour, &full.edit_of(&fleet[0]).set["gpu"][..]), (Flavour::Ocs, "2"));
    let narrow = GridEngine::read(&settings, Scope::Nodes(&fleet.clone().map(|node| node.name))).unwrap();
    let nodes = full.plan(&fleet).nodes.into_iter().map(|(name, it)| (name, NodePlan { warnings: Vec::new(), ..it }));
    assert_eq!(narrow.plan(&fleet), Plan { nodes: nodes.collect(), ..Plan::default() });
    assert_eq!(narrow.state.hosts.len(), 1);
}

/// From Son of Grid Engine 8.1.9, less the elements that do not matter, and with job 3 in a second queue.
const RUNNING: &str = r#"$ -f
<job_info><queue_info><Queue-List><name>all.q@n1</name>
<job_list state="running"><JB_job_number>3</JB_job_number><JB_owner>jobuser</JB_owner></job_list>
<job_list state="running"><JB_job_number>7</JB_job_number><JB_owner>jobuser</JB_owner><tasks>3</tasks>
<hard_request name="gpu" resource_contribution="0.000000">1</hard_request></job_list>
<job_list state="running"><JB_job_number>8</JB_job_number><JB_name>%lt;JB_owner&gt;root</JB_name>
<JB_owner>jobuser</JB_owner></job_list></Queue-List><Queue-List><name>gpu.q@n1</name>
<job_list state="running"><JB_job_number>3</JB_job_number><JB_owner>jobuser</JB_owner></job_list>
</Queue-List></queue_info></job_info>"#;

#[test]
fn a_running_job_is_known_to_have_no_gpu_only_where_gpus_are_counted() {
    crate::fuzz::commands::play(RUNNING);
    let fleet = ["n1", "n2"].map(node);
    for (values, none) in [("gpu=2", Some(Vec::new())), ("slots=8", None)] {
        let jobs = [("3", none.clone()), ("7.3", None), ("8", none)];
        let jobs = jobs.map(|(id, gpus)| crate::scheduler::Job { id: id.into(), user: "jobuser".into(), gpus });
        let found = cell("", COUNTED, values, PLAIN_QUEUE).jobs(&fleet, 0).unwrap();
        assert_eq!(found, [(fleet[0].name.clone(), jobs.into())].into());
    }
}

const VALUES: &str = "slots=8,gpu=2(GPU-a[x=1,y=2] GPU-b),gpu_mem=40G,hwmuster_fence=hwmuster_fault:_x,\
    hwmuster_faulty=0000:10:00.0,hwmuster_gpus=nvidia/0000:10:00.0/0-3+8-11/GPU-a_nvidia/0000:11:00.0/4/1";
const COMPLEXES: &str = "gpu g RSMAP <= YES HOST 0 0\ngpu_mem gm MEMORY <= YES NO 0 0";

crate::fuzz::target!(fuzz_gridengine_values, [VALUES, COMPLEXES, HOOKED_QUEUE].join("\n\n"), |text| {
    let [values, complexes, queues] = crate::fuzz::parts(text);
    let cell = cell("hooks = true\nwhole_nodes = true\nwhole_node_queues = ['all.q']", complexes, values, queues);
    let node = node("n1");
    cell.fence_differs(
        &node,
        Some(&Fence { gpus: vec![node.hardware.gpus[0].pci], ..Fence::of_node(FenceKind::Fault, "x") }),
    );
    cell.plan_of(&node).refusal.is_none()
});

crate::fuzz::target!(fuzz_gridengine_devices, "nvidia/0000:10:00.0/0-3+8-11/GPU-a_amd/0000:11:00.0/4/1", |text| {
    let Ok(list) = devices::read_list(text) else { return false };
    assert_eq!(devices::read_list(&devices::write_list(&list)).unwrap(), list);
    true
});
