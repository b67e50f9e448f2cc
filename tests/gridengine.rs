//! Grid Engine's parts of the binary that need no cell.

mod common;

use common::{data, host::Host};
use insta::assert_snapshot;

fn commands(topology: &str, options: &str) -> String {
    Host::local().ok(&format!("hwmuster --probe --format gridengine --node n1 --topology {} {options}", data(topology)))
}

#[test]
fn commands_for_a_node_that_mixes_gpu_and_cpu_jobs() {
    let options = "--slots-per-gpu 4 --whole-nodes all.q,long.q --property 'rack=a1; reboot'";
    assert_snapshot!(commands("64-cores-1-gpu.xml", options));
}

#[test]
fn a_resource_map_has_ids_and_on_univa_masks() {
    let map = "'gpu=2(0 1),gpu_model=A100,slots=2'";
    assert!(commands("2-cores-2-gpus.xml", "--flavour ocs").contains(map));
    let masks = "gpu=4(0:SCCCCccccScccccccc 1:SccccCCCCScccccccc 2:SccccccccSCCCCcccc 3:SccccccccSccccCCCC)";
    assert!(commands("32-threads-4-gpus.xml", "--flavour uge").contains(masks));
}

#[test]
fn slots_follow_the_policy() {
    assert!(commands("32-threads-4-gpus.xml", "--reserved-cores 2").contains(",slots=14 n1"));
    assert!(commands("32-threads-4-gpus.xml", "--reserved-cores 2 --slot thread").contains(",slots=28 n1"));
}

#[test]
fn what_would_overwrite_something_else_is_refused() {
    let probe = format!("hwmuster --probe --format gridengine --topology {}", data("2-cores-2-gpus.xml"));
    Host::local().run(&format!("{probe} --node global")).exits(1).says("keeps this name for itself");
    Host::local().run(&format!("{probe} --property slots=99")).exits(1).says("Give it another name");
}

#[test]
fn hooks_outside_a_job_say_so_and_an_epilog_never_fails() {
    let host = Host::local();
    host.run("hwmuster gridengine prolog").exits(1).says("this hook");
    host.run("hwmuster gridengine epilog").exits(0).says("this hook");
}

#[test]
fn a_task_without_a_claim_sees_no_gpu() {
    let task = "CUDA_VISIBLE_DEVICES=0 SHELL=/bin/sh hwmuster gridengine starter -- echo '[$CUDA_VISIBLE_DEVICES]'";
    assert_eq!(Host::local().ok(task), "[]\n");
}
