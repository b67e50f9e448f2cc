//! Prints new hosts as OAR's commands or as its resource list, for a site that runs no collector. Pure.

use std::fmt::Write;

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;

use super::{
    edit::{Edits, NextIds, Value},
    plan::Planner,
    rule,
    settings::{ADDRESS, Level, OWNER, Settings},
    state::{ColumnType, State},
};
use crate::{hardware::NodeName, scheduler::DesiredNode};

const ADDRESS_LENGTH: usize = 100;

/// `oarnodesetting` exits 0 when it has changed nothing, so the script reads back. It is one block without standard
/// input, so that it can be piped into `sh`.
const FUNCTIONS: &str = r#"#!/bin/sh
# Made by hwmuster. Run it as root on OAR's server. It takes the next free ids, and skips a host that OAR has.
{
set -eu
fail() { echo "$*" >&2; exit 1; }
property() { oarproperty -l | grep -qx "$1" || oarproperty ${2:+"$2"} -a "$1"; }
count() { oarnodes -J --sql "$1" | grep -c '"network_address"' || true; }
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

/// Each host's rows, as they would be written to an empty database.
fn fresh<'a>(settings: &Settings, fleet: &'a [DesiredNode]) -> Result<Vec<(&'a NodeName, Edits)>> {
    settings.properties.check()?;
    let empty = State { columns: [(ADDRESS.into(), ColumnType::Text(ADDRESS_LENGTH))].into(), ..State::default() };
    let planner = Planner::new(&empty, settings);
    let rows = |node: &'a DesiredNode| match planner.node(node, None) {
        (plan, edits) if plan.refusal.is_none() => Ok((&node.name, edits)),
        (plan, _) => Err(anyhow!("OAR cannot express {}: {}", node.name, plan.refusal.unwrap_or_default())),
    };
    fleet.iter().map(rows).collect()
}

fn properties(row: &[(String, Value)]) -> impl Iterator<Item = &(String, Value)> {
    row.iter().filter(|(column, value)| column != "state" && *value != Value::Null)
}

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
        for level in Level::ALL.into_iter().filter(|&level| edits.new_ids(level) > 0) {
            writeln!(script, "  {}=$(next_id {})", variable(level), names.of(level))?;
        }
        for row in &edits.inserts {
            write!(script, "  add {name}")?;
            for (column, value) in properties(row).filter(|(column, _)| column != ADDRESS) {
                let text = value.text().unwrap_or_default();
                ensure!(
                    text.is_ascii() && !text.contains(['\'', '=', '\\']),
                    "OAR's commands cannot take the value {text:?} for {column}"
                );
                match value {
                    Value::NewId(level, nth) => write!(script, " -p {column}=$(({} + {nth}))", variable(*level))?,
                    _ if text.chars().all(|c| c.is_ascii_alphanumeric() || ",.:/_-".contains(c)) => {
                        write!(script, " -p {column}={text}")?
                    }
                    _ => write!(script, " -p {column}='{text}'")?,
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
            for (place, (column, value)) in properties(row).enumerate() {
                let (lead, value) = (if place == 0 { '-' } else { ' ' }, value.text().unwrap_or_default());
                match value.parse::<u32>() {
                    Ok(number) if number.to_string() == value => writeln!(text, "{lead} {column}: {value}")?,
                    _ => writeln!(text, "{lead} {column}: '{}'", value.replace('\'', "''"))?,
                }
            }
            text.push('\n');
        }
    }
    Ok(text)
}
