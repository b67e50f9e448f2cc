//! Compares the desired fleet with OAR's rows. Pure.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use itertools::Itertools;

use super::{
    cells,
    conf::JobManager,
    edit::{Edits, Value},
    explain, gpus,
    habits::Habits,
    host::{self, Host},
    ids::Owners,
    rule,
    settings::{DRAIN, DeviceForm, FENCE, Level, Settings},
    state::{ColumnType, Row, State, TEXT_LENGTH, is_defined},
    status,
};
use crate::{
    hardware::{NodeName, Text, counted},
    scheduler::{Change, ClusterChange, DesiredNode, Fence, Intent, NodePlan, Plan, names::HostIndex},
};

/// The state, indexed for planning.
pub struct Planner<'a> {
    pub state: &'a State,
    pub settings: &'a Settings,
    pub owners: Arc<Owners<'a>>,
    pub by_address: HashMap<&'a str, Vec<&'a Row>>,
    addresses: HostIndex<'a>,
    /// Some sites connect to one name and put the node's own in `host`.
    aliases: HostIndex<'a>,
    address_of_alias: HashMap<&'a str, &'a str>,
    /// An id column that holds something else.
    clash: Option<String>,
}

impl<'a> Planner<'a> {
    pub fn new(state: &'a State, settings: &'a Settings) -> Self {
        let names = &settings.properties;
        let compute = || state.rows.iter().filter(|row| row.is_compute());
        let by_address = compute().into_group_map_by(|row| row.address());
        let in_service = |address: &&str| by_address[address].iter().any(|row| row.is_live() || row.is_out());
        // A host that somebody has buried under an old name must not clash with the one that took its place.
        let kept_keys: BTreeSet<_> = by_address.keys().copied().filter(in_service).map(NodeName::key_of).collect();
        let listed = by_address
            .keys()
            .copied()
            .filter(|address| in_service(address) || !kept_keys.contains(&NodeName::key_of(address)));
        let owners = Arc::new(Owners::of(state, names));
        let address_of_alias: HashMap<_, _> =
            compute().filter_map(|row| Some((owners.own(row, names.host.as_str())?, row.address()))).collect();
        let clash = Level::ALL.iter().map(|&level| names.of(level)).find_map(|column| {
            let word = compute().filter_map(|row| row.get(column)).find(|value| value.parse::<i64>().is_err())?;
            Some(format!(
                "type clash: the property {column} holds {}, but ids are numbers. In [oar.properties], name the \
                 site's own id property instead; a YES/NO property can be kept as gpu_flag",
                Text::excerpt(word)
            ))
        });
        let (addresses, aliases) = (HostIndex::new(listed), HostIndex::new(address_of_alias.keys().copied()));
        Self { state, settings, owners, by_address, addresses, aliases, address_of_alias, clash }
    }

    /// For a newer reading of some hosts. What only the other hosts can tell is taken from this one.
    pub fn refreshed(&self, some_hosts: &'a State) -> Self {
        let fresh = Self::new(some_hosts, self.settings);
        Self { owners: self.owners.clone(), clash: fresh.clash.clone().or(self.clash.clone()), ..fresh }
    }

    pub fn habits(&'a self, fleet: &[DesiredNode]) -> Habits<'a> {
        Habits::of(fleet, &self.by_address, |name| self.rows(name).unwrap_or_default(), &self.settings.properties)
    }

    pub fn address(&self, node: &NodeName) -> Result<Option<&'a str>, String> {
        Ok(match self.addresses.find(node)? {
            Some(address) => Some(address),
            None => self.aliases.find(node)?.map(|alias| self.address_of_alias[alias]),
        })
    }

    pub fn rows(&self, node: &NodeName) -> Result<&[&'a Row], String> {
        Ok(self.address(node)?.map_or(&[], |address| &self.by_address[address]))
    }

