//! Lists as CSV, with the keys of their JSON as columns.

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

pub fn render(columns: &[&str], rows: impl IntoIterator<Item = impl Serialize>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns)?;
    for row in rows {
        let row = serde_json::to_value(row)?;
        writer.write_record(columns.iter().map(|column| inert(cell(&row[column]))))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(cell).join(" "),
        other => other.to_string(),
    }
}

/// A spreadsheet takes a cell that starts with one of these for a formula, quoted or not. Where its locale splits
/// lines at semicolons, a cell can start after one too.
fn inert(cell: String) -> String {
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    cell.split(';').map(|part| if is_formula(part) { format!("'{part}") } else { part.into() }).join(";")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_cell_is_a_formula_and_an_empty_list_has_its_header() {
        let rows = ["=1+1", "@a", "a;+1", "a,\"b\"", "a-1"].map(|model| json!({ "model": model, "jobs": ["1", "2"] }));
        let text = render(&["model", "jobs", "end"], rows).unwrap();
        assert_eq!(text, "model,jobs,end\n'=1+1,1 2,\n'@a,1 2,\na;'+1,1 2,\n\"a,\"\"b\"\"\",1 2,\na-1,1 2,\n");
        assert_eq!(render(&["a", "b"], [0; 0]).unwrap(), "a,b\n");
    }
}
