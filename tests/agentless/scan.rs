//! `scan` with a script in the place of ssh. The lab has a real sshd.

use crate::{common::host::Host, host};

const SCAN: &str = "hwmuster scan hosts --ssh 'bash ssh' --remote-hwmuster 'hwmuster --topology eight.xml'";

/// `cases` are arms of a `case` on the host's name. A host that gets past them runs its command here.
fn site(hosts: &str, cases: &str) -> Host {
    let host = host();
    host.write("hosts", hosts);
    host.write("ssh", format!("echo \"$1\" >>called\ncase $1 in\n{cases}\nesac\nexec sh -c \"$2\"\n"));
    host
}

#[test]
fn each_way_to_fail_is_named_and_stops_no_other_host() {
    let cases = r#"
        n2) echo 'Welcome {to} <n2>' ;;
        down) printf 'no route\033[2J\n' >&2; exit 255 ;;
        flood) exec yes ;;
        odd) echo hello; exit ;;"#;
    let host = site("n1\ndown\nflood\nodd\nn2\nN1\n", cases);
    let run = host.run(SCAN).exits(3).says("down: failed: no route [2J (exit status: 255)");
    let run = run.says("flood: failed: it printed more than 32 MiB").says("odd: failed: cannot use its answer");
    let run = run.says("[5/5]").says("3 hosts could not be probed: down,flood,odd");
    assert_eq!(run.stdout, "n[1-2]: 2 sockets, 24 cores, 24 threads, 8 x Tesla M2075\n");
}

#[test]
fn a_host_that_hangs_is_given_up() {
    let host = site("n1", "n1) exec sleep 600 ;;");
    let run = host.run(&format!("{SCAN} --timeout 200ms")).exits(1).says("n1: failed: no answer within 200ms");
    assert_eq!(run.says("no host could be probed").stdout, "");
}

#[test]
fn hosts_are_probed_at_once_and_printed_in_the_files_order() {
    let host = site("n3 n2 n1", "n3) until grep -q n1 called; do sleep 0.05; done ;;");
    let reports = host.run(&format!("{SCAN} --format json --jobs 2")).exits(0).json();
    assert_eq!([0, 1, 2].map(|place| reports[place]["node"].as_str().unwrap()), ["n3", "n2", "n1"]);
}

#[test]
fn a_mistake_is_found_before_any_host_is_called() {
    let host = site("n1\n-v\n", "");
    host.run(SCAN).exits(1).says("cannot use the host file hosts: line 2");
    host.write("hosts", "n1");
    host.run(&format!("{SCAN} --config none.toml")).exits(1).says("none.toml");
    assert_eq!(host.read("called"), "");
    host.run("hwmuster scan hosts --ssh ./none").exits(1).says("cannot run ./none");
}