    pub fn plan(&self, fleet: &[DesiredNode], manager: Option<JobManager>) -> Plan {
        let (mut plan, mut columns, mut writes) = (Plan::default(), Vec::new(), false);
        let habits = self.habits(fleet);
        for node in fleet {
            let (node_plan, edits) = self.node(node, None, &habits);
            if !edits.optional {
                writes |= !edits.is_empty();
                columns = columns.into_iter().chain(self.missing_columns(&edits)).unique().collect();
            }
            plan.nodes.insert(node.name.clone(), node_plan);
        }
        let prerequisite = |text| ClusterChange { change: Change::Add(text), prerequisite: true };
        if !columns.is_empty() {
            let typed = columns.iter().map(|column| {
                format!("{column}{}", if self.settings.properties.is_numeric(column) { " (INT)" } else { "" })
            });
            plan.cluster.push(prerequisite(format!("properties {}", typed.format(", "))));
        }
        let gpu = self.settings.properties.gpu.as_str();
        if self.lacks_rule(writes) {
            plan.cluster.push(prerequisite(format!(
                "admission rule that adds \"{gpu} IS NOT NULL\" to requests for /{gpu}=, since OAR counts no GPU as a \
                 GPU (admission_rule = false in [oar] turns this off)"
            )));
        }
        plan.problems.extend(self.clash.clone());
        plan.problems.extend(self.oar3_problems());
        if !rule::drain_works(&self.state.rules) {
            plan.problems.push("no admission rule keeps jobs off drained resources, so no fence holds. Enable OAR's stock rule for drain".into());
        }
        if let Some(JobManager { wants, .. }) =
            manager.filter(|manager| manager.isolates_gpus && manager.wants != self.settings.gpudevice_form)
        {
            let form = if wants == DeviceForm::Path { "path" } else { "minor" };
            plan.problems.push(format!(
                "OAR's job resource manager would open the wrong GPUs or none. Set gpudevice_form = \"{form}\" in [oar]"
            ));
        }
        plan
    }

    /// What a site with OAR 3 has to do by hand.
    fn oar3_problems(&self) -> Vec<String> {
        let (Some(levels), names) = (&self.state.oar3_levels, &self.settings.properties) else { return Vec::new() };
        let wanted = [&names.host, &names.cpu, &names.core, &names.gpu].map(|name| name.to_string());
        let missing = wanted.iter().filter(|name| !levels.contains(name)).join(",");
        let mut problems = Vec::new();
        if !missing.is_empty() {
            problems.push(format!("OAR 3 takes only the levels in HIERARCHY_LABELS. Add {missing} to it in oar.conf"));
        }
        if self.settings.admission_rule && !rule::is_installed(&self.state.rules, names.gpu.as_str()) {
            problems.push(
                "OAR 3 counts no GPU as a GPU, and hwmuster installs no admission rule there. Add the one in \
                 docs/oar-versions.md, or set admission_rule = false in [oar]"
                    .into(),
            );
        }
        problems
    }

    /// `writes` says whether rows are about to be written.
    pub fn lacks_rule(&self, writes: bool) -> bool {
        let gpu = self.settings.properties.gpu.as_str();
        let mixed = || {
            !self
                .state
                .rows
                .iter()
                .filter(|row| row.is_compute() && row.is_live())
                .map(|row| row.get(gpu).is_some())
                .all_equal()
        };
        self.settings.admission_rule
            && self.clash.is_none()
            // OAR 3 runs its rules as Python, so ours would break every submission.
            && self.state.oar3_levels.is_none()
            && !rule::is_installed(&self.state.rules, gpu)
            && (writes || mixed())
    }

    pub fn missing_columns(&self, edits: &Edits) -> Vec<String> {
        // Adding it must not be left to the first fence, since that has to wait for every reader of the table.
        // A move defines nothing, so it adds only the property that its plan shows.
        let switch = self.settings.properties.switch.get();
        let ours = edits.values().any(|(column, _)| Some(column.as_str()) != switch).then_some(FENCE);
        let used = edits.values().map(|(column, _)| column.as_str()).chain(ours);
        used.filter(|column| !self.state.columns.contains_key(*column)).unique().map(String::from).collect()
    }

    /// `fence` is what new rows start with.
    pub fn node(&self, node: &DesiredNode, fence: Option<&Fence>, habits: &Habits) -> (NodePlan, Edits) {
        let rows = match self.rows(&node.name) {
            Ok(rows) => rows,
            Err(clash) => return (NodePlan { refusal: Some(clash), ..NodePlan::default() }, Edits::default()),
        };
        let mut plan = status::of(rows, self.state, self.settings);
        let mut edits = Edits::default();
        match node.intent {
            Intent::Keep => {}
            Intent::Retire => {
                let live = rows.iter().copied().filter(|row| row.is_live()).collect_vec();
                edits.updates =
                    live.iter().map(|row| (row.id, host::take_out(row, Fence::retired().reason.as_str()))).collect();
                plan.needs_idle = !edits.is_empty();
                let text = format!("{} will be Dead; their jobs stay on record", counted(live.len(), "resource"));
                plan.changes.extend(plan.needs_idle.then(|| cells::taken_out(&live, text)));
            }
            Intent::Define => match self.define(node, rows, fence, habits, &mut plan) {
                Ok(found) => edits = found,
                Err(cause) => plan.refusal = Some(cause),
            },
        }
        (plan, edits)
    }

