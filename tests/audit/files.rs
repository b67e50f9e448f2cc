//! Files as people save them, and files that would expand without end.

use super::{GPUS, NODE, Site};

#[test]
fn a_copy_of_the_folder_is_read_as_the_cluster_would() {
    let site = Site::new("Include /nowhere/slurm/conf.d/nodes.conf\nPartitionName=p Nodes=n1", GPUS);
    site.audit("").exits(3).says("is not on this machine").says("0 wrong");
    site.0.ok("mkdir conf.d");
    let site = site.with("conf.d/nodes.conf", format!("NodeName=n1 {NODE} Gres=gpu:5\n"));
    site.audit("").exits(3).says("its namesake beside slurm.conf was read").says("conf.d/nodes.conf:1: wrong");
    site.cure("");
}

#[test]
fn what_slurm_cannot_read_is_named() {
    let nodes = format!("NodeName=n1 {NODE} Gres=gpu:4");
    let utf16: Vec<u8> = GPUS.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (gres, cause) in [
        (GPUS.replacen(' ', "\u{a0}", 1).into_bytes(), "gres.conf:1: wrong: the line has a no-break space, U+00A0"),
        (
            GPUS.replace("2-3", "2\u{2013}3").into_bytes(),
            "gres.conf:2: wrong: n1: \"/dev/nvidia[2\u{2013}3]\" is not a list",
        ),
        (GPUS.replace('\n', "\r").into_bytes(), "its lines end in CR alone"),
        (utf16, "UTF-16"),
        (b"Name=\"gpu File=/dev/nvidia[0-3]\"".to_vec(), "Check its quotes"),
    ] {
        Site::new(&nodes, "").with("gres.conf", gres).audit("").exits(3).says(cause).says(": 1 wrong");
    }
    Site::new(&nodes, &GPUS.replace('\n', "\u{a0} # \u{a0}\r\n\n")).audit("").exits(0);
}

#[test]
fn what_would_expand_without_end_is_refused() {
    let many = |count: usize, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    let fleet = "NodeName=n[1-100000] Gres=gpu:4\n";
    for (nodes, gres) in [
        ("NodeName=n[0-999][0-999]".into(), String::new()),
        (many(500, &|rack| format!("NodeName=r{rack}n[1-900]\n")), String::new()),
        (
            fleet.to_owned() + &many(500, &|number| format!("PartitionName=p{number} Nodes=n[1-100000]\n")),
            String::new(),
        ),
        (fleet.into(), "Name=gpu File=/dev/nvidia[0-999]".into()),
        ("NodeName=n1".into(), many(500, &|rack| format!("NodeName=r{rack}n[1-900] Name=gpu\n"))),
        ("NodeName=n1".into(), many(2000, &|_| "Name=gpu\n".into())),
        (
            format!(
                "NodeName=DEFAULT Feature={}\n{}",
                "f".repeat(1 << 20),
                many(999, &|it| format!("NodeName=n{it}\n"))
            ),
            String::new(),
        ),
        (many(200, &|number| format!("NodeName=DEFAULT Key{number}=1\n")), String::new()),
        (many(40, &|_| "Include gres.conf\n".into()), many(40, &|_| "Include empty\n".into())),
    ] {
        let site = Site::new(&nodes, &gres).with("empty", "");
        site.0.run("ulimit -d 500000; hwmuster audit --slurm-conf slurm.conf n1.json").exits(1).says("limit");
    }
    for gres in ["gpu:99999999999999999999", "gpu:9P", "gpu:4,shard:18446744073709551615"] {
        let site = Site::new(&format!("NodeName=n1 CPUs=65535 Boards=65535 SocketsPerBoard=65535 Gres={gres}"), GPUS);
        site.audit("").exits(3);
        site.with("gres.conf", "Name=gpu File=/dev/nvidia[0-4000000000] Cores=0-4000000000").audit("").exits(3);
    }
}
