//! From hardware to lines.

use insta::assert_snapshot;
use proptest::prelude::*;

use super::*;
use crate::{
    hardware::{CoreKind, CpuSet, MigInstance, NvLink, Vendor},
    scheduler::slurm::definition::Definition,
};

/// Two NUMA domains in each socket and two caches in each of those, with a GPU on every domain.
fn split_sockets(hardware: &mut Hardware) {
    for (core, index) in hardware.cores.iter_mut().zip(0..) {
        (core.numa, core.l3) = (Some(index / 4), Some(index / 2));
    }
    for (gpu, cores) in hardware.gpus.iter_mut().zip(hardware.cores.chunks(4)) {
        gpu.local_cpus = CpuSet::union_of(cores.iter().map(|core| &core.cpus));
    }
}

fn slice(hardware: &mut Hardware, profiles: &[&str]) {
    let instance = |(profile, number): (&&str, u32)| MigInstance {
        profile: (*profile).into(),
        uuid: None,
        gpu_instance: number,
        compute_instance: 0,
        memory_mib: None,
        devices: vec![
            "/dev/nvidia0".parse().unwrap(),
            DevicePath::of_capability(number * 9),
            DevicePath::of_capability(number * 9 + 1),
        ],
    };
    hardware.gpus[0].mig = Some(profiles.iter().zip(1..).map(instance).collect());
}

#[test]
fn cores_follow_the_socket_option_and_the_version() {
    let fleet = [node_with("n1", &[2, 2], split_sockets)];
    let cases = [
        ("24.11", "none"),
        ("24.11", "numa_node_as_socket"),
        ("24.11", "l3cache_as_socket"),
        ("25.11", "l3cache_as_socket"),
        ("20.11", "none"),
    ];
    let plans = cases.map(|(version, option)| {
        format!(
            "## {version}, {option}\n{}",
            Folder::ready(&format!("SlurmdParameters={option}")).plan(version, &fleet)
        )
    });
    assert_snapshot!(plans.concat());
}

#[test]
fn unusual_gpus() {
    let linked = node_with("linked", &[2, 2], |hardware| {
        for (a, b) in [(0, 2), (2, 0)] {
            let peer = hardware.gpus[b].pci;
            hardware.gpus[a].nvlinks.push(NvLink { peer, links: 4, via_switch: false });
        }
    });
    let amd = node_with("amd", &[1, 1], |hardware| {
        for (gpu, minor) in hardware.gpus.iter_mut().zip([128, 136]) {
            (gpu.vendor, gpu.minor, gpu.device, gpu.model) =
                (Vendor::Amd, Some(Minor(minor)), None, "Instinct MI300X".into());
        }
    });
    let fleet = [
        linked,
        amd,
        with_minors("permuted", [2, 3, 1, 0], false),
        with_minors("gap", [0, 2, 3, 4], false),
        node_with("interleaved", &[2, 2], |hardware| hardware.gpus[1].model = "x\nNodeName=y #".into()),
        node_with("sliced", &[1, 1], |hardware| slice(hardware, &["1g.5gb", "3g.20gb", "1g.5gb"])),
        node_with("unsliced", &[1, 1], |hardware| slice(hardware, &[])),
        node_with("driverless", &[1, 0], |hardware| (hardware.gpus[0].minor, hardware.gpus[0].device) = (None, None)),
    ];
    assert_snapshot!("gpus_with_constrained_devices", Folder::confined().plan("24.11", &fleet));
    let plan = Folder::ready("").plan("24.11", &fleet);
    assert_snapshot!("gpus_refused_without", plan.lines().filter(|line| line.contains("refused")).join("\n"));
    assert!(Folder::confined().plan("20.11", &fleet).contains("MIG instances only from 21.08"));
    assert_snapshot!(
        "gpus_with_autodetect",
        Folder::ready("").with("gres.conf", "AutoDetect=nvml\nNodeName=gap AutoDetect=off").plan("24.11", &fleet)
    );
}

#[test]
fn unusual_processors() {
    let hybrid = node_with("hybrid", &[0], |hardware| {
        for (core, index) in hardware.cores.iter_mut().zip(0..) {
            core.kind = Some(if index < 4 { CoreKind::Performance } else { CoreKind::Efficiency });
            core.cpus = if index < 4 {
                [2 * index, 2 * index + 1].into_iter().collect()
            } else {
                [index + 4].into_iter().collect()
            };
        }
    });
    let offline = node_with("offline", &[0, 0], |hardware| hardware.offline_cpus = hardware.cores.remove(0).cpus);
    let fleet = [hybrid, offline, cpu_node("default")];
    let cases = [("22.05", ""), ("24.11", ""), ("24.11", "SlurmdParameters=allow_ecores")];
    assert_snapshot!(
        cases
            .map(|(version, line)| format!("## {version} {line}\n{}", Folder::ready(line).plan(version, &fleet)))
            .concat()
    );
}

