//! Finds the devices that the site's names for GPU types stand for, so that jobs can go on asking for them.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Device;
use crate::{
    hardware::CpuSet,
    scheduler::{
        scheme::fits_model,
        slurm::{
            definition::Definition,
            pairs::{gpus_in, items},
            settings::Word,
        },
    },
};

/// Before one digit, these tell where a GPU is and not what: `a100_s0`.
const PLACES: [&str; 7] = ["", "s", "sock", "socket", "numa", "cpu", "gpu"];

/// AMD's ways to divide a GPU's compute units. `spx` leaves it whole.
pub const PARTITION_MODES: [&str; 4] = ["dpx", "tpx", "qpx", "cpx"];

/// Positions in a node's list of devices.
type Choice = BTreeSet<usize>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SiteTypes {
    names: Vec<Name>,
    /// Their sockets are from our lines. A person's `Cores=` may be wrong, and must not tell two models apart.
    are_measured: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Name {
    word: String,
    count: usize,
    /// None if they are not known.
    sockets: BTreeSet<usize>,
}

/// A name, and the devices that are still without one and of which it is true.
struct Claim<'a> {
    name: &'a Name,
    devices: Choice,
}

impl SiteTypes {
    /// From the controller's `Gres=`: `gpu:a100:2(S:0),gpu:t4:2(S:1)`.
    pub fn loaded(gres: &str) -> Self {
        let name = |item: &str| {
            let (word, count) = gpus_in(item).pop()?;
            let sockets = item.split_once("(S:").and_then(|(_, it)| it.trim_end_matches(')').parse::<CpuSet>().ok());
            let sockets = sockets.iter().flat_map(CpuSet::iter).map(|socket| socket as usize).collect();
            Some(Name { word: word?.into(), count, sockets })
        };
        Self { names: items(gres).filter_map(name).collect(), are_measured: false }
    }

    /// Those that our own lines have kept.
    pub fn written(definition: &Definition) -> Self {
        let gres = definition.node.get("Gres").filter(|_| definition.has_sites_type);
        let mut names = Self::loaded(gres.unwrap_or_default()).names;
        for name in &mut names {
            let lines = definition.gres.iter().filter(|line| line.get("Type") == Some(&name.word));
            let cores = lines.filter_map(|line| line.get("Cores")?.parse::<CpuSet>().ok()).collect_vec();
            let socket = |core| (core as usize).checked_div(definition.node.number("CoresPerSocket")?);
            name.sockets = cores.iter().flat_map(CpuSet::iter).filter_map(socket).collect();
        }
        Self { names, are_measured: true }
    }

    /// The word that other nodes have for whole GPUs like these.
    pub fn of_kind(word: &str, devices: &[Device]) -> Self {
        let name = Name { word: word.into(), count: devices.len(), sockets: BTreeSet::new() };
        let are_whole = devices.iter().all(|device| device.profile.is_none());
        Self { names: Vec::from_iter(are_whole.then_some(name)), are_measured: false }
    }

    /// Gives each name to its devices, and says whether that changed any type. A name that is true of none is dropped,
    /// and `gpu_types` goes before all. `Err` is a refusal.
    pub fn give(&self, devices: &mut [Device], are_detected: bool) -> Result<bool, String> {
        let is_whole_list = self.names.iter().fold(0, |sum, it| it.count.saturating_add(sum)) == devices.len();
        let mut claims = self.names.iter().map(|name| name.claim(devices, are_detected)).collect_vec();
        let mut has_changed = false;
        loop {
            claims.retain(|claim| !claim.devices.is_empty());
            let contest = Contest { devices, claims: &claims, types: self, is_whole_list };
            let Some((winner, choice)) = contest.decide() else {
                return if claims.is_empty() { Ok(has_changed) } else { Err(contest.refusal()) };
            };
            let word = &claims.remove(winner).name.word;
            claims.iter_mut().for_each(|claim| claim.devices = &claim.devices - &choice);
            for position in choice {
                has_changed |= devices[position].kind.replace(word.clone()).as_ref() != Some(word);
            }
        }
    }
}

impl Name {
    fn claim(&self, devices: &[Device], are_detected: bool) -> Claim<'_> {
        let word = &self.word;
        let is_a_type = devices.iter().any(|device| device.kind.as_ref() == Some(word));
        // The bare name of a model is the whole GPU's, unless it counts the instances.
        let is_model = |it: &Device| parts_of(word).iter().all(|part| parts_of(it.gpu.model.as_str()).contains(part));
        let is_for_instances = devices.len() == self.count && devices.iter().all(|it| it.profile.is_some());
        let takes = |device: &Device| match device.kind.as_ref().filter(|_| !device.has_alias) {
            None => false,
            Some(_) if device.profile.is_some() && is_model(device) && !is_for_instances => false,
            Some(kind) if is_a_type => kind == word,
            // Where slurmd detects the GPUs, a type has to be a part of ours.
            Some(kind) => is_true_of(word, device) && (!are_detected || kind.contains(&word.to_lowercase())),
        };
        Claim {
            name: self,
            devices: devices.iter().positions(|it| takes(it) && word.parse::<Word>().is_ok()).collect(),
        }
    }
}

