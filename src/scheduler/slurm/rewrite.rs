//! Changes lines in the text of the site's files, and leaves all else as it was: comments, spacing and line ends.

use std::{collections::BTreeMap, ops::Range};

use itertools::Itertools;

use super::{
    finding::Rewrite,
    pairs::{Pairs, quoted, tokens},
    syntax::{scan, with_plain_spaces},
};

/// Of several rewrites of one line, only the first is made. `None` if a line that is to change is not UTF-8.
pub fn apply(file: &[u8], rewrites: &[&Rewrite]) -> Option<Vec<u8>> {
    let mut by_line = BTreeMap::new();
    for &rewrite in rewrites {
        by_line.entry(rewrite.at().line).or_insert_with(Vec::new).push(rewrite);
    }
    let newline = if file.windows(2).any(|pair| pair == b"\r\n") { "\r\n" } else { "\n" };
    let (mut lines, mut result) = (file.split_inclusive(|&byte| byte == b'\n').zip(1..), Vec::new());
    let continues = |line: &[u8]| scan(&String::from_utf8_lossy(line), |_, _| {});
    let mut is_open = false;
    while let Some((mut last, number)) = lines.next() {
        let mut whole = last.to_vec();
        while let Some((next, _)) = continues(last).then(|| lines.next()).flatten() {
            whole.extend(next);
            last = next;
        }
        is_open = continues(last);
        match by_line.get(&Some(number)).map(|rewrites| rewrites[0]) {
            None => result.extend(whole),
            Some(Rewrite::Spaces(_)) => result.extend(with_plain_spaces(str::from_utf8(&whole).ok()?).bytes()),
            Some(Rewrite::Lines(_, lines)) => {
                result.extend(replace(str::from_utf8(&whole).ok()?, lines, newline)?.bytes())
            }
        }
    }
    for rewrite in by_line.get(&None).into_iter().flatten() {
        let Rewrite::Lines(_, lines) = rewrite else { continue };
        let breaks =
            usize::from(result.last().is_some_and(|&byte| byte != b'\n')) + usize::from(std::mem::take(&mut is_open));
        result.extend(newline.repeat(breaks).bytes());
        result.extend(lines.iter().flat_map(|line| format!("{line}{newline}").into_bytes()));
    }
    Some(result)
}

/// `text` is one line with its continuations. The first new line takes its place, and the others follow.
fn replace(text: &str, lines: &[Pairs], newline: &str) -> Option<String> {
    // What Slurm reads of it, and for each byte of that, where in `text` its character is.
    let (mut content, mut places, mut start) = (String::new(), Vec::<Range<usize>>::new(), 0);
    for line in text.split_inclusive('\n') {
        scan(line.trim_end_matches(['\r', '\n']), |offset, c| {
            content.push(c);
            let width = c.len_utf8() + usize::from(line[offset..].starts_with('\\'));
            places.resize(content.len(), start + offset..start + offset + width);
        });
        start += line.len();
    }
    let old = tokens(&content).ok()?;
    let span = |range: Range<usize>| places[range.start].start..places[range.end - 1].end;
    let (first, last) = (span(old.first()?.whole.clone()), span(old.last()?.whole.clone()));
    let (indent, comment) = (&text[..first.start], &text[last.end..]);
    let Some((line, more)) = lines.split_first() else {
        return Some(if comment.contains('#') {
            format!("{indent}{}", &comment[comment.find('#')?..])
        } else {
            String::new()
        });
    };

    // Another setting altogether.
    let is_other = old.len() == 1 && line.get(old[0].key).is_none();
    let is_old = |key: &str| old.iter().any(|token| token.key.eq_ignore_ascii_case(key));
    let head = line.keys().next().filter(|key| !old[0].key.eq_ignore_ascii_case(key));
    let mut edits = Vec::from_iter(head.map(|key| (first.start..first.start, format!("{} ", line.only(&[key])))));
    for (index, token) in old.iter().enumerate() {
        match line.get(token.key).filter(|_| head.is_none_or(|head| !head.eq_ignore_ascii_case(token.key))) {
            Some(value) if value == token.value => {}
            Some(value) => edits.push((span(token.value_start..token.whole.end), quoted(value))),
            None => {
                let whole = span(token.whole.clone());
                let gap = text[..whole.start].trim_end_matches([' ', '\t']).len();
                edits.push((if index == 0 { whole } else { gap..whole.end }, String::new()));
            }
        }
    }
    let added = line.iter().filter(|&(key, _)| !is_old(key) && Some(key) != head).collect::<Pairs>();
    edits.extend((added != Pairs::default()).then(|| (last.end..last.end, format!(" {added}"))));
    if is_other {
        edits = vec![(first, line.to_string())];
    }
    let mut result = text.to_owned();
    for (range, new) in edits.into_iter().rev() {
        result.replace_range(range, &new);
    }
    let indent = if indent.trim_ascii().is_empty() { indent } else { "" };
    let gap = if result.ends_with('\n') || more.is_empty() { "" } else { newline };
    Some(format!("{result}{gap}{}", more.iter().map(|line| format!("{indent}{line}{newline}")).join("")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::slurm::finding::Location;

    #[test]
    fn only_the_values_change() {
        let text =
            "# caf\u{e9}\r\n  name = gpu\tFile=/dev/a,\\ # one\r\n/dev/b  cores=\"0\" # two\r\nA=1 # three\r\nB=2";
        let rewritten = |line, lines: &[&str]| {
            let rewrite = Rewrite::Lines(
                Location { file: "f".into(), line },
                lines.iter().map(|it| it.parse().unwrap()).collect(),
            );
            String::from_utf8(apply(text.as_bytes(), &[&rewrite]).unwrap()).unwrap()
        };
        assert_eq!(
            rewritten(Some(2), &["Name=gpu File=/dev/a,/dev/b Cores=1 Type=t"]),
            text.replace("\"0\"", "1 Type=t")
        );
        let split = rewritten(Some(2), &["NodeName=n Name=gpu File=/dev/a", "Name=mps"]);
        assert!(split.contains("\r\n  NodeName=n name = gpu\tFile=/dev/a # two\r\n  Name=mps\r\nA=1"), "{split}");
        assert_eq!(rewritten(Some(4), &[]), text.replace("A=1 ", ""));
        assert_eq!(rewritten(None, &["C=3"]), format!("{text}\r\nC=3\r\n"));
    }
}
