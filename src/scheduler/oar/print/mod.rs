//! Prints new hosts as OAR's commands or as its resource list, for a site that runs no collector. Pure.

pub mod generator;
mod rows;

use std::fmt::Write;

use anyhow::Result;
use itertools::Itertools;

use super::{
    edit::{NextIds, Value},
    rule,
    settings::{ADDRESS, Level, OWNER, Settings},
};
use crate::scheduler::DesiredNode;
use rows::{fresh, properties};

/// `oarnodesetting` exits 0 when it has changed nothing, so the script reads back. It is one block without standard
/// input, so that it can be piped into `sh`.
const FUNCTIONS: &str = r#"#!/bin/sh
# Made by hwmuster. Run it as root on OAR's server. It takes the next free ids, and skips a host that OAR has.
{
set -eu
fail() { echo "$*" >&2; exit 1; }
case $(oarnodes -V) in *": 3."*) fail "These commands are for OAR 2. With OAR 3, let hwmuster's collector write." ;; esac
property() { oarproperty -l | grep -qx "$1" || oarproperty ${2:+"$2"} -a "$1"; }
count() { oarnodes -s --sql "$1" | grep -c '^[0-9][0-9]* *: ' || true; }
exists() { oarnodes -l | cut -d. -f1 | grep -qixF "${1%%.*}" && echo "OAR has $1 already; skipped." >&2; }
next_id() {
  last=$(oarnodesetting --last-property-value "$1" 2>/dev/null) || last=0
  case ${last:=0} in *[!0-9]*) fail "The property $1 holds $last, but ids are numbers." ;; esac
  [ "$(count "LENGTH(CONCAT($1)) > ${#last} AND CONCAT($1) <> '-1'")" = 0 ] || fail "The property $1 is text, so its highest id is not known."
  echo $((last + 1))
}
add() { oarnodesetting -a -s Absent -h "$@" >/dev/null; }
open() {
  [ "$(count "network_address = '$1' AND hwmuster = 'defined'")" = "$2" ] ||
    fail "$1: OAR did not take every value, so its resources stay Absent. Check the types of the properties."
  oarnodesetting -n -s Alive -h "$1" >/dev/null
  echo "$1: added $2 resources."
}
"#;

fn variable(level: Level) -> String {
    format!("{level:?}").to_lowercase()
}

pub fn commands(settings: &Settings, fleet: &[DesiredNode]) -> Result<String> {
    let (hosts, names) = (fresh(settings, fleet)?, &settings.properties);
    let mut script = format!("{FUNCTIONS}\n");
    let columns = hosts.iter().flat_map(|(_, edits)| edits.values()).map(|(column, _)| column).unique();
    for column in columns.filter(|column| !super::settings::is_reserved(column) || *column == OWNER) {
        writeln!(script, "property {column}{}", if names.is_numeric(column) { "" } else { " -c" })?;
    }
    if settings.admission_rule {
        let gpu = names.gpu.as_str();
        writeln!(script, "\n# Without this rule, OAR gives cores that have no GPU to a job that asks for one.")?;
        writeln!(script, "if ! oaradmissionrules -S -f | grep -qF '{}'; then", rule::title(gpu))?;
        writeln!(script, "  rule=$(mktemp)\n  cat >\"$rule\" <<'RULE'\n{}RULE", rule::text(gpu))?;
        writeln!(script, "  chmod 644 \"$rule\"\n  oaradmissionrules -n -P 1000 -r \"$rule\"\n  rm \"$rule\"\nfi")?;
    }
    for (name, edits) in &hosts {
        writeln!(script, "\nif ! exists {name}; then")?;
        for level in edits.new_levels() {
            writeln!(script, "  {}=$(next_id {})", variable(level), names.of(level))?;
        }
        for row in &edits.inserts {
            write!(script, "  add {name}")?;
            for (column, value) in properties(row).filter(|(column, _)| column != ADDRESS) {
                match value {
                    Value::NewId(level, nth) => write!(script, " -p {column}=$(({} + {nth}))", variable(*level))?,
                    _ => write!(script, " {}", rows::option(column, value)?)?,
                }
            }
            script.push('\n');
        }
        writeln!(script, "  open {name} {}\nfi", edits.inserts.len())?;
    }
    Ok(script + "} </dev/null\n")
}

pub fn yaml(settings: &Settings, fleet: &[DesiredNode], mut next: NextIds) -> Result<String> {
    let mut text = String::from("---\n");
    for (_, mut edits) in fresh(settings, fleet)? {
        edits.number(&mut next);
        for row in &edits.inserts {
            writeln!(text, "{}", rows::yaml(row))?;
        }
    }
    Ok(text)
}
