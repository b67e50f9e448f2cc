//! Whether the site's name for a type of GPU is true of a device. Such a name can be any word, so only a clear case is false.

use itertools::Itertools;

use crate::scheduler::slurm::devices::{Device, PARTITION_MODES, is_true_of, names_another_mode, parts_of};

/// How the names of models begin, before their number: `a100`, `mi250x`, `rtx3090`.
const SERIES: [&str; 17] =
    ["k", "m", "p", "v", "t", "a", "l", "h", "b", "gh", "gb", "mi", "rtx", "gtx", "rtxa", "teslak", "teslav"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth {
    Fits,
    /// It has a number that the report does not explain.
    Unclear,
    False,
}

/// `others` are the node's devices, each with its own type if it has one.
pub fn truth<'a>(
    kind: &str,
    device: &Device,
    others: impl Iterator<Item = (&'a Device<'a>, Option<&'a str>)>,
) -> Truth {
    let words = |device: &Device| parts_of(device.gpu.model.as_str());
    let (parts, own) = (parts_of(kind), words(device));
    let is_true = is_true_of(kind, device);
    let is_theirs = |(other, their_kind): (&Device, Option<&str>)| {
        let names_other =
            || parts.iter().any(|part| part.len() > 2 && !own.contains(part) && words(other).contains(part));
        other.kind != device.kind
            && is_true_of(kind, other)
            && (!is_true || (their_kind != Some(kind) && names_other()))
    };
    if names_another_mode(&parts, device) || others.into_iter().any(is_theirs) {
        return Truth::False;
    }
    let is_size = |part: &String| {
        ["gb", "g"].iter().any(|unit| part.strip_suffix(unit).is_some_and(|it| it.parse::<u8>().is_ok()))
    };
    // Beside the model's name, a bare number may be a year.
    let has_series = parts.iter().any(|part| is_model(part) && part.starts_with(char::is_alphabetic));
    let is_claim = |part: &&String| is_size(part) || (is_model(part) && !(has_series && part.parse::<u16>().is_ok()));
    let claims = parts.iter().filter(is_claim).join("_");
    // `v100l` may be the site's word for a large V100, and `l40s` is another model than the L40.
    let has_suffix =
        |part: &&String| is_model(part) && part.ends_with(char::is_alphabetic) && !own.concat().contains(*part);
    let suffixed = parts.iter().find(has_suffix);
    let is_variant = suffixed.is_some_and(|part| part.ends_with("0ti") || ["l40s", "v100s"].contains(&part.as_str()));
    // Grace Hopper's GPU is an H100 or an H200.
    let is_known = own.iter().any(|part| is_model(part)) && !own.iter().any(|part| part == "gh200");
    // A saved topology shows no MIG instances.
    let may_be_instance = device.assumed && is_profile(kind);
    if is_known && !may_be_instance && (!is_true_of(&claims, device) || (is_variant && !device.assumed)) {
        Truth::False
    } else if is_true && suffixed.is_none() {
        Truth::Fits
    } else {
        Truth::Unclear
    }
}

fn is_model(part: &str) -> bool {
    let name = part.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let series = name.trim_end_matches(|c: char| c.is_ascii_digit());
    match name.len() - series.len() {
        0 => false,
        1 => ["t4", "l4", "p4", "a2"].contains(&name),
        digits => SERIES.contains(&series) || (series.is_empty() && digits == 4),
    }
}

/// `a100_1g.5gb`, `3g`, `mi300x_cpx`
pub fn is_profile(kind: &str) -> bool {
    let slices = |part: &String| {
        part.as_bytes().windows(2).enumerate().any(|(at, pair)| {
            let is_alone = at == 0 || !part.as_bytes()[at - 1].is_ascii_digit();
            is_alone
                && (b'1'..=b'7').contains(&pair[0])
                && pair[1] == b'g'
                && part.as_bytes().get(at + 2) != Some(&b'b')
        })
    };
    parts_of(kind).iter().any(|part| slices(part) || part == "mig" || PARTITION_MODES.contains(&part.as_str()))
}
