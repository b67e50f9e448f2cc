//! Runs the checks on one node's lines, and cures their mistakes.

use super::{
    judge::{Cure, Judge, Place},
    lines::{GresLine, Lines},
    probed::Probed,
    relist::{Depth, relist},
};
use crate::{
    hardware::counted,
    scheduler::slurm::{
        finding::{At, Finding, Verdict},
        keys::{GRES_KEYS, bad_keys},
        shape::Grid,
        site::Site,
        version::Version,
    },
};

const NO_CURE: &str = "the files do not tell what was meant";

/// It holds for all nodes of one model that have such lines.
pub struct Judgement {
    pub lines: Lines,
    pub findings: Vec<Finding<Place>>,
    /// The lines as they should be, or why there is no safe cure.
    pub cure: Result<Lines, String>,
}

impl Judgement {
    /// An `Err` in `probed` says why Slurm cannot express the node.
    pub fn of(site: &Site, version: Version, lines: &Lines, probed: Option<&Result<Probed, String>>) -> Self {
        let unchecked = |cause: &str| {
            Place::Node.says(Verdict::Unchecked, format!("it is not compared with the hardware: {cause}"))
        };
        // A line that cannot be read looks like one that is missing.
        let has_typo = |line: &GresLine| bad_keys(&line.pairs, GRES_KEYS, version).next().is_some();
        if !site.gres.is_whole() || lines.gres.iter().any(has_typo) {
            let findings = vec![unchecked("a part of gres.conf cannot be read")];
            return Self { lines: lines.clone(), findings, cure: Ok(lines.clone()) };
        }
        let judge = examine(site, version, lines, probed.and_then(|it| it.as_ref().ok()));
        let (is_right, cure) = (!judge.has_mistakes(), cure(&judge));
        let mut findings = judge.findings;
        match probed {
            Some(Ok(probed)) => {
                findings.extend(probed.advice.iter().map(|advice| Place::Node.says(Verdict::Advice, advice)));
                let gpus = Some(lines.declared_count("gpu")).filter(|&count| count > 0);
                let gpus = gpus.map(|count| format!(" and {}", counted(count, "GPU"))).unwrap_or_default();
                let text = format!("it declares {}{gpus}", Grid::of_line(&lines.node));
                findings.extend(is_right.then(|| Place::Node.says(Verdict::Right, text)));
            }
            Some(Err(cause)) => findings.push(unchecked(cause)),
            None => {}
        }
        Self { lines: lines.clone(), findings, cure }
    }
}

fn examine<'a>(site: &'a Site, version: Version, lines: &'a Lines, probed: Option<&'a Probed>) -> Judge<'a> {
    let mut judge = Judge::new(site, version, lines, probed);
    probed.into_iter().for_each(|probed| judge.check_processors(probed));
    judge.check_detectors_agree();
    if let Some(records) = judge.read_records() {
        let gpus = judge.list_gpus(&records);
        judge.check_placement(&gpus);
        judge.check_shares(&records, &gpus);
    }
    judge
}

/// Cures one mistake at a time, until the same judgement finds none.
fn cure(first: &Judge) -> Result<Lines, String> {
    let Some(mut lines) = cure_one(first)? else { return Ok(first.lines.clone()) };
    // A cure may be needed for each line, and a few for all.
    for _ in 0..2 * lines.gres.len().min(64) + 16 {
        match cure_one(&examine(first.site, first.version, &lines, first.probed))? {
            Some(next) => lines = next,
            None => return Ok(lines),
        }
    }
    Err(NO_CURE.into())
}

/// `None` if there is no mistake.
fn cure_one(judge: &Judge) -> Result<Option<Lines>, String> {
    let Some(mistake) = judge.findings.iter().find(|finding| finding.is_wrong()) else { return Ok(None) };
    let (given, depths) = match &judge.cure {
        Cure::Lines(right) => (Some(Ok(right.clone())), &[][..]),
        Cure::Relist => (None, &[Depth::InPlace, Depth::WithoutDetection][..]),
        Cure::Reorder => (None, &[Depth::InRuntimeOrder, Depth::WithoutDetection][..]),
        Cure::None => (None, &[][..]),
    };
    let mut tries = given.into_iter().chain(depths.iter().map(|&depth| relist(judge, depth)));
    let stuck =
        || Err(mistake.next_step.as_ref().map_or(NO_CURE.into(), |step| format!("it takes a decision. {step}")));
    tries.find(|next| next.as_ref() != Ok(judge.lines)).unwrap_or_else(stuck).map(Some)
}
