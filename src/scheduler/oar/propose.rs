//! Proposes the `[oar]` table from what a site's database already holds. Pure.

use itertools::Itertools;

use super::{
    conf::JobManager,
    settings::{DeviceForm, Names},
    state::{ColumnType, Row, State},
};
use crate::{policy::PropertyName, scheduler::Discovery};

pub fn table(state: &State, oar_conf: &str, manager: Option<JobManager>) -> Discovery {
    let rows = state.rows.iter().filter(|row| row.is_compute()).collect_vec();
    let values = |column: &str| rows.iter().filter_map(|row| row.get(column)).collect_vec();
    let names = names(state, &rows);
    let named = |key: &str| names.iter().find(|(of, _)| *of == key).map(|(_, column)| *column);
    let mut advice = Vec::new();
    if !names.is_empty() {
        let list = names.iter().map(|(key, column)| format!("{key} = {column:?}")).join(", ");
        advice.push(format!("Check [oar.properties]; these were taken from the database: {list}."));
    }

    let device = named("gpudevice").unwrap_or("gpudevice");
    let paths_wanted = manager.filter(|manager| manager.wants == DeviceForm::Path);
    let paths = match values(device).first() {
        Some(value) => value.starts_with('/'),
        None => {
            paths_wanted.is_some_and(|manager| manager.isolates_gpus)
                && state.columns.get(device) != Some(&ColumnType::Integer)
        }
    };
    if paths_wanted.is_some() && !paths {
        advice.push(
            "This OAR isolates GPUs by device path. Set gpudevice_form = \"path\" before you turn that on.".into(),
        );
    }
    let models = values(named("gpu_model").unwrap_or("gpu_model"));
    let short = !models.is_empty() && models.iter().all(|model| !model.contains(' '));
    let threads = !values(named("thread").unwrap_or("thread")).is_empty();

    let table = format!(
        "[oar]\n\
         oar_conf = {oar_conf}\n\
         # One resource for each \"core\", for each \"thread\", or for each core with only its \"first-thread\".\n\
         rows = \"{}\"\n\
         # \"minor\" is the N of /dev/nvidiaN. The job resource manager of OAR 2.6 and 3 wants the \"path\".\n\
         gpudevice_form = \"{}\"\n\
         # \"full\" writes Tesla M2075, and \"short\" writes M2075.\n\
         model_form = \"{}\"\n\
         # Without this rule, OAR gives cores that have no GPU to a job that asks for one.\n\
         admission_rule = true\n\n\
         # The site's own names for the properties that we write.\n\
         [oar.properties]\n{}",
        if threads { "thread" } else { "core" },
        if paths { "path" } else { "minor" },
        if short { "short" } else { "full" },
        names.iter().map(|(key, column)| format!("{key} = {column:?}\n")).format(""),
    );
    Discovery { has_nodes: !rows.is_empty(), table, advice }
}

/// The site's columns for the things whose usual column is not in use.
fn names<'a>(state: &'a State, rows: &[&Row]) -> Vec<(&'static str, &'a str)> {
    let values =
        |column: &str| rows.iter().filter_map(|row| Some((row.get(column)?, row.address()))).unique().collect_vec();
    let all = |column: &str, test: fn(&str) -> bool| {
        let values = values(column);
        !values.is_empty() && values.iter().all(|(value, _)| test(value))
    };
    let is_flag = |column: &str| all(column, |value| ["YES", "NO"].contains(&value));
    let is_number = |column: &str| all(column, |value| value.parse::<i64>().is_ok());
    // An id names something on one host only. A count would pass that on a site with one host, so its name must not say count.
    let is_id = |column: &str| {
        is_number(column)
            && values(column)
                .iter()
                .map(|(value, _)| value)
                .filter(|&&value| value != "0" && value != "-1")
                .all_unique()
    };
    let is_word = |column: &str| !values(column).is_empty() && !is_number(column) && !is_flag(column);
    let usual = Names::default();

    let mut found: Vec<(&str, &str)> = Vec::new();
    let mut look = |key: &'static str, candidates: &[&str], fits: &dyn Fn(&str) -> bool| {
        let free =
            |column: &&str| column.parse::<PropertyName>().is_ok() && found.iter().all(|(_, taken)| taken != column);
        let spelt = |column: &&str| candidates.contains(&column.replace('_', "").as_str());
        let column = state.columns.keys().map(String::as_str).filter(free).filter(spelt).find(|column| fits(column));
        let usual_serves = usual.all().contains(&key) && !values(key).is_empty() && !is_flag(key);
        found.extend(column.filter(|column| !usual_serves && *column != key).map(|column| (key, column)));
    };
    look("host", &["hostname", "node", "nodename"], &is_word);
    look("cpu", &["socket", "cpuid", "socketid"], &is_id);
    look("core", &["coreid"], &is_id);
    look("gpu", &["gpunum", "gpunumber", "gpuid", "gpuindex", "gpucard", "gpuset"], &is_id);
    look("gpu_flag", &["gpu", "hasgpu", "isgpu"], &is_flag);
    look("gpudevice", &["gpudevice", "gpudev"], &|column| !values(column).is_empty());
    look("gpu_model", &["gpumodel", "gputype", "gpuname"], &is_word);
    look("gpu_mem", &["gpumem", "gpumemory"], &is_number);
    look("gpu_count", &["gpucount", "nbgpu", "nbgpus", "ngpus"], &is_number);
    // A site with only the flag needs a new column for the ids.
    if found.contains(&("gpu_flag", "gpu")) && found.iter().all(|(key, _)| *key != "gpu") {
        found.push(("gpu", "gpu_id"));
    }
    found
}