#[test]
fn partitions_use_the_best_means_of_each_version() {
    let crowded = node_with("crowded", &[9, 0], |_| {});
    let fleet = [cpu_node("c1"), cpu_node("c2"), gpu_node("g1"), gpu_node("g2")];
    let settings = "[partitions]\ngpu_options = 'MaxTime=2-0'";
    let write =
        |version, fleet| format!("## {version}\n{}\n", Folder::ready("").write(version, settings, fleet).unwrap());
    let texts = [
        write("17.02", &fleet[..]),
        write("22.05", &fleet),
        write("23.11", &fleet),
        write("24.05", &fleet),
        write("24.05", std::slice::from_ref(&crowded)),
    ];
    assert_snapshot!(texts.concat());
}

#[test]
fn options_join_the_line_but_cannot_contradict_it() {
    let mut node = gpu_node("n1");
    node.policy = toml::from_str("properties = { rack = 'a 1', ssd = 'yes' }")
        .map(|rule| Policy::of(&node.name, &[rule]))
        .unwrap();
    let write = |options: &str| {
        Folder::ready("").write("24.11", &format!("[[nodes]]\noptions = '{options}'"), std::slice::from_ref(&node))
    };
    let line = write("Weight=5 feature=old Gres=nic:2").unwrap();
    assert!(line.contains("Gres=gpu:nvidia_a100:4,nic:2 Features=rack_a_1,ssd,old Weight=5\n"), "{line}");
    assert!(write("sockets=1").unwrap_err().contains("sockets is hwmuster's to set"));
    assert!(write("Wieght=1").unwrap_err().contains("no key Wieght"));
}

/// A node with these models in PCI order, half of them on each socket.
fn with_models(models: &[&str]) -> DesiredNode {
    let half = models.len() as u8 / 2;
    node_with("n1", &[half, models.len() as u8 - half], |hardware| {
        hardware.gpus.iter_mut().zip(models).for_each(|(gpu, model)| gpu.model = (*model).into());
    })
}

fn sliced(profiles: &[&str]) -> DesiredNode {
    node_with("n1", &[1, 1], |hardware| slice(hardware, profiles))
}

/// The first node is handed over while the controller has `loaded`, and then becomes each of the others.
/// Gives the type of each device at the end, or the refusal.
fn handed_over(loaded: &str, settings: &str, nodes: &[DesiredNode]) -> String {
    let cluster = Folder::confined().read("24.11", settings);
    let mut written: Option<Definition> = None;
    for node in nodes {
        let draft = |existing| Drafter::new(cluster.dialect()).draft(node, "n1", existing, Some(loaded));
        let definition = match draft(written.as_ref()) {
            Ok(draft) => draft.definition,
            Err(refusal) => return refusal,
        };
        assert_eq!(draft(Some(&definition)).unwrap().definition, definition, "a second plan changes nothing");
        assert!(!Drafter::new(cluster.dialect()).has_stale_devices(node, &definition));
        written = Some(definition);
    }
    let lines = written.unwrap().gres;
    lines.iter().map(|line| format!("{}={}", line.get("Type").unwrap(), line.get("File").unwrap_or("mig"))).join(" ")
}

