use std::num::NonZeroUsize;

use itertools::Itertools;
use proptest::{collection::vec, option, prelude::*};

use super::*;
use crate::hardware::{GpuState, sample};

fn machine(cores_per_socket: u32, gpus_by_socket: &[u8]) -> Hardware {
    sample::report("n1", cores_per_socket, gpus_by_socket).hardware
}

fn dealt(hardware: &Hardware, policy: &Policy) -> Vec<Vec<usize>> {
    deal(hardware, policy).of_gpu.iter().map(|share| share.iter().map(|core| core.0).collect()).collect()
}

fn per_gpu(cores: usize) -> Policy {
    Policy { cores_per_gpu: NonZeroUsize::new(cores), ..Policy::default() }
}

#[test]
fn each_socket_is_split_among_its_own_gpus() {
    assert_eq!(dealt(&machine(5, &[1, 2]), &Policy::default()), [vec![0, 1, 2, 3, 4], vec![5, 6, 7], vec![8, 9]]);
}

#[test]
fn far_cores_stay_free_unless_spread() {
    let hardware = machine(4, &[2, 0]);
    assert_eq!(dealt(&hardware, &Policy::default()), [[0, 1], [2, 3]]);
    let spread = Policy { spread_far_cores: true, ..Policy::default() };
    assert_eq!(dealt(&hardware, &spread), [[0, 1, 4, 5], [2, 3, 6, 7]]);
}

#[test]
fn a_gpu_that_is_local_to_everything_leaves_the_others_their_socket() {
    let mut hardware = machine(3, &[2, 0]);
    hardware.gpus[0].local_cpus = hardware.cpus();
    assert_eq!(dealt(&hardware, &Policy::default()), [[3, 4, 5], [0, 1, 2]]);
}

#[test]
fn small_shares_stay_within_one_cache() {
    let mut hardware = machine(12, &[2]);
    hardware.cores.iter_mut().zip(0..).for_each(|(core, i)| core.l3 = Some(i / 6));
    assert_eq!(dealt(&hardware, &per_gpu(4)), [[0, 1, 2, 3], [6, 7, 8, 9]]);
}

#[test]
fn a_short_gpu_borrows_the_nearest_free_cores() {
    let hardware = machine(2, &[0, 0, 1]);
    assert_eq!(dealt(&hardware, &per_gpu(3)), [[3, 4, 5]]);
    assert_eq!(deal(&hardware, &per_gpu(3)).findings[0].code.as_str(), "cores-borrowed");
}

#[test]
fn reserved_cores_come_from_each_socket_in_turn() {
    let policy = Policy { reserved_cores: 2, ..Policy::default() };
    assert_eq!(dealt(&machine(3, &[1, 1]), &policy), [[1, 2], [4, 5]]);
}

/// Machines whose GPUs are local to any run of cores: the nested sets of a tree, and overlapping masks too.
fn machines() -> impl Strategy<Value = Hardware> {
    (1..5_usize, 1..13_u32, 1..7_u32, vec((0..4_usize, 0..8_usize, 0..8_usize), 0..12)).prop_map(
        |(sockets, per_socket, per_cache, gpus)| {
            let mut by_socket = vec![0; sockets];
            gpus.iter().for_each(|gpu| by_socket[gpu.0 % sockets] += 1);
            let mut hardware = machine(per_socket, &by_socket);
            hardware.cores.iter_mut().zip(0..).for_each(|(core, i)| core.l3 = Some(i / per_cache));
            let cores = hardware.core_indexes().collect_vec();
            for (gpu, &(_, a, b)) in gpus.iter().enumerate().filter(|(_, gpu)| gpu.1 < 4) {
                let (a, b) = (a * cores.len() / 4, b * cores.len() / 8);
                hardware.gpus[gpu].local_cpus = hardware.cpus_of(&cores[a.min(b)..=a.max(b)]);
            }
            hardware
        },
    )
}

fn policies() -> impl Strategy<Value = Policy> {
    (option::of(1..6_usize), 0..4_usize, any::<bool>()).prop_map(|(cores, reserved_cores, spread_far_cores)| Policy {
        reserved_cores,
        spread_far_cores,
        ..per_gpu(cores.unwrap_or(0))
    })
}

proptest! {
    #![proptest_config(sample::seeded(1000))]

    #[test]
    fn shares_are_disjoint_even_and_explained(hardware in machines(), policy in policies()) {
        let shares = deal(&hardware, &policy);
        prop_assert!(shares.of_gpu.iter().flatten().chain(&shares.reserved).all_unique());
        let usable = hardware.cores.len() - shares.reserved.len();
        let dealt: usize = shares.of_gpu.iter().map(Vec::len).sum();
        prop_assert_eq!(shares.of_gpu.iter().any(Vec::is_empty), usable < hardware.gpus.len());
        match policy.cores_per_gpu {
            Some(cores) => prop_assert_eq!(dealt, usable.min(cores.get() * hardware.gpus.len())),
            None if policy.spread_far_cores && !hardware.gpus.is_empty() => prop_assert_eq!(dealt, usable),
            None => {}
        }
        for (gpu, share) in hardware.gpus.iter().zip(&shares.of_gpu) {
            let said = |code| shares.findings.iter().any(|f| f.gpu == Some(gpu.pci) && f.code.as_str() == code);
            prop_assert_eq!(share.is_empty(), said("share-empty"));
            if !policy.spread_far_cores {
                prop_assert_eq!(hardware.cpus_of(share).is_subset(&gpu.local_cpus), !said("cores-borrowed"));
            }
            for (other, theirs) in hardware.gpus.iter().zip(&shares.of_gpu) {
                prop_assert!(other.local_cpus != gpu.local_cpus || share.len().abs_diff(theirs.len()) <= 1);
            }
        }
    }

    #[test]
    fn by_default_every_local_core_is_dealt_and_no_move_is_fairer(hardware in machines()) {
        let shares = deal(&hardware, &Policy::default());
        for (gpu, share) in hardware.gpus.iter().zip(&shares.of_gpu) {
            for core in hardware.cores_in(&gpu.local_cpus) {
                let owner = shares.of_gpu.iter().position(|share| share.contains(&core));
                prop_assert!(owner.is_some_and(|owner| shares.of_gpu[owner].len() <= share.len() + 1));
            }
        }
    }

    #[test]
    fn a_socket_is_dealt_in_runs(per_socket in 6..20_u32, gpus in vec(0..6_u8, 1..4), policy in policies()) {
        let shares = deal(&machine(per_socket, &gpus), &Policy { spread_far_cores: false, ..policy });
        for share in shares.of_gpu.iter().filter(|_| shares.findings.is_empty()) {
            prop_assert!(share.iter().tuple_windows().all(|(a, b)| a.0 + 1 == b.0));
        }
    }

    #[test]
    fn a_lost_gpu_moves_no_share(mut hardware in machines(), policy in policies()) {
        let before = deal(&hardware, &policy);
        hardware.gpus.iter_mut().step_by(2).for_each(|gpu| gpu.state = GpuState::Lost);
        prop_assert_eq!(deal(&hardware, &policy), before);
    }
}
