//! NVLinks: the GPUs in a row, with the switch above them and the direct links as arcs below.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{gpu::Badge, layout::Block};
use crate::hardware::Gpu;

/// More than any machine has: sixteen GPUs that are all linked to each other.
const MOST_ARCS: usize = 120;
const WIDEST_STEP: usize = 120;
const DEEPEST: usize = 200;

pub struct Links {
    /// The left edge and the width of the switch.
    pub switch: Option<(usize, usize)>,
    /// The top of the row of GPUs.
    pub row: usize,
    pub ends: Vec<End>,
    pub arcs: Vec<Arc>,
    pub left_out: usize,
}

pub struct End {
    pub x: usize,
    pub badge: Badge,
    /// How many links it has to the switch.
    pub switched: Option<u32>,
}

pub struct Arc {
    pub from: usize,
    pub to: usize,
    pub depth: usize,
    pub links: u32,
    /// That of its left GPU, so that the eye can follow it across the others.
    pub colour: &'static str,
    pub between: String,
}

impl Links {
    /// `None` if no GPU has a link.
    pub fn new(gpus: &[Gpu], badges: &[Badge], width: usize) -> Option<Self> {
        gpus.iter().find(|gpu| !gpu.nvlinks.is_empty())?;
        let step = ((width - 40) / gpus.len()).min(WIDEST_STEP);
        let x = |index: usize| (width - step * (gpus.len() - 1)) / 2 + index * step;
        let mut direct = BTreeMap::new();
        for (own, gpu) in gpus.iter().enumerate() {
            for link in gpu.nvlinks.iter().filter(|link| !link.via_switch && link.peer != gpu.pci) {
                let Some(peer) = gpus.iter().position(|gpu| gpu.pci == link.peer) else { continue };
                // Where the two ends disagree, only the links that both have are up.
                let links = direct.entry((own.min(peer), own.max(peer))).or_insert(link.links);
                *links = link.links.min(*links);
            }
        }
        let dip = (DEEPEST / gpus.len()).clamp(1, 22);
        let arcs = direct.iter().take(MOST_ARCS).map(|(&(from, to), &links)| Arc {
            from: x(from),
            to: x(to),
            depth: 6 + (to - from) * dip,
            links,
            colour: badges[from].edge,
            between: format!("{} and {}", badges[from].letter, badges[to].letter),
        });
        let ends = gpus.iter().zip(badges).enumerate().map(|(index, (gpu, badge))| End {
            x: x(index),
            badge: badge.clone(),
            switched: gpu.nvlinks.iter().filter(|link| link.via_switch).map(|link| link.links).max(),
        });
        let ends = ends.collect_vec();
        let switch = ends.iter().any(|end| end.switched.is_some()).then(|| (x(0) - 20, step * (gpus.len() - 1) + 40));
        let (row, left_out) = (if switch.is_some() { 92 } else { 34 }, direct.len().saturating_sub(MOST_ARCS));
        Some(Self { switch, row, ends, arcs: arcs.collect(), left_out })
    }
}

impl Block for Links {
    fn height(&self) -> usize {
        self.row + 40 + self.arcs.iter().map(|arc| arc.depth + 6).max().unwrap_or(0)
    }
}
