//! Judges the cores that go with one GPU: whether the controller takes them, and whether they are near it.

use super::{lines::CORE_KEYS, probed::Locality, processors::Grids};
use crate::{
    hardware::{CpuSet, Text, counted},
    scheduler::slurm::{
        finding::{Effect, Verdict},
        pairs::{Pairs, core_list},
        version::Version,
    },
};

/// The cores of a GPU, and how to speak of them.
pub struct Affinity {
    /// `None` if they are beyond any node.
    pub cores: Option<CpuSet>,
    pub subject: String,
}

impl Affinity {
    pub fn written(line: &Pairs, grids: Grids, version: Version) -> Option<Self> {
        let (key, value) = line.any_of(&CORE_KEYS)?;
        let (cores, mut subject) = (core_list(value), format!("{key}={}", Text::from(value)));
        if let Some(read) =
            cores.as_ref().filter(|&read| value.trim_matches(['[', ']']).parse().ok().as_ref() != Some(read))
        {
            subject += &format!(
                ", which Slurm reads as {},",
                if read.is_empty() { "no core".into() } else { read.to_string() }
            );
        }
        let written = Self { cores, subject };
        Some(if version < Version::GRES_CORES { written.of_threads(grids) } else { written })
    }

    pub fn detected(locality: &Locality) -> Self {
        Self {
            cores: Some(locality.cores.clone()),
            subject: format!("the affinity that slurmd detects, {},", locality.cores),
        }
    }

    fn of_threads(&self, grids: Grids) -> Self {
        let cores = self.cores.as_ref().map(|it| it.iter().map(|cpu| cpu / grids.registered.threads as u32).collect());
        Self { cores, subject: self.subject.clone() }
    }

    /// `None` if there is nothing to say. Without a locality, it is only compared with the node's line.
    pub fn judge(&self, locality: Option<&Locality>, grids: Grids, version: Version) -> Option<(Verdict, String)> {
        let (verdict, text) = self.remark(locality, grids, version)?;
        let may_count_threads = (Version::LINKS..Version::CORES_ARE_CORES).contains(&version);
        let is_wrong = |it: Option<(Verdict, String)>| it.is_some_and(|it| it.0.effect().is_some());
        if verdict.effect().is_some()
            && may_count_threads
            && !is_wrong(self.of_threads(grids).remark(locality, grids, version))
        {
            let text = "is right only as threads, which is how the controller of this version may read it";
            return Some((Verdict::Unchecked, format!("{} {text}", self.subject)));
        }
        Some((verdict, format!("{} {text}", self.subject)))
    }

    fn remark(&self, locality: Option<&Locality>, grids: Grids, version: Version) -> Option<(Verdict, String)> {
        let (grid, is_strict) = (grids.registered, version >= Version::WHOLE_SOCKETS);
        let wrong = |effect, text: String| Some((Verdict::Wrong(effect), text));
        let Some(cores) = self.cores.as_ref().filter(|cores| cores.iter().all(|core| (core as usize) < grid.cores()))
        else {
            let text = format!(
                "goes past the node's {}: it takes Slurm's numbers, not the OS's",
                counted(grid.cores(), "core")
            );
            return wrong(if is_strict { Effect::Drained } else { Effect::FarSocket }, text);
        };
        let sockets = grid.sockets_of(cores).len();
        let is_partial = cores.len() < sockets * grid.cores_per_socket;
        if cores.is_empty() {
            return wrong(Effect::FarSocket, "keeps jobs on no socket".into());
        }
        let distance = locality.and_then(|locality| distance(cores, locality, grids));
        let refusal = if is_strict && is_partial {
            "is part of a socket"
        } else if version >= Version::ONE_SOCKET && (2..grid.sockets).contains(&sockets) {
            "is neither one socket nor the whole node"
        } else {
            let text = format!("is part of a socket, for which Slurm drains the node from {}", Version::WHOLE_SOCKETS);
            return distance.or(is_partial.then_some((Verdict::Advice, text)));
        };
        let far = distance.filter(|it| it.0.effect().is_some()).map(|it| it.1 + ", and ").unwrap_or_default();
        let bounds = format!("{} of {}", counted(grid.sockets, "socket"), counted(grid.cores_per_socket, "core"));
        wrong(Effect::Drained, format!("{far}{refusal}, with {bounds}"))
    }
}

/// Slurm places a job anywhere on the sockets that the cores are in.
fn distance(cores: &CpuSet, locality: &Locality, grids: Grids) -> Option<(Verdict, String)> {
    let given = grids.real_cores(grids.declared.sockets_of(cores).into_iter());
    let has_local = given.intersects(&locality.cores);
    if has_local && given.is_subset(&locality.packages) {
        return None;
    }
    let real_sockets = |cores| grids.real.sockets_of(cores).into_iter().map(|it| it as u32).collect::<CpuSet>();
    let (there, here, far) = (real_sockets(&given), real_sockets(&locality.cores), Verdict::Wrong(Effect::FarSocket));
    Some(if has_local && cores.len() == grids.registered.cores() {
        (Verdict::Advice, format!("is the whole node, so jobs are not kept on socket {here}"))
    } else if there == here {
        (far, format!("has none of the cores {} that are local to its GPUs", locality.cores))
    } else {
        (far, format!("puts its GPUs on socket {there}, and they are on socket {here}"))
    })
}