    fn define(
        &self,
        node: &DesiredNode,
        rows: &[&Row],
        fence: Option<&Fence>,
        habits: &Habits,
        plan: &mut NodePlan,
    ) -> Result<Edits, String> {
        let names = &self.settings.properties;
        plan.stale_devices = is_defined(rows) && gpus::has_stale_devices(node, rows, names);
        self.clash.clone().map_or(Ok(()), Err)?;
        plan.surplus_gpus = gpus::has_surplus(node, rows, names, &self.owners);
        let host = Host::new(node, rows, self.settings, &self.owners, habits)?;
        plan.missing_devices = is_defined(rows) && gpus::has_missing_devices(&host.layout.units, rows, names);
        let diff = host.diff(fence);
        match diff.edits.values().try_for_each(|(column, value)| self.check(column, value)) {
            Err(cause) if diff.edits.optional => {
                plan.notes.push(format!("its missing properties are not offered: {cause}"));
                return Ok(Edits::default());
            }
            checked => checked?,
        }
        (plan.changes, plan.optional) = (explain::changes(&host, &diff), diff.edits.optional);
        if host.ours {
            let unlike = "its GPUs are not described as on the site's own hosts, so their requests miss it";
            plan.warnings.extend(plan.optional.then(|| unlike.into()).into_iter().chain(habits.lacking(
                node,
                rows,
                host.unit_of.contains(&None),
            )));
        }
        plan.needs_idle = diff.structural && !rows.is_empty();
        if !host.layout.units.is_empty() && !host.uses_devices {
            plan.notes.push("its resources have no gpudevice, so its GPUs are matched by locality alone".into());
        }
        plan.notes.extend(host.layout.notes);
        Ok(diff.edits)
    }

    /// OAR's own tools report success on a value that does not fit, so it is explained here, before any write.
    pub fn check(&self, column: &str, value: &Value) -> Result<(), String> {
        let created = if self.settings.properties.is_numeric(column) {
            ColumnType::Integer
        } else {
            ColumnType::Text(TEXT_LENGTH)
        };
        let advice = "Choose another name in [oar.properties] or in the policy";
        match (self.state.columns.get(column).unwrap_or(&created), value.text()) {
            _ if self.state.keywords.contains(column) && !self.state.columns.contains_key(column) => {
                Err(format!("{column} is an SQL keyword, which OAR cannot use as a property. {advice}"))
            }
            (ColumnType::Integer, Some(text)) if text.parse::<i32>().is_err() => Err(format!(
                "type clash: the property {column} is an integer and cannot hold {}. {advice}",
                Text::excerpt(text)
            )),
            (&ColumnType::Text(limit), Some(text)) if text.chars().count() > limit => {
                Err(format!("the value for {column} is longer than the {limit} characters that OAR's column holds"))
            }
            _ => Ok(()),
        }
    }

    /// The edits that leave our fence on the rows that `wanted` covers and on no others.
    pub fn fence(&self, node: &DesiredNode, wanted: Option<&Fence>) -> Edits {
        let (rows, habits) = (self.rows(&node.name).unwrap_or_default(), Habits::default());
        let host = wanted
            .filter(|fence| !fence.gpus.is_empty())
            .and_then(|_| Host::new(node, rows, self.settings, &self.owners, &habits).ok());
        let names = &self.settings.properties;
        // Without device numbers, nobody can tell which of a socket's ids is the faulty GPU.
        let host = host.filter(|host| host.uses_devices);
        let covers = |fence: &&Fence, row: &Row| {
            host.as_ref().is_none_or(|host| {
                fence.gpus.iter().any(|&pci| gpus::is_row_of(row, pci, &host.layout.units, &host.known, names))
            })
        };
        let updates = rows.iter().filter(|row| !row.is_out()).filter_map(|row| {
            let text = wanted.filter(|fence| covers(fence, row)).map(Fence::text);
            // A Dead row is fenced too, since a booting node sets all its rows Alive.
            if row.is_drained_by_hand() {
                return None;
            }
            let mut values = Vec::new();
            if text.is_some() != row.is_drained() {
                values.push((DRAIN.into(), if text.is_some() { "YES" } else { "NO" }.into()));
            }
            if text.as_deref() != row.fence() {
                values.push((FENCE.into(), text.into()));
            }
            (!values.is_empty()).then_some((row.id, values))
        });
        Edits { updates: updates.collect(), ..Edits::default() }
    }
}
