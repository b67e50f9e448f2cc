//! The text of Slurm's files as its parser sees it: comments, escapes, continuation lines and spaces.

/// The lines that hold something, without comments and joined where they end in a backslash, by their first number.
pub fn logical_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines = text.lines().zip(1..);
    let next = move || {
        let (mut line, number) = lines.next()?;
        let mut content = String::new();
        while scan(line, |_, c| content.push(c)) {
            let Some((next, _)) = lines.next() else { break };
            line = next;
        }
        Some((number, content.trim_ascii().to_owned()))
    };
    std::iter::from_fn(next).filter(|(_, content)| !content.is_empty())
}

/// Gives `keep` each character of a line that is no comment or escape, with its offset. Says whether the next line
/// continues this one.
pub fn scan(line: &str, mut keep: impl FnMut(usize, char)) -> bool {
    let mut chars = line.char_indices();
    while let Some((offset, c)) = chars.next().filter(|&(_, c)| c != '#') {
        if c != '\\' {
            keep(offset, c);
            continue;
        }
        let rest = chars.as_str();
        if !rest.starts_with('#') && rest.trim_ascii_start().chars().next().is_none_or(|next| next == '#') {
            return true;
        }
        chars.next().into_iter().for_each(|(_, escaped)| keep(offset, escaped));
    }
    false
}

/// What a character is called that looks like a space, or like nothing, and is neither to Slurm.
pub fn false_space(c: char) -> Option<&'static str> {
    match c {
        '\u{feff}' => Some("a byte-order mark"),
        '\u{a0}' | '\u{202f}' => Some("a no-break space"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' => Some("an invisible character"),
        _ => (c.is_whitespace() && !c.is_ascii()).then_some("a typographic space"),
    }
}

/// The text as it looks.
pub fn with_plain_spaces(text: &str) -> String {
    text.chars().filter_map(|c| false_space(c).map_or(Some(c), |_| c.is_whitespace().then_some(' '))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_escapes_and_continuations() {
        let text = "# top\r\nA=1 \\ # why\r\n  B=x\\#y # rest \\\r\n\r\nC=a\\\\\nD=1,\\\n2";
        let lines = [(2, "A=1   B=x#y"), (5, "C=a\\"), (6, "D=1,2")].map(|(number, line)| (number, line.to_owned()));
        assert_eq!(logical_lines(text).collect::<Vec<_>>(), lines);
    }
}
