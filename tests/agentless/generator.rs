//! Where the generator goes beyond the stock one. The lab compares the two.

use itertools::Itertools;

use crate::{column, host};

const COMMAND: &str = "hwmuster oar-resources-add";

fn values(options: &str, key: &str) -> String {
    column(&host().ok(&format!("{COMMAND} -Y {options}")), key).join(" ")
}

#[test]
fn a_link_stands_for_the_command_and_takes_getopts_spellings() {
    let host = host();
    let expected = "oarnodesetting -a -h 'gpu7-ib' -p host='gpu7-ib' -p cpu=1 -p core=1 -p thread=1 -p cpuset=0 \
                    -p gpu=1 -p gpudevice=/dev/nvidia0 -p rack=b2\n";
    let options = "-pT -H1 -C 1 -c 9 --cores=1 -g1 --host-pre gpu --host-suffix -ib --host0 7 \
                   --gpudevice-prefix /dev/nvidia -A '-p rack=b2' -o out";
    assert_eq!(host.ok(&format!("{COMMAND} {options}")), expected);
    assert_eq!(host.read("out"), expected);
    for link in ["oar_resources_add", "oar_resource_add"] {
        assert_eq!(host.ok(&format!("ln -s \"$(command -v hwmuster)\" {link}; ./{link} {options}")), expected);
        host.run(&format!("./{link} -h")).exits(0).says("--cputopo");
        host.run(&format!("./{link} --topology one.xml")).exits(0).says("-p core=64");
    }
}

#[test]
fn uneven_gpus_stay_on_their_sockets() {
    assert_eq!(values("-H 1 -C 2 -c 10 -g 8", "gpu"), "1 1 1 2 2 3 3 3 4 4 5 5 5 6 6 7 7 7 8 8");
    assert_eq!(values("-H 2 -C 2 -c 4 -g 3", "gpu"), "1 1 2 2 3 3 3 3 4 4 5 5 6 6 6 6");
    assert_eq!(values("-H 1 -C 4 -c 2 -g 2", "gpudevice"), "0 0 0 0 1 1 1 1");
}

#[test]
fn no_two_cores_share_a_cores_threads() {
    assert_eq!(values("-H 1 -C 2 -c 2 -t 2 --cputopo RR", "cpuset"), "0,4 2,6 1,5 3,7");
    assert_eq!(values("-H 1 -C 1 -c 2 -t 2 --cputopo 0,2,1,3", "cpuset"), "0,2 1,3");
    assert_eq!(values("-H 1 -C 1 -c 3 -t 2 -T --cputopo RR", "cpuset"), "0 3 1 4 2 5");
    assert_eq!(values("-H 1 -C 2 -c 2 -t 2 -T --cputopo RR --cpusets 4", "cpuset"), "0 2 1 3 0 2 1 3");
}

#[test]
fn appended_options_become_yaml() {
    let yaml = host().ok(&format!(r#"{COMMAND} -H 1 -C 1 -c 1 -Y -A "-p x=1 --property room=\"o'hara: 2\"""#));
    assert!(yaml.ends_with("  cpuset: 0\n  x: 1\n  room: 'o''hara: 2'\n\n"), "{yaml}");
}

#[test]
fn a_topology_gives_the_rows_of_the_probe() {
    let host = host();
    for (file, ours, probes) in [("eight", "", ""), ("four", "-T", "--oar-rows thread"), ("one", "", "")] {
        let ours = host.ok(&format!("{COMMAND} -Y --topology {file}.xml {ours} --gpu0 57"));
        let probes = host.ok(&format!("hwmuster --probe --format oar-yaml --topology {file}.xml {probes} --gpu0 57"));
        assert_eq!(column(&ours, "gpu")[0], "57");
        for key in ["cpu", "core", "thread", "cpuset", "gpu", "gpudevice"] {
            assert_eq!(column(&ours, key), column(&probes, key), "{key} of {file}");
        }
    }
    let three = host.ok(&format!("{COMMAND} -Y -H 3 --topology eight.xml"));
    assert_eq!(["host", "core", "gpu"].map(|key| column(&three, key).iter().unique().count()), [3, 72, 24]);
    host.run(&format!("{COMMAND} --topology eight.xml --cores-per-gpu 2")).exits(0).says("some cores have no GPU");
}

#[test]
fn bad_options_are_named_and_print_nothing() {
    let host = host();
    for (options, code, cause) in [
        ("-c 2", 2, "--hosts"),
        ("-H 0", 2, "'0' for '--hosts"),
        ("-H 1 -C 1 -c 2 --cputopo 1,1", 2, "1 is listed twice"),
        ("-H 1 -C 1 -c 2 --cputopo 0,zz", 2, "\"zz\" is not a processor number"),
        ("-H 1 -g 2 --gputopo 0,zz", 2, "\"zz\" is not a device number"),
        ("-H 1 --cputopo 0,1", 1, "--cputopo lists 2 processors, but a host has 8"),
        ("-H 1 -g 2 --gputopo 0", 1, "--gputopo lists 1 GPU, but a host has 2"),
        ("-H 1 -g 9", 1, "9 GPUs need as many cores"),
        ("-H 1 --host-prefix \"a'b\"", 1, "check --host-prefix"),
        ("-H 1 -Y -A '-s Absent'", 1, "--append takes"),
        ("-H 1 -Y -A '-p core=1'", 1, "core, which is set already"),
        ("-H 4000000000", 1, "the limit is 1000000"),
        ("-H 1 -C 9999999999 -c 9999999999", 1, "threads at most"),
        ("-H 1 --core0 2147483641", 1, "the core ids would pass"),
        ("--topology one.xml -c 2", 2, "cannot be used with"),
        ("--topology none.xml", 1, "cannot use none.xml"),
        ("-H 1 -a", 1, "cannot read OAR for --auto-offset: cannot read none.conf"),
    ] {
        let run = host.run(&format!("OARCONFFILE=none.conf {COMMAND} {options}")).exits(code).says(cause);
        assert_eq!(run.stdout, "");
    }
}
