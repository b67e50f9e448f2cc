//! What the whole table tells about one host's values: the scheme of the hosts that the site made, and the rows of a
//! machine's old name. Pure.

use std::collections::HashMap;

use itertools::Itertools;

use super::{
    settings::{Names, default_of},
    state::{Row, marker},
};
use crate::{
    hardware::NodeName,
    scheduler::{
        DesiredNode,
        scheme::{Example, Scheme, Schemes},
    },
};

const PLAIN_CORES: &str = "cores without a GPU (see cores_per_gpu)";

/// The default is for a reading of some hosts only, which cannot tell.
#[derive(Default)]
pub struct Habits<'a> {
    pub are_known: bool,
    schemes: Schemes,
    /// What most of the site's rows without a GPU have in a column that describes one: -1, 0 or `none`.
    blanks: HashMap<&'a str, &'a str>,
    predecessors: HashMap<NodeName, &'a [&'a Row]>,
}

impl<'a> Habits<'a> {
    /// `rows_of` finds a node among `hosts`.
    pub fn of(
        fleet: &[DesiredNode],
        hosts: &HashMap<&'a str, Vec<&'a Row>>,
        rows_of: impl Fn(&NodeName) -> &'a [&'a Row],
        names: &'a Names,
    ) -> Self {
        let by_hand = hosts.iter().filter(|(_, rows)| !rows.iter().any(|row| row.is_marked(marker::DEFINED)));
        let by_hand = by_hand.sorted_by_key(|(_, rows)| rows[0].id).collect_vec();
        let reported = fleet.iter().take_while(|_| !by_hand.is_empty());
        let reported: HashMap<_, _> =
            reported.filter_map(|node| Some((rows_of(&node.name).first()?.address(), node))).collect();
        let examples = by_hand.iter().map(|(name, rows)| example(name, reported.get(*name).copied(), rows, names));

        let without_gpu = by_hand.iter().flat_map(|(_, rows)| rows.iter()).filter(|row| !has_gpu(row, names));
        let of_gpu = [&names.gpudevice, &names.gpu_model, &names.gpu_mem, &names.gpu_compute_capability];
        let blanks = of_gpu.into_iter().filter_map(|name| name.get()).filter_map(|column| {
            let votes = without_gpu.clone().map(|row| row.get(column)).counts();
            let (value, _) = votes.into_iter().max_by_key(|&(value, count)| (count, value))?;
            let is_blank = |value: &&str| ["-1", "0"].contains(value) || !value.contains(|c: char| c.is_ascii_digit());
            Some((column, value.filter(is_blank)?))
        });
        let renamed = fleet.iter().filter_map(|node| Some((node.name.clone(), rows_of(node.predecessor.as_ref()?))));
        Self {
            are_known: true,
            schemes: Schemes::of(fleet, &examples.collect_vec()),
            blanks: blanks.collect(),
            predecessors: renamed.collect(),
        }
    }

    pub fn scheme(&self, node: &DesiredNode) -> Option<&Scheme> {
        self.schemes.for_node(node)
    }

    pub fn blank(&self, column: &str) -> Option<&'a str> {
        self.blanks.get(column).copied()
    }

    pub fn predecessor(&self, node: &DesiredNode) -> &'a [&'a Row] {
        self.predecessors.get(&node.name).copied().unwrap_or_default()
    }

    /// A warning for a host of ours with these rows, if it has less than those of its kind that the site made.
    pub fn lacking(&self, node: &DesiredNode, rows: &[&Row], has_plain_cores: bool) -> Option<String> {
        let has = |value: &str| {
            let (column, wanted) = value.split_once('=').map_or((value, None), |(column, it)| (column, Some(it)));
            let mut present = rows.iter().chain(self.predecessor(node)).filter_map(|row| row.get(column));
            (value == PLAIN_CORES && has_plain_cores)
                || node.policy.properties.keys().any(|name| name.as_str() == column)
                || present.any(|present| wanted.is_none_or(|wanted| wanted == present))
        };
        self.scheme(node)?.lacking(node, has, "Set that with oarnodesetting or in the policy")
    }
}

/// Sites write -1 or 0 for "no GPU" too.
pub fn has_gpu(row: &Row, names: &Names) -> bool {
    let device = names.gpudevice.get().and_then(|column| row.get(column));
    row.get(names.gpu.as_str()).is_some_and(|id| !id.starts_with('-') && (id != "0" || device.is_some()))
        && device != Some("-1")
}

fn example<'a>(name: &'a str, node: Option<&'a DesiredNode>, rows: &[&'a Row], names: &Names) -> Example<'a> {
    let is_mixed = !rows.iter().filter(|row| row.is_live()).map(|row| has_gpu(row, names)).all_equal();
    let mut models = rows.iter().filter(|row| has_gpu(row, names)).filter_map(|row| row.get(names.gpu_model.get()?));
    let value = |column: &String| match default_of(column) {
        None => rows.iter().any(|row| row.get(column).is_some()).then(|| column.clone()),
        // Power saving sets it for each host.
        Some(_) if column == "available_upto" => None,
        Some(default) => {
            let value = rows.iter().map(|row| row.get(column)).all_equal_value().ok()??;
            (value != default).then(|| format!("{column}={value}"))
        }
    };
    Example {
        name,
        node,
        is_last_resort: !rows.iter().any(|row| row.is_live()),
        model: models.all_equal_value().ok(),
        values: rows[0]
            .header
            .keys()
            .filter(|column| names.is_sites(column))
            .filter_map(value)
            .sorted()
            .chain(is_mixed.then(|| PLAIN_CORES.into()))
            .collect(),
    }
}
