//! Reads the list of hosts to scan. Pure.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use crate::hardware::{Hostlist, NameMatch, NodeName};

const HOST_LIMIT: usize = 100_000;

/// Each host once, in the order written. A line holds names or hostlists, and `#` starts a comment.
pub fn parse(text: &str) -> Result<Vec<NodeName>> {
    let (mut hosts, mut seen) = (Vec::new(), HashMap::new());
    let mut add = |line: &str| {
        for name in line.parse::<Hostlist>()?.names() {
            if let Some(first) = seen.insert(name.key(), name.clone()) {
                let same = first.compare(name.as_str()) == NameMatch::Same;
                ensure!(same, "{first} and {name} differ only in their domain, so a scheduler takes them for one");
            } else {
                ensure!(hosts.len() < HOST_LIMIT, "there are more than {HOST_LIMIT} hosts");
                hosts.push(name);
            }
        }
        Ok(())
    };
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if !line.is_empty() {
            add(line).with_context(|| format!("line {number}"))?;
        }
    }
    ensure!(!hosts.is_empty(), "it names no host");
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::parse;

    crate::fuzz::target!(fuzz_host_files, "# rack 1\r\nn[01-12],login1.example # two\n\ngpu3 gpu4\n", |text| {
        parse(text).is_ok()
    });

    #[test]
    fn reads_the_file_as_people_write_it() {
        let hosts = parse("# rack 1\r\n\r\n n9\t# new\r\nn[1-2], N9.site\rn1\nlast").unwrap();
        assert_eq!(hosts.iter().join(" "), "n9 n1 n2 last");
    }

    #[test]
    fn a_bad_line_is_named() {
        for (text, cause) in [
            ("n1\r\n\r\n-v", "line 3: \"-v\" is not a hostlist"),
            ("n1 slots=4", "\"slots=4\" is not a node name"),
            ("n1.a\nn1.b", "line 2: n1.a and n1.b differ only in their domain"),
            ("n[1-100001]", "more than 100000 hosts"),
            ("# none\n", "it names no host"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