#[test]
fn a_node_that_is_handed_over_keeps_its_type_names() {
    let (a, t) = ("NVIDIA A100", "Tesla T4");
    let cases = [
        ("gpu:4", "", vec![gpu_node("n1")]),
        ("gpu:ampere:3(S:0)", "", vec![gpu_node("n1")]),
        ("gpu:v100:4", "", vec![gpu_node("n1")]),
        ("gpu:t4:2(S:0),gpu:a100:2(S:1),mps:400", "", vec![with_models(&[a, a, t, t])]),
        ("gpu:a100:4", "", vec![with_models(&[a, a, t, t])]),
        ("gpu:any:4", "", vec![with_models(&[a, a, t, t]), with_models(&[a, t, t])]),
        ("gpu:a100:2,gpu:small:2", "", vec![with_models(&[a, a, t, t]), with_models(&[a, t, t])]),
        ("gpu:slow:1,gpu:fast:3", "", vec![with_models(&[a, a, a, t])]),
        ("gpu:slow:3,gpu:fast:2", "", vec![with_models(&[a, a, t, t, t]), with_models(&[a, a, t, t])]),
        ("gpu:fast:2(S:0),gpu:slow:2(S:1)", "", vec![with_models(&[a, a, t, t])]),
        ("gpu:fast:2,gpu:slow:2", "gpu_types = { tesla_t4 = 'slow' }", vec![with_models(&[a, a, t, t])]),
        ("gpu:right:2(S:1),gpu:left:2(S:0)", "", vec![gpu_node("n1"), with_minors("n1", [2, 3, 0, 1], false)]),
        ("gpu:a100_s0:2(S:0),gpu:a100_s1:2(S:1)", "", vec![gpu_node("n1"), with_models(&[a, a, a])]),
        ("gpu:left:1(S:0),gpu:t4:1(S:0),gpu:right:2(S:1)", "", vec![with_models(&[a, t, a, a])]),
        ("gpu:left:2(S:0-1),gpu:right:2(S:0-1)", "", vec![gpu_node("n1")]),
        ("gpu:left:2,gpu:right:2", "gpu_types = { nvidia_a100 = 'nvidia_a100' }", vec![gpu_node("n1")]),
        ("gpu:a100:1,gpu:1g.5gb:1,gpu:a100_3g.20gb:1", "", vec![sliced(&["1g.5gb", "3g.20gb"])]),
        ("gpu:a100:1,gpu:1g.5gb:1", "", vec![sliced(&["1g.5gb"]), sliced(&["1g.5gb", "1g.5gb", "2g.10gb"])]),
        ("gpu:a100:1,gpu:a100_small:2,gpu:big:1", "", vec![sliced(&["1g.5gb", "1g.5gb", "3g.20gb"])]),
        ("gpu:a100:1,gpu:small:1,gpu:big:1", "", vec![sliced(&["1g.5gb", "3g.20gb"])]),
        ("gpu:a100:2", "", vec![with_models(&[a, a]), sliced(&["7g.40gb"])]),
    ];
    let results =
        cases.map(|(loaded, settings, nodes)| format!("{loaded}\n    {}\n", handed_over(loaded, settings, &nodes)));
    assert_snapshot!(results.concat().replace("/dev/nvidia", ""));
}

proptest! {
    #![proptest_config(sample::seeded(48))]
    /// The audit is the judge of the lines that we write, and a second plan changes nothing.
    #[test]
    fn our_lines_pass_our_audit(
        gpus in prop::collection::vec(0..4u8, 1..5),
        cores in 1..6u32,
        turn in 0..12usize,
        version in prop::sample::select(vec!["14.03", "16.05", "19.05", "22.05", "24.11", "26.05"]),
    ) {
        let mut report = sample::report("n1", cores, &gpus);
        let count = report.hardware.gpus.len();
        for (position, gpu) in report.hardware.gpus.iter_mut().enumerate() {
            gpu.minor = Some(Minor(((position + turn) % count) as u16));
        }
        let fleet = [DesiredNode::new(report.node, report.hardware, Policy::default())];
        // Old versions need a device cgroup for minors in another order.
        let task_plugin = if version < "21.08" && turn % count.max(1) > 0 { "TaskPlugin=task/cgroup\n" } else { "" };
        let confined = |folder: Folder| folder.with("cgroup.conf", "ConstrainDevices=yes");
        let ours = confined(Folder::ready(task_plugin));
        ours.write(version, "[partitions]", &fleet).unwrap();
        let cluster = ours.read(version, "[partitions]");
        let plan = cluster.compare(&fleet);
        prop_assert!(plan.cluster.is_empty() && plan.nodes.values().all(|node| node.matches()), "{}", text(&plan));
        prop_assert!(cluster.lint(&cluster.managed).fatal(cluster.dialect().version).is_empty());

        let Files { nodes, gres, .. } = cluster.managed.render();
        let plan = confined(Folder::new(&format!("GresTypes=gpu\n{task_plugin}{nodes}"), &gres)).plan(version, &fleet);
        prop_assert!(!plan.contains("problem"), "{}", plan);
    }
}

#[test]
fn rocms_order_changes_a_definition_only_where_a_job_would_get_another_gpu() {
    let amd = |indexes: Option<[u16; 4]>| {
        [node_with("n1", &[2, 2], |hardware| {
            for (at, gpu) in hardware.gpus.iter_mut().enumerate() {
                (gpu.vendor, gpu.minor, gpu.device) = (Vendor::Amd, Some(Minor([130, 131, 128, 129][at])), None);
                gpu.rocm_index = indexes.map(|indexes| crate::hardware::RocmIndex(indexes[at]));
            }
        })]
    };
    let after_upgrade = |folder: Folder, indexes| {
        folder.write("24.11", "", &amd(None)).unwrap();
        folder.plan("24.11", &amd(Some(indexes)))
    };
    assert_eq!(after_upgrade(Folder::confined(), [2, 3, 0, 1]), "");
    assert_eq!(after_upgrade(Folder::ready(""), [0, 1, 2, 3]), "");
    assert!(after_upgrade(Folder::ready(""), [2, 3, 0, 1]).contains("(when idle)"));
    // Integrated graphics come first.
    let refusal = "/dev/dri/renderD128 is number 0 in Slurm's list of its GPUs, and number 1 to ROCm";
    assert!(after_upgrade(Folder::ready(""), [3, 4, 1, 2]).contains(refusal));
}
