//! Topology files, good and bad.

use std::fs;

use super::*;

fn read(contents: impl AsRef<[u8]>, options: &str) -> Run {
    let host = Host::local();
    host.write("saved.xml", contents);
    host.run(&format!("hwmuster --probe --topology saved.xml --format json {options}"))
}

fn text(name: &str) -> String {
    fs::read_to_string(data(name)).unwrap()
}

#[test]
fn without_nvml_minors_are_assumed_in_pci_order() {
    let report = read(text(FOUR_GPUS), "").exits(0).json();
    assert_eq!(report["node"], "node05");
    assert_eq!(report["cores"][0]["cpus"], "0,16");
    assert_eq!(each(&report["gpus"], "minor"), json!([0, 1, 2, 3]));
    assert_eq!(each(&report["gpus"], "minor_assumed"), json!(vec![true; 4]));
    assert_eq!(each(&report["gpus"], "state"), json!(vec!["ok"; 4]));
    assert_eq!(findings(&report), ["warning minors-assumed"]);
    assert_eq!(each(&read(text(FOUR_GPUS), "--ignore-gpu 04:00.0").json()["gpus"], "minor"), json!([1, 2, 3]));
}

#[test]
fn gpus_and_fast_cards_are_told_from_the_rest() {
    let report = read(text("mixed-devices.xml"), "").exits(0).json();
    let gpus = &report["gpus"];
    assert_eq!(each(gpus, "pci"), json!(["0000:10:00.0", "0000:81:00.0", "0000:82:00.0"]));
    assert_eq!(each(gpus, "vendor"), json!(["nvidia", "amd", "intel"]));
    assert_eq!(each(gpus, "device"), json!(["/dev/nvidia0", "/dev/dri/renderD129", null]));
    assert_eq!(each(gpus, "uuid"), json!([null, "5d0c7e1a9b3f2468", null]));
    // The file was saved in a cgroup of CPUs 0-1.
    assert_eq!(each(gpus, "local_cpus"), json!(["0-3", "4-7", "4-7"]));
    // The first has the closer address, the second shares a bridge with the GPU.
    assert_eq!(each(&report["nics"], "name"), json!(["mlx5_0", "mlx5_1", "hsn0"]));
    assert_eq!(each(gpus, "nearest_nic"), json!(["mlx5_1", "hsn0", "hsn0"]));
}

