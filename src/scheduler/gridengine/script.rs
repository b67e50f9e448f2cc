//! A shell script that makes the collector's changes in a cell that we have not seen, and can be run twice.

use std::fmt::Write;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{
    Settings,
    complex::{Complex, Complexes, SLOTS, Values},
    edit::clauses,
    objects::{Definition, Object},
    plan::Planner,
    state::State,
};
use crate::{hardware::Hostlist, scheduler::DesiredNode};

const PREAMBLE: &str = r#"#!/bin/sh
# Run this as a Grid Engine manager. It keeps the objects and values that it does not name, and can be run again.
set -eu
file=$(mktemp)
trap 'rm -f "$file"' EXIT
failed=0

# Adds a complex, unless one has that name or shortcut.
add_complex() {
  qconf -sc >"$file"
  awk -v name="$1" '$1 == name || $2 == name { found = 1 } END { exit !found }' "$file" && return
  echo "$*" >>"$file"
  qconf -Mc "$file"
}
# Adds the object on standard input, unless it exists.
add() {
  cat >"$file"
  qconf "-s$1l" 2>/dev/null | grep -qxF -e "$2" || qconf "-A$1" "$file"
}
"#;

pub fn describe(settings: &Settings, fleet: &[DesiredNode]) -> Result<String> {
    let queues = settings.whole_node_queues.iter().map(|name| (name.clone(), Values::new())).collect();
    let flavour = settings.flavour.unwrap_or_default();
    let complexes = Complexes::parse(&Complex::standard(SLOTS, flavour).to_string());
    let state = State { flavour, complexes, queues, ..State::default() };
    // Without a look at the queues we cannot know that a prolog would replace nobody's.
    let settings = Settings { install_hooks: false, ..settings.clone() };
    let work = Planner { settings: &settings, state: &state }.work(fleet);
    for (node, plan) in &work.plan.nodes {
        if let Some(why) = plan.refusal.as_ref().or(plan.problems.first()) {
            bail!("{node}: {why}");
        }
    }

    let mut script = format!("{PREAMBLE}\n");
    for object in &work.objects {
        match (object, object.definition(flavour)) {
            (Object::Complex(complex), _) => {
                writeln!(script, "add_complex {}", words(complex.to_string().split(' '))?)?
            }
            (_, Some(Definition { name, option, file })) => writeln!(script, "add {option} {name} <<'END'\n{file}END")?,
            (_, None) => {}
        }
    }
    // A line for each host, since `-aattr` drops the rest of a list at the first host that is a member already.
    script.push('\n');
    for edit in work.edits.values().filter(|edit| !edit.is_empty()) {
        let clauses: Vec<_> =
            clauses([edit]).iter().map(|clause| words(clause.iter().map(String::as_str))).try_collect()?;
        writeln!(script, "qconf {} || failed=1", clauses.join(" \\\n  "))?;
    }
    for edit in &work.queues {
        writeln!(script, "qconf {}", words(edit.clause.iter().map(String::as_str))?)?;
    }
    let notes = work.plan.nodes.iter().flat_map(|(node, plan)| plan.notes.iter().map(move |note| (note, node)));
    for (note, nodes) in notes.into_group_map().into_iter().sorted() {
        writeln!(script, "# {}: {note}", Hostlist::fold(nodes))?;
    }
    if settings.hooks {
        script += "# The hooks are not installed by this script: `hwmuster apply` does that.\n";
    }
    Ok(script + "exit $failed\n")
}

fn words<'a>(words: impl Iterator<Item = &'a str>) -> Result<String> {
    let plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "@=,._+:/-".contains(c));
    let quoted: Vec<_> =
        words.map(|word| if plain(word) { Ok(word.into()) } else { shlex::try_quote(word) }).try_collect()?;
    Ok(quoted.join(" "))
}
