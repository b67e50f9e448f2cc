//! Free text that came from a node, made safe for one line of a log or a terminal.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

const TEXT_LIMIT: usize = 600;
const WORD_LIMIT: usize = 60;

/// One line of bounded length with no control characters. It may still hold quotes, so SQL, shell,
/// configuration files and HTML must quote it or use [`Text::word`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Text(String);

impl Text {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The text as one word of `A-Za-z0-9._-` that starts with a letter or digit: `Tesla_M2090`.
    pub fn word(&self) -> String {
        let parts = self.0.split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c));
        let word = parts.filter(|part| !part.is_empty()).join("_");
        let word = word.trim_start_matches(['.', '_', '-']);
        if word.is_empty() { "unknown".into() } else { word.chars().take(WORD_LIMIT).collect() }
    }

    /// Up to `limit` characters of any text, as one line.
    pub fn line(text: &str, limit: usize) -> String {
        // Line separators and direction overrides disguise a log line as well as a control character does.
        let hidden = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let line: String = text.chars().take(limit).map(|c| if hidden(c) { ' ' } else { c }).collect();
        line.trim().to_owned()
    }

    /// The start of a bad input, quoted and escaped for an error message.
    pub fn excerpt(input: &str) -> String {
        let start: String = input.chars().take(WORD_LIMIT).collect();
        format!("{start:?}{}", if start.len() < input.len() { "..." } else { "" })
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(Self::line(text, TEXT_LIMIT))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        let is_plain = text.len() <= TEXT_LIMIT && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if is_plain && text.trim() == text { Self(text) } else { text.as_str().into() }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// `1 core`, `3 cores`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `512 MiB`, `126.4 GiB`. Every message gives memory in this form.
pub fn size(mib: u64) -> String {
    if mib < 1024 { format!("{mib} MiB") } else { format!("{} GiB", (mib as f64 / 102.4).round() / 10.0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_one_line_also_when_deserialised() {
        let text: Text = serde_json::from_str(r#""a\nb\u001b[2J\u0000""#).unwrap();
        assert_eq!(text.as_str(), "a b [2J");
    }

    #[test]
    fn a_word_holds_no_syntax() {
        assert_eq!(Text::from("NVIDIA A100-SXM4 [40GB]").word(), "NVIDIA_A100-SXM4_40GB");
        assert_eq!(Text::from("-x',slots=1;$(id)").word(), "x_slots_1_id");
        assert_eq!(Text::from("';").word(), "unknown");
    }
}
