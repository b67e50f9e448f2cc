//! Matches the wildcards in jobs' requests.

/// `wildcards` are the characters for any text and for any one character: `*?` in a shell, `%_` in SQL.
pub fn matches(pattern: &str, text: &str, wildcards: [char; 2]) -> bool {
    let text: Vec<_> = text.chars().collect();
    // Whether the pattern so far can end before each character. A user's pattern then costs no backtracking.
    let mut ends = vec![false; text.len() + 1];
    ends[0] = true;
    for symbol in pattern.chars() {
        if symbol == wildcards[0] {
            (1..ends.len()).for_each(|at| ends[at] |= ends[at - 1]);
        } else {
            for at in (1..ends.len()).rev() {
                ends[at] = ends[at - 1] && [wildcards[1], text[at - 1]].contains(&symbol);
            }
            ends[0] = false;
        }
    }
    ends[text.len()]
}

#[cfg(test)]
mod tests {
    #[test]
    fn wildcards_stand_for_any_text_and_one_character() {
        let matches = |pattern| super::matches(pattern, "A100", ['*', '?']);
        assert!(["A100", "*", "A*0", "?1*", "*A100*"].into_iter().all(matches));
        assert!(!["", "A10", "a*", "?????", "*1"].into_iter().any(matches));
    }
}
