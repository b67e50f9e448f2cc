//! A dump, and nothing else.

use serde_json::json;

use super::{
    common::{
        dumps::{Fabric, port_guid},
        host::Host,
    },
    leaves, two_leaves,
};

#[test]
fn both_forms_give_the_same_files_for_slurm() {
    let host = Host::local();
    host.write("default", two_leaves().dump().replace('\n', "\r\n"));
    host.write("ports", two_leaves().port_list());
    let print = |options: &str| host.ok(&format!("hwmuster topology --fabric {options}"));
    let conf = print("default --format slurm");
    assert_eq!(conf, print("ports --format slurm"));
    assert_eq!(conf, print("/dev/stdin --fabric default --format slurm <ports"));
    insta::assert_snapshot!(format!("{conf}{}", print("ports --format slurm-yaml")));
}

#[test]
fn the_text_of_a_thousand_hosts_fits_a_screen() {
    let (host, mut fabric) = (Host::local(), Fabric::rail_optimised([32, 32, 8], 16, 2));
    fabric.remove(port_guid("gpu00007", 1)).remove(port_guid("gpu00008", 1)).plug("gpu00040", 3, "g9r3");
    fabric.plug_as("MT4129 ConnectX7 Mellanox Technologies", 2, "g0r0", "4xNDR");
    host.write("dump", fabric.dump());
    insta::assert_snapshot!(host.run("hwmuster topology --fabric dump --unmatched").exits(3).stdout);

    let json = host.run("hwmuster topology --fabric dump --format json").exits(3).json();
    assert_eq!(json["switches"].as_array().unwrap().len(), 32 + 2 + 1);
    assert_eq!(
        (&json["findings"][2]["host"], &json["findings"][2]["code"]),
        (&json!("gpu00040"), &json!("wrong-group"))
    );
    assert_eq!(json["unmatched"][0]["guid"], "0x0000000000000002");
    let conf = host.run("hwmuster topology --fabric dump --format slurm").exits(3).says("1 adapter of no known host");
    assert_eq!(leaves(&conf.stdout).len(), 32);
    assert!(conf.stdout.lines().all(|line| line.starts_with("SwitchName=")));
}

#[test]
fn a_dump_that_cannot_be_used_prints_nothing_and_names_the_cause() {
    let (host, whole) = (Host::local(), two_leaves().dump());
    host.write("whole", &whole);
    host.write("cut", &whole[..whole.len() - 200]);
    host.write("nameless", Fabric::default().plug_as("localhost HCA-1", 2, "a", "4xNDR").dump());
    host.ok("truncate -s 600M huge");
    let causes = [
        ("whole cut", "cut: it is cut short"),
        ("missing", "No such file"),
        ("/dev/null", "lists no cable"),
        ("huge", "limit of 512 MiB"),
        ("nameless", "no adapter matches a host"),
    ];
    for (dumps, cause) in causes {
        assert_eq!(
            host.run(&format!("hwmuster topology --format slurm --fabric {dumps}")).exits(1).says(cause).stdout,
            ""
        );
    }
}