/// Whether none of the numbers in a type's name is false of the device.
pub fn is_true_of(word: &str, device: &Device) -> bool {
    let is_place = |part: &String| part.strip_suffix(char::is_numeric).is_some_and(|it| PLACES.contains(&it));
    let size = |part: &String, unit| part.strip_suffix(unit).is_some_and(|it| it.parse::<u32>().is_ok());
    let mut parts = parts_of(word);
    parts.retain(|part| !is_place(part));
    if names_another_mode(&parts, device) {
        return false;
    }
    let Some(profile) = device.profile.map(|profile| parts_of(profile.as_str())) else {
        let has_profile = parts.iter().tuple_windows().any(|(a, b)| size(a, "g") && size(b, "gb"));
        return !has_profile && fits_model(&parts.join("_"), device.gpu);
    };
    let (own, rest): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|part| profile.contains(part) || *part == profile.concat());
    let has_other_size = own.concat() != profile.concat() && rest.iter().any(|it| size(it, "g") || size(it, "gb"));
    !has_other_size && fits_model(&rest.join("_"), device.gpu)
}

/// `mi300x_cpx`, of a GPU that KFD shows whole or divided otherwise.
pub fn names_another_mode(parts: &[String], device: &Device) -> bool {
    let is_mode = |part: &str| part == "spx" || PARTITION_MODES.contains(&part);
    let own = device.profile.map_or("spx", |profile| profile.as_str().split('_').next().unwrap_or_default());
    device.rocm_index.is_some() && is_mode(own) && parts.iter().any(|part| is_mode(part) && part != own)
}

pub fn parts_of(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_lowercase).collect()
}

/// The names that have yet to be given. Each rule gives the devices of a claim, if it leaves no doubt.
struct Contest<'a> {
    devices: &'a [Device<'a>],
    claims: &'a [Claim<'a>],
    types: &'a SiteTypes,
    /// The names were for as many devices as the node has.
    is_whole_list: bool,
}

impl Contest<'_> {
    /// One claim and its devices, by the strongest rule that decides any.
    fn decide(&self) -> Option<(usize, Choice)> {
        let rules = [Self::by_count, Self::unrivalled, Self::by_socket, Self::only_option];
        let mut tries = rules.into_iter().cartesian_product(self.claims.iter().enumerate());
        tries.find_map(|(rule, (position, claim))| Some((position, rule(self, claim)?)))
    }

    fn by_count(&self, claim: &Claim) -> Option<Choice> {
        let options = |claim: &Claim| {
            let kinds = claim.devices.iter().copied().into_grouping_map_by(|&it| &self.devices[it].kind).collect();
            kinds.into_values().filter(|it: &Choice| it.len() == claim.name.count).collect_vec()
        };
        let only = options(claim).into_iter().exactly_one().ok().filter(|_| self.is_whole_list)?;
        self.rivals(claim).all(|rival| !options(rival).contains(&only)).then_some(only)
    }

    fn unrivalled(&self, claim: &Claim) -> Option<Choice> {
        let are_gpus = claim.devices.iter().all(|&it| self.devices[it].profile.is_none());
        let is_for_all = self.types.names.len() == 1 && are_gpus && claim.devices.len() <= claim.name.count;
        let is_alone = self.rivals(claim).all(|rival| rival.devices.is_disjoint(&claim.devices));
        (is_alone && (is_for_all || self.are_alike(claim, &claim.devices))).then(|| claim.devices.clone())
    }

    fn by_socket(&self, claim: &Claim) -> Option<Choice> {
        let near = |Claim { name, devices }: &Claim| -> Choice {
            let is_near = |it: &usize| name.sockets.is_empty() || self.devices[*it].sockets.is_subset(&name.sockets);
            devices.iter().copied().filter(is_near).collect()
        };
        let choice = near(claim);
        let is_trusted =
            self.types.are_measured || (self.are_alike(claim, &claim.devices) && choice.len() == claim.name.count);
        let is_alone = self.rivals(claim).all(|rival| near(rival).is_disjoint(&choice));
        (is_trusted && is_alone && self.are_alike(claim, &choice)).then_some(choice)
    }

    /// It is true of one model and has room for all of that, while its rivals can have another.
    fn only_option(&self, claim: &Claim) -> Option<Choice> {
        let has_room = self.are_alike(claim, &claim.devices) && claim.devices.len() <= claim.name.count;
        let is_first = self.rivals(claim).all(|rival| !rival.devices.is_subset(&claim.devices));
        (has_room && is_first).then(|| claim.devices.clone())
    }

    fn rivals(&self, claim: &Claim) -> impl Iterator<Item = &Claim<'_>> {
        self.claims.iter().filter(move |other| !std::ptr::eq(other.name, claim.name))
    }

    /// A name such as `ampere` does not pass from whole GPUs to the many instances that they are cut into.
    fn are_alike(&self, claim: &Claim, choice: &Choice) -> bool {
        let devices = choice.iter().map(|&it| &self.devices[it]);
        let may_be_whole = |device: &Device| is_true_of(&claim.name.word, &Device { profile: None, ..device.clone() });
        let is_cut =
            choice.len() > claim.name.count && devices.clone().any(|it| it.profile.is_some() && may_be_whole(it));
        !is_cut && devices.map(|device| &device.kind).all_equal_value().is_ok()
    }

    fn refusal(&self) -> String {
        let words = self.claims.iter().map(|claim| &claim.name.word).join(", ");
        let devices = self.claims.iter().flat_map(|claim| &claim.devices).sorted();
        let kinds = devices.filter_map(|&it| self.devices[it].kind.as_ref()).unique();
        format!(
            "it is not clear which of its GPUs jobs ask for as {words}. Set gpu_types = {{ {} }} under [slurm]",
            kinds.map(|kind| format!("\"{kind}\" = \"NAME\"")).join(", ")
        )
    }
}
