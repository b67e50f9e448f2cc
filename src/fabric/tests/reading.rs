//! Dumps as people save them, and whose adapter is whose.

use super::{dumps::port_guid, *};
use crate::{fuzz::target, hardware::Guid};

fn small() -> Fabric {
    Fabric::of(&[("a", "n1 n2"), ("b", "n3")])
}

#[test]
fn progress_warnings_and_crlf_change_nothing() {
    let noise = "DR path slid 0; dlid 0; 0,1 -> new Switch {0002c90200493108} portnum 0 lid 0-0 \"\"\n\
        ibwarn: [812] _do_madrpc: recv failed: Connection timed out\n[root@sm1 ~]# ibnetdiscover \"x\"\n\
        SW    24  1 0x946dae0300618c82 4x ???                                    'spine'\n";
    for text in [small().dump(), small().port_list()] {
        let saved = [
            format!("{noise}{text}{noise}"),
            text.replace('\n', "\r\n"),
            format!("\u{feff}{}", text.trim_end()),
            text.replace('\t', "    ").replace('\n', "\n\n  "),
            text.repeat(2),
        ];
        for text in saved {
            assert_eq!(
                Cabling::of(&read(&text).unwrap(), &[], &Cabling::default(), Trust::Wary),
                cabling(&small()),
                "{text}"
            );
        }
    }
}

#[test]
fn a_chassis_ports_full_details_and_a_router_are_read() {
    let text = "Chassis 1 (guid 0xa)\nSwitch\t24 \"S-000000000000000a\"\t\t# \"a # \"b\"\" base port 0 lid 6 lmc 0\n\
        [2][ext 7]\t\"H-00000000000000b0\"[2](b2) \t\t# \"n1 HCA-1\" lid 4 4xSDR s=1 w=2 v=4\n\
        [3]\t\"R-00000000000000c0\"[1](c1) \t\t# \"gateway\" lid 5 4x???\n\
        Ca\t2 \"H-00000000000000b0\"\t\t# \"unmapped\"\n\
        [2](b2) \t\"S-000000000000000a\"[2][ext 7]\t\t# lid 4 lmc 0 \"a # \"b\"\" lid 6 4xSDR s=1 w=2 v=4\n\
        Rt\t1 \"R-00000000000000c0\"\t\t# \"gateway\"\n\
        [1](c1) \t\"S-000000000000000a\"[3]\t\t# lid 5 lmc 0 \"a # \"b\"\" lid 6 4x???\n";
    let found = Cabling::of(&read(text).unwrap(), &[], &Cabling::default(), Trust::Wary);
    assert_eq!((shape(&found.tree), found.details.unmatched.len()), ("n1".into(), 0));
    assert_eq!(found.details.switches.values().flatten().join(""), "\"a # \"b\"\" (0x000000000000000a)");
}

#[test]
fn a_dump_that_is_cut_anywhere_is_refused_or_tells_the_same() {
    for text in [small().dump(), small().port_list()] {
        let parts = (0..text.len()).map(|end| &text[..end]).chain((1..text.len()).map(|start| &text[start..]));
        for (part, dump) in parts.filter_map(|part| Some((part, read(part).ok()?))) {
            assert_eq!(
                Cabling::of(&dump, &[], &Cabling::default(), Trust::Wary).tree,
                cabling(&small()).tree,
                "{part}"
            );
        }
        assert!(read(&text[..text.len() / 2]).unwrap_err().to_string().starts_with("it is cut short"));
    }
    assert!(read("").unwrap_err().to_string().starts_with("it lists no cable"));
    let endless = Dump::default().add(std::io::BufReader::new(std::io::repeat(0)));
    assert_eq!(endless.unwrap_err().to_string(), "line 1 is past the limit of 64 KiB. Lines must end in LF or CRLF");
}

#[test]
fn only_a_hosts_own_description_names_a_host() {
    let mut fabric = Fabric::default();
    let named = ["n1 HCA-1", "n2.example.org mlx5_0", " n3  qib0 ", "n4", "N1 hfi1_0 (left)"];
    let unnamed =
        ["MT4129 ConnectX7   Mellanox Technologies", "QLogic Infiniband", "localhost HCA-1", "mlx5_0", "", "a=b ib0"];
    for (guid, description) in
        (1..).zip(named.iter().chain(&unnamed).chain(&["Mellanox Technologies Aggregation Node"]))
    {
        fabric.plug_as(description, guid * 2, "a", "4xNDR");
    }
    let found = cabling(&fabric);
    assert_eq!(shape(&found.tree), "n[1-4]");
    assert_eq!(found.details.unmatched.iter().map(|it| it.description.as_str()).collect_vec(), unnamed);
}

#[test]
fn a_guid_counts_before_a_description() {
    let mut fabric = small();
    fabric.plug_as("MT4129 ConnectX7 Mellanox Technologies", 40, "b", "4xNDR").plug_as("n1 mlx5_0", 50, "b", "4xNDR");
    fabric.plug_as("n1 mlx5_0", 60, "b", "4xNDR");
    let reporter = |name: &str, guids: &[u64]| Reporter {
        name: name.parse().unwrap(),
        guids: guids.iter().copied().map(Guid).collect(),
        ports: 1,
    };
    // n2's agent is too old to report any, and n6 is off, and its card in n3.
    let [n1, n3] = ["n1", "n3"].map(|name| port_guid(name, 0));
    let reporters = [("n1", &[n1][..]), ("N2", &[]), ("n3", &[n3]), ("n4", &[40]), ("n5", &[50]), ("n6", &[n3])];
    let found = cabling_after(&fabric, &reporters.map(|(name, guids)| reporter(name, guids)), &Cabling::default());
    assert_eq!(shape(&found.tree), "(N2,n1 n[3-5])");
    assert_eq!(found.details.unmatched.iter().map(|it| it.guid).collect_vec(), [Guid(60)]);
}

fn two_dumps() -> String {
    format!("{}\n\n\n{}", Fabric::rail_optimised([2, 1, 2], 2, 1).port_list(), Fabric::of(&[("a", "gpu00001")]).dump())
}

target!(fuzz_fabric_dumps, two_dumps(), |text| {
    let (mut found, mut is_taken) = (Cabling::default(), true);
    for text in text.split("\n\n\n").take(3) {
        // Most damage leaves a cable with one end, and what follows the reading must bear that too.
        let mut dump = Dump::default();
        is_taken &= dump.add(text.as_bytes()).is_ok();
        found = Cabling::of(&dump, &[], &found, Trust::Wary);
        assert!(found.tree.hosts().map(|(host, _)| host.key()).all_unique());
        assert!(found.tree.parents.iter().all(|(child, parent)| child.level() < parent.level()));
        assert_eq!(Cabling::of(&dump, &[], &found, Trust::Wary).moved(&found).len(), 0);
    }
    is_taken
});
