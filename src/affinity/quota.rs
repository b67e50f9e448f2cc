//! How many local cores each GPU gets, and which.
//!
//! Localities can nest and overlap, so this is a matching problem. Cores that are local to the same GPUs form a
//! pool. GPUs take one core each in turn, and one whose pools are empty may move another GPU to a different pool.
//! That gives the most even counts that locality allows.

use std::collections::VecDeque;

use itertools::Itertools;

use crate::hardware::{CoreIndex, Hardware};

pub struct Quotas {
    pools: Vec<Pool>,
    gpu_count: usize,
}

struct Pool {
    cores: Vec<CoreIndex>,
    /// For each GPU, whether these cores are local to it.
    local: Vec<bool>,
    /// For each GPU, how many of them it has been promised.
    promised: Vec<usize>,
}

impl Pool {
    fn free(&self) -> usize {
        self.cores.len() - self.promised.iter().sum::<usize>()
    }
}

impl Quotas {
    /// `local` holds each GPU's local cores, in order.
    pub fn new(cores: impl Iterator<Item = CoreIndex>, local: &[Vec<CoreIndex>]) -> Self {
        let mut pools: Vec<Pool> = Vec::new();
        for core in cores {
            let local = local.iter().map(|cores| cores.binary_search(&core).is_ok()).collect_vec();
            match pools.iter_mut().rfind(|pool| pool.local == local) {
                Some(pool) => pool.cores.push(core),
                None => pools.push(Pool { cores: vec![core], promised: vec![0; local.len()], local }),
            }
        }
        Self { pools, gpu_count: local.len() }
    }

    pub fn of(&self, gpu: usize) -> usize {
        self.pools.iter().map(|pool| pool.promised[gpu]).sum()
    }

    /// The cores that can still be taken, each with whether it is local to some GPU.
    pub fn free_cores(&self) -> impl Iterator<Item = (CoreIndex, bool)> {
        self.pools.iter().filter(|pool| pool.free() > 0).flat_map(|pool| {
            let wanted = pool.local.contains(&true);
            pool.cores.iter().map(move |&core| (core, wanted))
        })
    }

    /// Takes one of the free cores out of the deal.
    pub fn withdraw(&mut self, core: CoreIndex) {
        for pool in &mut self.pools {
            pool.cores.retain(|&other| other != core);
        }
    }

    /// Gives each GPU local cores until it has `limit` or can get no more.
    pub fn raise_to(&mut self, limit: usize) {
        let mut growing = (0..self.gpu_count).collect_vec();
        while !growing.is_empty() {
            growing.retain(|&gpu| self.of(gpu) < limit && self.add_one(gpu));
        }
    }

    /// Searches breadth first for a chain of GPUs, each making room for the one before, that ends at a free core.
    fn add_one(&mut self, first: usize) -> bool {
        // For each GPU reached: the pool in which it gives up a core, and to whom.
        let mut yields: Vec<Option<(usize, usize)>> = vec![None; self.gpu_count];
        let mut searched = vec![false; self.pools.len()];
        let mut queue = VecDeque::from([first]);
        while let Some(mut gpu) = queue.pop_front() {
            for (index, searched) in searched.iter_mut().enumerate() {
                let pool = &self.pools[index];
                if !pool.local[gpu] || std::mem::replace(searched, true) {
                    continue;
                }
                if pool.free() > 0 {
                    self.pools[index].promised[gpu] += 1;
                    while let Some((pool, taker)) = yields[gpu] {
                        self.pools[pool].promised[gpu] -= 1;
                        self.pools[pool].promised[taker] += 1;
                        gpu = taker;
                    }
                    return true;
                }
                for holder in pool.promised.iter().positions(|&count| count > 0) {
                    if holder != first && yields[holder].is_none() {
                        yields[holder] = Some((index, gpu));
                        queue.push_back(holder);
                    }
                }
            }
        }
        false
    }

    /// Turns the counts into runs of neighbouring cores.
    pub fn carve(mut self, hardware: &Hardware) -> Vec<Vec<CoreIndex>> {
        self.gather();
        let cache = |core: &CoreIndex| {
            let core = hardware.core(*core);
            (core.package, core.numa, core.l3)
        };
        let mut shares = vec![Vec::new(); self.gpu_count];
        for pool in &self.pools {
            let (mut rest, mut spare) = (&pool.cores[..], pool.free());
            for (share, &count) in shares.iter_mut().zip(&pool.promised).filter(|(_, count)| **count > 0) {
                // Spare cores are skipped where that keeps a run within fewer caches.
                let caches = |skip: &usize| rest[*skip..][..count].iter().map(cache).dedup().count();
                let skip = (0..=spare).min_by_key(caches).unwrap_or(0);
                share.extend(&rest[skip..][..count]);
                (rest, spare) = (&rest[skip + count..], spare - skip);
            }
        }
        shares
    }

    /// Taking turns leaves GPUs of equal locality with a part of each pool. This gives each as few pools as possible.
    fn gather(&mut self) {
        let locality = |gpu: &usize| self.pools.iter().map(|pool| pool.local[*gpu]).collect_vec();
        for equals in (0..self.gpu_count).into_group_map_by(locality).into_values() {
            let mut owed = equals.iter().map(|&gpu| self.of(gpu)).collect_vec();
            for pool in &mut self.pools {
                let mut left: usize = equals.iter().map(|&gpu| pool.promised[gpu]).sum();
                for (&gpu, owed) in equals.iter().zip(&mut owed) {
                    pool.promised[gpu] = left.min(*owed);
                    left -= pool.promised[gpu];
                    *owed -= pool.promised[gpu];
                }
            }
        }
    }
}
