//! `--plan`

use serde_json::json;

use super::*;

fn plan(topology: &str, options: &str) -> Run {
    // The job in which it runs has no bearing on a file.
    run(&Host::local(), &format!("CUDA_VISIBLE_DEVICES= hwmuster bind --plan --topology {} {options}", data(topology)))
}

#[test]
fn a_table_with_slurms_masks() {
    let expected = "\
RANK  GPUS                       CORES  CPUS        NUMA  NICS
0     0000:04:00.0,0000:05:00.0  8      0-7,16-23   0     -
1     0000:7c:00.0,0000:7d:00.0  8      8-15,24-31  1     -

The same CPUs from srun, for 2 tasks on a whole node:
--cpu-bind=mask_cpu:0xff00ff,0xff00ff00
";
    assert_eq!(plan("32-threads-4-gpus.xml", "--ranks 2").exits(0).stdout, expected);
}

#[test]
fn each_gpu_has_a_card_of_its_own() {
    for topology in ["two-gpus-two-cards.xml", "slow-fabric-card.xml"] {
        let expected = json!([
            { "rank": 0, "gpus": ["0000:45:00.0"], "cpus": "0-1", "nics": ["rdma0"] },
            { "rank": 1, "gpus": ["0000:46:00.0"], "cpus": "2-3", "nics": ["rdma1"] },
        ]);
        assert_eq!(plan(topology, "--ranks 2 --format json").exits(0).json(), expected);
    }
}

#[test]
fn a_poor_map_needs_attention_and_bad_input_is_named() {
    plan(TWO_GPUS, "--ranks 3").exits(3).says("3 ranks share 2 CPUs").says("mask_cpu:");
    plan("64-cores-1-gpu.xml", "--ranks 1").exits(0).says("unused without --spread-far-cores");
    plan(TWO_GPUS, "--ranks 1 --cpus 7").exits(1).says("--cpus names none of them");
    plan("missing.xml", "--ranks 1").exits(1).says("missing.xml");
    ["", "--ranks 0", "--ranks 4097", "--ranks 1 -- true"]
        .iter()
        .for_each(|options| drop(plan(TWO_GPUS, options).exits(2)));
}

#[test]
fn on_this_machine_it_stays_in_the_mask() {
    let map = run(&Host::local(), "taskset -c 1 hwmuster bind --plan --ranks 1 --format json").exits(0).json();
    assert_eq!(map[0]["cpus"], "1");
}
