//! Finds the waiting jobs whose requests the planned changes would make impossible.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
};

use anyhow::Result;
use itertools::Itertools;

use super::{
    db::Database,
    edit::{Value, Values},
    filter::Filter,
    plan::Planner,
    settings::{DRAIN, default_of},
    state::Row,
};
use crate::scheduler::DesiredNode;

const REQUESTS: &str = "
    SELECT job_id, moldable_id, res_group_id, properties, res_group_property, res_job_resource_type, res_job_value
    FROM jobs JOIN moldable_job_descriptions ON moldable_job_id = job_id
    JOIN job_resource_groups ON res_group_moldable_id = moldable_id
    JOIN job_resource_descriptions ON res_job_group_id = res_group_id
    WHERE state IN ('Waiting', 'Hold') ORDER BY 1, 2, 3, res_job_order";

/// `{gpu_mem > 4000}/host=1/gpu=2`, with the job's own condition.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Group {
    conditions: [String; 2],
    levels: Vec<(String, usize)>,
}

/// For each job: its alternatives, and the groups of each.
type Jobs = BTreeMap<i64, BTreeMap<i64, BTreeMap<i64, Group>>>;

/// A row with the values that would be written to it, or a new one.
#[derive(Clone, Copy)]
struct Resource<'a> {
    row: Option<&'a Row>,
    written: &'a [(String, Value)],
    /// Of the host in the fleet, and of a new row in the host.
    place: (usize, usize),
}

pub fn read(db: &mut dyn Database) -> Result<Jobs> {
    let mut jobs = Jobs::new();
    for row in db.query(REQUESTS)? {
        let alternative = jobs.entry(row.number(0)).or_default().entry(row.number(1)).or_default();
        let group = alternative.entry(row.number(2)).or_default();
        group.conditions = [3, 4].map(|at| row.text(at).to_owned());
        // A negative count is ALL or BEST.
        group.levels.push((row.text(5).to_ascii_lowercase(), usize::try_from(row.number(6)).unwrap_or(1)));
    }
    Ok(jobs)
}

pub fn stranded(jobs: &Jobs, planner: &Planner, fleet: &[DesiredNode]) -> Vec<String> {
    let habits = planner.habits(fleet);
    let edits = fleet.iter().map(|it| planner.node(it, None, &habits).1).collect_vec();
    let hosts = || edits.iter().enumerate();
    let updates: HashMap<_, (usize, &Values)> =
        hosts().flat_map(|(host, edits)| edits.updates.iter().map(move |(id, values)| (*id, (host, values)))).collect();
    let rows = || planner.state.rows.iter();
    let before = rows().filter(|row| row.is_live()).map(|row| Resource { row: Some(row), written: &[], place: (0, 0) });
    let kept = rows().filter_map(|row| {
        let (host, written) = updates.get(&row.id).map_or((0, &[][..]), |(host, values)| (*host, &values[..]));
        let state = written.iter().find(|(column, _)| column == "next_state").map(|(_, state)| state.text());
        state.map_or(row.is_live(), |state| state != Some("Dead")).then_some(Resource {
            row: Some(row),
            written,
            place: (host, 0),
        })
    });
    let added = hosts().flat_map(|(host, edits)| {
        edits.inserts.iter().enumerate().map(move |(nth, written)| Resource { row: None, written, place: (host, nth) })
    });

    let mut tables = [before.collect_vec(), kept.chain(added).collect()].map(|resources| (resources, HashMap::new()));
    let mut stranded = Vec::new();
    for (job, alternatives) in jobs {
        let [now, then] = tables.each_mut().map(|(resources, known)| {
            let mut fits = |group| *known.entry(group).or_insert_with(|| Group::fits(group, resources));
            alternatives.values().any(|groups| groups.values().all(&mut fits))
        });
        stranded.extend((now && !then).then(|| job.to_string()));
    }
    stranded
}

impl Group {
    fn fits(&self, resources: &[Resource]) -> bool {
        let Some(filters) = self.conditions.iter().map(|text| Filter::parse(text)).collect() else { return true };
        let filter = Filter::All(filters);
        let selected = resources.iter().filter(|it| filter.holds(&|column| it.get(column)) == Some(true));
        has_levels(selected.collect(), &self.levels)
    }
}

fn has_levels(resources: Vec<&Resource>, levels: &[(String, usize)]) -> bool {
    let Some(((column, count), below)) = levels.split_first() else { return true };
    let groups = resources.into_iter().into_group_map_by(|resource| resource.get(column)).into_values();
    groups.map(|group| has_levels(group, below)).filter(|&fits| fits).take(*count).count() == *count
}

impl<'a> Resource<'a> {
    fn get(&self, column: &str) -> Option<Cow<'a, str>> {
        let (host, nth) = self.place;
        match (self.written.iter().find(|(name, _)| name == column), self.row) {
            // A drain passes.
            _ if column == DRAIN => Some("NO".into()),
            (Some((_, Value::NewId(_, id))), _) => Some(format!("new {host} {id}").into()),
            (Some((_, value)), _) => value.text().map(Into::into),
            (None, Some(row)) => row.get(column).map(Into::into),
            (None, None) => match column {
                "resource_id" => Some(format!("new {host} {nth}").into()),
                "type" => Some("default".into()),
                "desktop_computing" => Some("NO".into()),
                _ => default_of(column).map(Into::into),
            },
        }
    }
}
