//! Where the real scheduler puts jobs once the collector has described the hosts.

use super::rig::{Cell, two_gpus};

const BIG: &str = "64-cores-1-gpu.xml";
const SMALL: &str = "32-threads-4-gpus.xml";

pub fn gpus_are_counted_and_selected(release: &str) {
    let cell = Cell::simulated(release, "n1 n2 n3");
    let site = cell.site("");
    site.push("n1", SMALL);
    site.send(&two_gpus(&site, "n2"));
    site.wait_synced(&["n1", "n2"]);
    assert_eq!(cell.members("@hwmuster_gpu"), "n1 n2");
    assert_eq!(cell.members("@hwmuster_slots16"), "n1");
    assert!(cell.values("n3").is_empty());

    let by_model = cell.submit("-l 'gpu=1,gpu_model=*A100*'");
    let by_memory = cell.submit("-l gpu=1,gpu_mem=32G");
    assert_eq!([by_model, by_memory].map(|job| cell.wait_running(job)), ["n2=1", "n2=1"]);
    let too_big = cell.submit("-l gpu_mem=80G");
    cell.wait_held(too_big, "gpu_mem");

    let threads = cell.submit("-pe smp 4 -l 'gpu=1,gpu_model=*M2090'");
    assert_eq!(cell.wait_running(threads), "n1=4");
    let others = [(); 3].map(|()| cell.submit("-l gpu=1"));
    assert_eq!(others.map(|job| cell.wait_running(job)), ["n1=1"; 3]);
    let seventh = cell.submit("-l gpu=1");
    cell.wait_held(seventh, "gpu=0");
    cell.delete(&[threads]);
    assert_eq!(cell.wait_running(seventh), "n1=1");
    site.admin("plan").exits(0);
}

pub fn gpu_jobs_start_in_a_flood_of_cpu_jobs(release: &str) {
    let cell = Cell::simulated(release, "n1 n2");
    for (queue, limit) in [("hour.q", "1:00:00"), ("day.q", "24:00:00")] {
        let copy = format!("sed -e 's/^qname .*/qname {queue}/' -e 's/^h_rt .*/h_rt {limit}/'");
        cell.host.ok(&format!("qconf -sq all.q | {copy} >queue; qconf -Aq queue"));
    }
    let queues = cell.host.ok("qconf -sq '*'");
    let site = cell.site("");
    site.push("n1", BIG);
    site.push("n2", BIG);
    site.wait_synced(&["n1", "n2"]);
    let flood = || {
        let job = cell.submit("-t 1-300");
        cell.wait_running(job);
        job
    };

    let first = flood();
    let starved = cell.submit("-l gpu=1");
    cell.wait_held(starved, "slots=0");
    assert_eq!(cell.wait_running(first), "n1=64 n2=64");
    site.set("gridengine", "slots_per_gpu = 4");
    site.admin("plan").exits(3).says("cpu_slots=60");
    site.admin("apply").exits(0);
    assert_eq!(cell.wait_running(first), "n1=64 n2=64");
    cell.delete(&[starved, first]);

    let second = flood();
    let gpu_jobs =
        ["-q hour.q -pe smp 4", "-l h_rt=20:00:00"].map(|more| cell.submit(&format!("-l gpu=1,cpu_slots=0 {more}")));
    assert_eq!(gpu_jobs.map(|job| cell.wait_running(job)[3..].to_owned()), ["4", "1"]);
    assert_eq!(cell.wait_running(second), "n1=60 n2=60");
    assert_eq!(cell.host.ok("qconf -sq '*'"), queues);

    // With the manual's JSV, users ask for a GPU and nothing else.
    let manual = include_str!("../../../docs/gridengine.md");
    cell.host.write("/jsv", manual.split_once("```bash\n").unwrap().1.split_once("```").unwrap().0);
    cell.host.ok("chmod +x /jsv; echo '-jsv /jsv' >/var/lib/gridengine/default/common/sge_request");
    cell.delete(&gpu_jobs);
    let (cpu_job, gpu_job) = (cell.submit(""), cell.submit("-l gpu=1"));
    cell.wait_running(gpu_job);
    cell.wait_held(cpu_job, "cpu_slots");
}

pub fn wide_jobs_get_whole_nodes(release: &str) {
    let (big, small) = (["n1", "n2", "n3"], ["n4", "n5", "n6", "n7"]);
    let cell = Cell::simulated(release, "n1 n2 n3 n4 n5 n6 n7");
    cell.host.ok(r"qconf -sp smp | sed -e 's/smp/mpi/' -e 's/$pe_slots/$fill_up/' >pe; qconf -Ap pe
        qconf -aattr queue pe_list mpi all.q; qconf -mattr queue pe_list 'smp mpi' all.q@n2
        for n in 1 2 3 4 5 6 7; do qconf -mattr queue seq_no $n all.q@n$n; done
        qconf -ssconf | sed 's/^queue_sort_method .*/queue_sort_method seqno/' >scheduler; qconf -Msconf scheduler");
    let site = cell.site("slot = 'thread'");
    big.iter().for_each(|node| site.push(node, BIG));
    small.iter().for_each(|node| site.push(node, SMALL));
    site.wait_synced(&[&big[..], &small].concat());

    let ten = cell.submit("-pe smp 10 -l h=n1");
    cell.wait_running(ten);
    let scattered = cell.submit("-pe mpi 128");
    assert_eq!(cell.wait_running(scattered), "n1=54 n2=64 n3=10");
    cell.delete(&[scattered]);

    site.set("gridengine", "whole_nodes = true\nwhole_node_queues = ['all.q']");
    site.admin("plan").exits(3).says("whole64 in the pe_list of queue all.q@n2");
    site.admin("apply").exits(0);
    site.admin("plan").exits(0);
    let both = [(); 2].map(|()| cell.submit("-pe 'whole*' 128"));
    let mut placed = both.map(|job| cell.wait_running(job));
    placed.sort();
    assert_eq!(placed, ["n2=64 n3=64", "n4=32 n5=32 n6=32 n7=32"]);
    // Half of n1 would do, if a PE could stray to a host of another size.
    let half = cell.submit("-pe 'whole*' 32");
    cell.wait_held(half, "hwmuster_whole32");
    cell.delete(&[half, both[0], both[1]]);

    let named = cell.submit("-pe whole32 64");
    assert_eq!(cell.wait_running(named), "n4=32 n5=32");
    let alone = cell.submit("-pe mpi 100 -l exclusive");
    assert_eq!(cell.wait_running(alone), "n2=64 n3=36");
    let beside = cell.submit("-l h=n3");
    cell.wait_held(beside, "exclusive");
}
