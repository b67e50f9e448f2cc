//! The rows of new hosts, and how one is spelt in a command and in YAML. Pure.

use anyhow::{Result, anyhow, ensure};

use crate::{
    hardware::NodeName,
    scheduler::{
        DesiredNode,
        oar::{
            edit::{Edits, Value},
            habits::Habits,
            plan::Planner,
            settings::{ADDRESS, POLICY, Settings},
            state::{ColumnType, State},
        },
    },
};

pub const ADDRESS_LENGTH: usize = 100;

/// Each host's rows, as they would be written to an empty database.
pub fn fresh<'a>(settings: &Settings, fleet: &'a [DesiredNode]) -> Result<Vec<(&'a NodeName, Edits)>> {
    settings.properties.check()?;
    let empty = State { columns: [(ADDRESS.into(), ColumnType::Text(ADDRESS_LENGTH))].into(), ..State::default() };
    let planner = Planner::new(&empty, settings);
    let rows = |node: &'a DesiredNode| match planner.node(node, None, &Habits::default()) {
        (plan, mut edits) if plan.refusal.is_none() => {
            edits.inserts.iter_mut().for_each(|row| row.retain(|(column, _)| column != POLICY));
            Ok((&node.name, edits))
        }
        (plan, _) => Err(anyhow!("OAR cannot express {}: {}", node.name, plan.refusal.unwrap_or_default())),
    };
    fleet.iter().map(rows).collect()
}

pub fn properties(row: &[(String, Value)]) -> impl Iterator<Item = &(String, Value)> {
    row.iter().filter(|(column, value)| column != "state" && *value != Value::Null)
}

/// `-p column=value`, for `oarnodesetting` in a shell.
pub fn option(column: &str, value: &Value) -> Result<String> {
    let text = value.text().unwrap_or_default();
    ensure!(
        text.is_ascii() && !text.contains(['\'', '=', '\\']),
        "OAR's commands cannot take the value {text:?} for {column}"
    );
    let bare = text.chars().all(|c| c.is_ascii_alphanumeric() || ",.:/_-".contains(c));
    Ok(if bare { format!("-p {column}={text}") } else { format!("-p {column}='{text}'") })
}

/// One item of a YAML list.
pub fn yaml(row: &[(String, Value)]) -> String {
    let lines = properties(row).enumerate().map(|(index, (column, value))| {
        let (lead, value) = (if index == 0 { '-' } else { ' ' }, value.text().unwrap_or_default());
        match value.parse::<u32>() {
            Ok(number) if number.to_string() == value => format!("{lead} {column}: {value}\n"),
            _ => format!("{lead} {column}: '{}'\n", value.replace('\'', "''")),
        }
    });
    lines.collect()
}