#[test]
fn cards_are_dealt_like_cores() {
    let nearest = |xml: String| each(&read(xml, "").exits(0).json()["gpus"], "nearest_nic");
    assert_eq!(nearest(text("two-gpus-two-cards.xml")), json!(["rdma0", "rdma1"]));
    let slow = text("slow-fabric-card.xml");
    assert_eq!(nearest(slow.clone()), json!(["rdma0", "rdma1"]));
    // At a like speed, a fabric comes before Ethernet.
    assert_eq!(nearest(slow.replace(r#""3.9""#, r#""31.5""#)), json!(["mgmt0", "mgmt0"]));
    let down = r#"name="rdma0" osdev_type="3"><info name="Port1State" value="1"/></object>"#;
    assert_eq!(nearest(slow.replace(r#"name="rdma0" osdev_type="3"/>"#, down)), json!(["rdma1", "rdma1"]));
}

#[test]
fn a_card_with_no_name_or_kind_is_described_by_its_id() {
    let probe = format!("hwmuster --probe --topology {}", data("nameless-card.xml"));
    Host::local().run(&probe).exits(0).says("NIC 0000:42:00.0: 1cad:0011\n");
}

#[test]
fn a_gpu_in_a_wide_pci_domain_keeps_its_place() {
    let wide = text("mixed-devices.xml").replace("\"0000:8", "\"10000:8").replace("0000:[80", "10000:[80");
    let gpus = &read(wide, "").exits(0).json()["gpus"];
    assert_eq!(each(gpus, "pci"), json!(["0000:10:00.0", "10000:81:00.0", "10000:82:00.0"]));
    assert_eq!(each(gpus, "local_cpus"), json!(["0-3", "4-7", "4-7"]));
}

#[test]
fn cores_follow_the_tree_whatever_levels_it_has() {
    let cores = |name| read(text(name), "").exits(0).json()["cores"].take();
    let boards = cores("two-boards.xml");
    assert_eq!(each(&boards, "cpus"), json!(["0-1", "2-3", "4-5", "6-7"]));
    assert_eq!((each(&boards, "board"), each(&boards, "numa")), (json!([0, 0, 1, 1]), json!([0, 1, 2, 3])));
    let bare = json!([{ "cpus": "0", "package": 0, "numa": 0 }, { "cpus": "1", "package": 0, "numa": 0 }]);
    assert_eq!(cores("only-threads.xml"), bare);
}

#[test]
fn only_much_slower_cores_are_efficiency_cores() {
    let kinds = |megahertz: u32| {
        let kind = |cpus, megahertz| {
            format!("<cpukind cpuset='{cpus}'><info name='FrequencyMaxMHz' value='{megahertz}'/></cpukind>")
        };
        let end = format!("{}{}</topology>", kind("0x7f", 5000), kind("0x80", megahertz));
        let cores = &read(text("no-locality.xml").replace("</topology>", &end), "").exits(0).json()["cores"];
        json!([cores[0]["kind"], cores[7]["kind"]])
    };
    assert_eq!(kinds(3900), json!(["performance", "efficiency"]));
    assert_eq!(kinds(4800), json!([null, null]));
}

#[test]
fn the_default_output_is_a_tree() {
    for name in ["mixed-devices", "no-locality", "64-cores-1-gpu"] {
        insta::assert_snapshot!(name, Host::local().ok(&format!("hwmuster --probe --topology {}.xml", data(name))));
    }
}

#[test]
fn no_gpu_and_no_driver_is_a_healthy_node() {
    let host = Host::local();
    host.write("cpu.xml", text("no-locality.xml").replace("0302 [10de:20b0]", "0300 [1a03:2000]"));
    let no_driver = common::nvml::Start::Fails(common::nvml::Error::DriverNotLoaded);
    let nvml = Nvml::install(&host, "n", &healthy().starting(no_driver));
    let report = host.run(&format!("hwmuster --probe --topology cpu.xml --format json {}", nvml.option()));
    let report = report.exits(0).json();
    assert_eq!((&report["gpus"], &report["findings"]), (&json!([]), &json!([])));
    host.run("hwmuster --probe --topology cpu.xml --nvml-library /nowhere.so").exits(0).says("cannot be loaded");
}

#[test]
fn a_file_saved_without_its_devices_says_so() {
    assert_eq!(findings(&read(text("two-boards.xml"), "--node n").exits(0).json()), ["info no-pci-devices"]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = text("mixed-devices.xml");
    let expected = read(&clean, "").exits(0).stdout;
    for variant in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', ""),
        clean.replace('"', "'"),
        clean.replace("<object", "\t<!-- checked -->\n\n<object\n "),
        format!("\u{feff}{clean}"),
        format!("\n\n{clean}\n\n"),
    ] {
        assert_eq!(read(variant, "").exits(0).stdout, expected);
    }
    let piped = format!("cat {} | hwmuster --probe --topology /dev/stdin --format json", data("mixed-devices.xml"));
    assert_eq!(Host::local().ok(&piped), expected);
}

#[test]
fn a_bad_file_gets_a_message_that_names_the_cause() {
    let good = text(FOUR_GPUS);
    let nested = format!("<topology>{}{}</topology>", "<a>".repeat(200_000), "</a>".repeat(200_000));
    for (contents, cause) in [
        (String::new(), "it is empty"),
        (good[..good.len() / 2].into(), "it is truncated"),
        (good[..30].into(), "it is truncated"),
        ("{\"cores\": []}".into(), "not hwloc XML"),
        ("<html></html>".into(), "its root element is \"html\""),
        (good.replacen("</object>", "</objet>", 1), "not well-formed XML"),
        (good.replace("version=\"2.0\"", "version=\"9.0\""), "XML format 9.0, which is too new"),
        ("<topology version=\"2.0\"/>".into(), "Save it again"),
        (good.replace("\"Core\"", "\"Kernel\""), "Save it again"),
        (good.replace(" complete_cpuset=", " other="), "Save it again"),
        (good.replace("0000:04:00.0", "slot 4"), "\"slot 4\" is not a PCI address"),
        (nested, "Save it again"),
    ] {
        let run = read(contents, "").exits(1).says("cannot use the topology file saved.xml").says(cause);
        assert_eq!((run.stdout.as_str(), run.stderr.lines().count()), ("", 1));
    }
    read([0x1f, 0x8b, 8, 0], "").exits(1).says("not UTF-8 text");
    for (path, cause) in [("absent.xml", "No such file"), (".", "Is a directory"), ("/dev/zero", "limit of 32 MiB")] {
        Host::local().run(&format!("hwmuster --probe --topology {path}")).exits(1).says(cause);
    }
}

#[test]
fn the_name_is_the_options_or_the_hosts_or_the_files() {
    let nameless = text(FOUR_GPUS).replace("HostName", "Other");
    assert_eq!(read(&nameless, "--node n1").exits(0).json()["node"], "n1");
    assert_eq!(read(&nameless, "").exits(0).says("name-assumed").json()["node"], "saved");
    read(text(FOUR_GPUS).replace("node05", "a;b"), "").exits(1).says("give --node NAME");
}
