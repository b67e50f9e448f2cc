//! Completes the commands that messages advise in backquotes, so that each can be run as it is printed.
//!
//! A message about a node says `HOSTLIST` where its name belongs, so that like nodes fold. Whoever shows it fills that in.

use std::{
    borrow::Cow,
    path::{self, Path},
    sync::OnceLock,
};

use itertools::Itertools;

/// The subcommands that do not read the collector's configuration unasked, and the probe.
const WITHOUT_CONFIG: [&str; 6] = ["--probe", "agent", "gridengine", "import", "init", "scan"];

/// This process's, if that is not the default.
static CONFIG: OnceLock<String> = OnceLock::new();

pub fn set_config(path: &Path) {
    CONFIG.set(path::absolute(path).unwrap_or(path.into()).to_string_lossy().into()).ok();
}

pub fn for_hosts(text: &str, hosts: &str) -> String {
    const BLANK: &str = " HOSTLIST`";
    if text.contains(BLANK) { text.replace(BLANK, &format!(" {}`", quoted(hosts))) } else { text.into() }
}

/// For a text that is about to be shown. What is stored must not depend on who stored it.
pub fn with_config(text: &str) -> String {
    CONFIG.get().map_or_else(|| text.into(), |path| add_config(text, path))
}

pub fn add_config(text: &str, path: &str) -> String {
    let mut pieces = text.split("`hwmuster ");
    let first = pieces.next().unwrap_or_default().to_owned();
    let rest = pieces.map(|piece| match piece.split_once('`') {
        Some((command, rest))
            if !command.contains('\n') && !WITHOUT_CONFIG.iter().any(|it| command.starts_with(it)) =>
        {
            format!("{command} --config {}`{rest}", quoted(path))
        }
        _ => piece.into(),
    });
    [first].into_iter().chain(rest).join("`hwmuster ")
}

fn quoted(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or(word.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_the_configuration_are_quoted_for_the_shell() {
        let text = for_hosts("`hwmuster apply HOSTLIST`, `qdel 1`, `hwmuster --probe`, `hwmuster cut", "n[1-2]");
        assert_eq!(
            add_config(&text, "/a b/c"),
            "`hwmuster apply 'n[1-2]' --config '/a b/c'`, `qdel 1`, `hwmuster --probe`, `hwmuster cut"
        );
    }
}
