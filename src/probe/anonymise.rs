//! Replaces what identifies a node in a capture. It goes by the names of keys, so it covers new fields too.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde_json::Value;

use super::machine::Labels;

/// A key with one of these in its name holds an identifier, as text.
const IDENTIFIERS: [&str; 5] = ["uuid", "guid", "serial", "unique_id", "hive_id"];
/// They tell what kind of thing is named. After `enx` comes an interface's MAC address.
const PREFIXES: [&str; 4] = ["MIG-", "GPU-", "enx", "0x"];
/// A shorter identifier could be a part of any text.
const DISTINCTIVE: usize = 8;

/// The stand-ins are counted, not hashed, since serial numbers are few enough to be tried.
pub fn anonymise(capture: &mut Value) {
    let mut originals = BTreeSet::new();
    each_text(capture, "", &mut |key, text| originals.extend(identifier(key, text).map(str::to_owned)));
    let mut numbers = 1..;
    let mut stand_in = |original| numbers.by_ref().map(|n| shaped(original, n)).find(|it| !originals.contains(it));
    let stand_ins: BTreeMap<_, _> = originals.iter().filter_map(|it| Some((it.as_str(), stand_in(it)?))).collect();
    let longest_first = stand_ins.iter().sorted_by_key(|(original, _)| original.len()).rev().collect_vec();
    each_text(capture, "", &mut |key, text| match identifier(key, text) {
        Some(original) => {
            let (before, after) = text.split_at(text.len() - without_prefixes(text).len());
            *text = format!("{before}{}{}", stand_ins[original], &after[original.len()..]);
        }
        None if ["node", "host_name"].contains(&key) => {
            *text = if text.contains('.') { "captured.example.org" } else { "captured" }.into();
        }
        // The driver's messages may quote one.
        None => {
            for (original, stand_in) in longest_first.iter().take_while(|it| it.0.len() >= DISTINCTIVE) {
                *text = text.replace(**original, stand_in);
            }
        }
    });
}

fn each_text(value: &mut Value, key: &str, visit: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => visit(key, text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_text(item, key, visit)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| each_text(field, key, visit)),
        _ => {}
    }
}

/// The part of a value that identifies something. Zeros and placeholders do not, and the probe must see them as they are.
fn identifier<'a>(key: &str, text: &'a str) -> Option<&'a str> {
    let is_one = IDENTIFIERS.iter().any(|it| key.contains(it)) || (key == "interface_name" && text.starts_with("enx"));
    // Older drivers name a MIG instance `MIG-GPU-.../1/0`, after its GPU.
    let core =
        if text.starts_with("MIG-GPU-") { without_prefixes(text).split('/').next()? } else { without_prefixes(text) };
    let is_blank = core.chars().all(|c| c == '0' || !c.is_alphanumeric()) || Labels::PLACEHOLDERS.contains(&text);
    (is_one && !is_blank).then_some(core)
}

fn without_prefixes(text: &str) -> &str {
    PREFIXES.iter().fold(text, |text, prefix| text.strip_prefix(prefix).unwrap_or(text))
}

/// The number, with the length and the punctuation of `original`.
fn shaped(original: &str, number: u64) -> String {
    let mut digits = number.to_string();
    let backwards = original.chars().rev().map(|c| if c.is_alphanumeric() { digits.pop().unwrap_or('0') } else { c });
    let backwards = backwards.collect_vec();
    digits.chars().chain(backwards.into_iter().rev()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn shapes_equalities_and_blanks_stay() {
        let mut capture = json!({
            "node": "gpu17.site.edu",
            "interface_name": "enx0c42a1b2c3d4",
            "uuid": ["GPU-8f3c-77ab01", "MIG-GPU-8f3c-77ab01/1/0", "GPU-8f3c-77ab01", "MIG-51de", "GPU-0000-00", null],
            "serial": ["N/A", "1", "2"],
            "cause": "GPU-8f3c-77ab01 has had 1 error",
        });
        anonymise(&mut capture);
        let expected = json!({
            "node": "captured.example.org",
            "interface_name": "enx000000000001",
            "uuid": ["GPU-0000-000006", "MIG-GPU-0000-000006/1/0", "GPU-0000-000006", "MIG-0005", "GPU-0000-00", null],
            "serial": ["N/A", "3", "4"],
            "cause": "GPU-0000-000006 has had 1 error",
        });
        assert_eq!(capture, expected);
    }
}
