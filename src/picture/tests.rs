use itertools::Itertools;
use roxmltree::{Document, Node};

use super::*;
use crate::hardware::{Defect, Finding, GpuState, MigInstance, Nic, NicKind, NvLink, Report, sample};

fn svg(report: &Report) -> String {
    draw(&Subject { report, gone: &[], faulty: &[] }).unwrap()
}

fn all<'a>(picture: &'a Document, class: &str) -> Vec<Node<'a, 'a>> {
    picture.descendants().filter(|node| node.attribute("class") == Some(class)).collect()
}

/// What can be read without a tooltip.
fn visible(node: &Node) -> String {
    node.descendants().filter(|node| node.has_tag_name("text")).filter_map(|node| node.text()).join(" ")
}

fn link(report: &mut Report, from: usize, to: usize, links: u32, via_switch: bool) {
    let peer = report.hardware.gpus[to].pci;
    report.hardware.gpus[from].nvlinks.push(NvLink { peer, links, via_switch });
}

#[test]
fn each_core_names_its_gpu_in_a_letter_and_in_a_colour() {
    let mut report = sample::report("n1", 3, &[2, 0]);
    report.hardware.gpus[0].assigned_cpus = "0-1,6-7".parse().unwrap();
    report.hardware.gpus[1].assigned_cpus = "2,8".parse().unwrap();
    let text = svg(&report);
    let picture = Document::parse(&text).unwrap();
    let cores = all(&picture, "core");
    assert_eq!(cores.iter().map(visible).collect_vec(), ["A 0", "A 1", "B 2", "3", "4", "5"]);
    let fills = cores.iter().map(|core| core.descendants().find_map(|node| node.attribute("fill")).unwrap());
    assert_eq!(fills.dedup_with_count().map(|(count, _)| count).collect_vec(), [2, 1, 3]);
}

#[test]
fn a_card_says_what_is_wrong_and_how_the_gpu_is_split() {
    let mut report = sample::report("n1", 8, &[3, 3]);
    let gpus = &mut report.hardware.gpus;
    gpus[0].state = GpuState::Lost;
    gpus[1].defects = vec![Defect::RowRemappingFailed];
    let instance = MigInstance {
        profile: "3g.20gb".into(),
        uuid: None,
        gpu_instance: 1,
        compute_instance: 0,
        memory_mib: None,
        devices: Vec::new(),
    };
    gpus[4].mig = Some(vec![instance; 2]);
    let (gone, faulty) = ([gpus[2].pci], [(gpus[3].pci, "xid-79".into())]);
    let text = draw(&Subject { report: &report, gone: &gone, faulty: &faulty }).unwrap();
    let cards = all(&Document::parse(&text).unwrap(), "gpu").iter().map(visible).collect_vec();
    let expected = ["Fault: lost", "Fault: failed row", "Fault: gone", "Fault: xid-79", "MIG: 2 x 3g.20gb", "40 GiB"];
    assert!(cards.iter().zip_eq(expected).all(|(card, words)| card.contains(words)), "{cards:#?}");
    assert!(!cards[4..].concat().contains("Fault"));
    assert_eq!(cards.iter().positions(|card| card.contains("formerly /dev/nvidia")).collect_vec(), [2]);
    assert!(text.contains(" threads, 5 x ") && text.contains(", and formerly 1 more GPU"), "{text}");
}

#[test]
fn a_direct_link_is_drawn_once_and_a_switch_has_one_line_for_each_gpu() {
    let mut report = sample::report("n1", 8, &[2, 3]);
    for (from, to, links, via_switch) in [(0, 1, 4, false), (1, 0, 3, false), (2, 3, 12, true), (3, 2, 12, true)] {
        link(&mut report, from, to, links, via_switch);
    }
    let text = svg(&report);
    let picture = Document::parse(&text).unwrap();
    assert_eq!((all(&picture, "direct").len(), all(&picture, "switched").len()), (1, 2));
    assert!(text.contains("A and B: 3") && text.contains("NVSwitch"));
    assert!(!svg(&sample::report("n1", 8, &[2])).contains("NVLink"));
}

#[test]
fn hostile_text_stays_text() {
    let hostile = "\"'></text><script>alert(1)</script>]]>&\u{ffff}";
    let mut report = sample::report("n1", 2, &[1]);
    let (gpu, local_cpus) = (report.hardware.gpus[0].pci, report.hardware.cpus());
    report.hardware.cpu_model = Some(hostile.into());
    let own = &mut report.hardware.gpus[0];
    (own.model, own.uuid, own.nearest_nic) = (hostile.into(), Some(hostile.into()), Some(hostile.into()));
    let model = Some(hostile.into());
    report.hardware.nics.push(Nic { pci: gpu, name: hostile.into(), kind: NicKind::Other, model, local_cpus });
    let finding = Finding::new(Severity::Fault, hostile, hostile);
    report.findings = vec![finding.clone().about(gpu), finding];
    let text = svg(&report);
    let picture = Document::parse(&text).unwrap();
    assert!(!picture.descendants().any(|node| node.has_tag_name("script")));
    assert!(visible(&all(&picture, "fault")[0]).contains("</text><script>alert(1)</script>]]>&"));
}

#[test]
fn the_largest_report_that_passes_gives_a_picture_of_bounded_size() {
    let mut report = sample::report("n1", 32, &[1; 128]);
    (0..128).cartesian_product(0..128).for_each(|(from, to)| link(&mut report, from, to, u32::MAX, false));
    let (pci, local_cpus) = (report.hardware.gpus[0].pci, report.hardware.cpus());
    report.hardware.nics = vec![Nic { pci, name: "ib0".into(), kind: NicKind::Other, model: None, local_cpus }; 1024];
    report.check().unwrap();
    let text = svg(&report);
    assert_eq!(all(&Document::parse(&text).unwrap(), "core").len(), 4096);
    assert!(text.len() < 2 << 20 && text.contains("8008 more pairs") && text.contains("960 more network cards"));
}
