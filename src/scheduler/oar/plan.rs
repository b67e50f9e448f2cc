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
    host::{self, Host},
    ids::Owners,
    rule,
    settings::{DRAIN, DeviceForm, FENCE, Level, OWNER, Settings},
    state::{ColumnType, Row, State, TEXT_LENGTH, Use, is_buried, is_defined, marker},
};
use crate::{
    hardware::{NodeName, Text, counted},
    scheduler::{
        Change, ClusterChange, DesiredNode, Fence, FenceKind, Intent, NodePlan, Plan, Presence, names::HostIndex,
    },
};

/// The state, indexed for planning.
pub struct Planner<'a> {
    state: &'a State,
    pub settings: &'a Settings,
    owners: Arc<Owners<'a>>,
    by_address: HashMap<&'a str, Vec<&'a Row>>,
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

    fn rows(&self, node: &DesiredNode) -> Result<&[&'a Row], String> {
        let address = match self.addresses.find(&node.name)? {
            Some(address) => Some(address),
            None => self.aliases.find(&node.name)?.map(|alias| self.address_of_alias[alias]),
        };
        Ok(address.map_or(&[], |address| &self.by_address[address]))
    }

    pub fn plan(&self, fleet: &[DesiredNode], manager: Option<JobManager>) -> Plan {
        let (mut plan, mut columns, mut writes) = (Plan::default(), Vec::new(), false);
        for node in fleet {
            let (node_plan, edits) = self.node(node, None);
            writes |= !edits.is_empty();
            columns = columns.into_iter().chain(self.missing_columns(&edits)).unique().collect();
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
        let ours = edits.values().any(|(column, _)| column == OWNER).then_some(FENCE);
        let used = edits.values().map(|(column, _)| column.as_str()).chain(ours);
        used.filter(|column| !self.state.columns.contains_key(*column)).unique().map(String::from).collect()
    }

    /// `fence` is what new rows start with.
    pub fn node(&self, node: &DesiredNode, fence: Option<&Fence>) -> (NodePlan, Edits) {
        let rows = match self.rows(node) {
            Ok(rows) => rows,
            Err(clash) => return (NodePlan { refusal: Some(clash), ..NodePlan::default() }, Edits::default()),
        };
        let mut plan = self.status_of(rows);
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
            Intent::Define => match self.define(node, rows, fence, &mut plan) {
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
        plan: &mut NodePlan,
    ) -> Result<Edits, String> {
        plan.stale_devices = is_defined(rows) && gpus::has_stale_devices(node, rows, &self.settings.properties);
        self.clash.clone().map_or(Ok(()), Err)?;
        let host = Host::new(node, rows, self.settings, &self.owners)?;
        let keys =
            rows.iter().filter_map(|row| row.get(self.settings.properties.gpu_pci.as_str()).filter(|_| !row.is_out()));
        let keys = keys.dedup().collect_vec();
        // Whether MIG instances are offered depends on the settings too.
        let mut whole = host.layout.units.iter().filter(|unit| unit.gpu.mig.is_none());
        plan.missing_devices = is_defined(rows) && whole.any(|unit| !keys.contains(&&*unit.key));
        let diff = host.diff(fence);
        diff.edits.values().try_for_each(|(column, value)| self.check(column, value))?;
        plan.changes = explain::changes(&host, &diff.edits);
        plan.needs_idle = diff.structural && !rows.is_empty();
        if !host.layout.units.is_empty() && !host.uses_devices {
            plan.notes.push("its resources have no gpudevice, so its GPUs are matched by locality alone".into());
        }
        plan.notes.extend(host.layout.notes);
        Ok(diff.edits)
    }

    /// OAR's own tools report success on a value that does not fit, so it is explained here, before any write.
    fn check(&self, column: &str, value: &Value) -> Result<(), String> {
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

    /// What can be said of a host from its rows alone.
    fn status_of(&self, rows: &[&Row]) -> NodePlan {
        // Surplus rows are out too, also on a host that a person has made Dead.
        let text = Fence::retired().text();
        let is_marked =
            rows.iter().all(|row| row.is_out()) || rows.iter().any(|row| row.is_out() && row.fence() == Some(&text));
        let retired = is_marked && !rows.is_empty() && !rows.iter().any(|row| row.is_live());
        let uses: BTreeSet<_> = rows.iter().filter_map(|row| self.state.uses.get(&row.id)).flatten().collect();
        let imminent = self.state.now.saturating_add_unsigned(self.settings.reservation_margin.as_secs());
        let name = |used: &Use| match used {
            Use::Job(job) => format!("job {job}"),
            Use::Reservation { job, .. } => format!("reservation {job}"),
        };
        let busy = uses
            .iter()
            .filter(|used| !matches!(used, Use::Reservation { start, .. } if *start > imminent))
            .map(|used| name(used))
            .join(", ");
        let pending = rows.iter().any(|row| row.is_marked(marker::OUT) && row.next_state() == Some("Dead"));
        let drain_works = rule::drain_works(&self.state.rules);
        let holds = |row: &Row| row.is_drained() && drain_works;
        let mut live = rows.iter().filter(|row| row.is_live()).peekable();
        // A surplus row that somebody has revived says "retired" too, which must not be taken for the host's.
        let kind = |row: &&Row| FenceKind::of_text(row.fence()?);
        let retiring = live.clone().all(|row| kind(row).map_or(row.is_drained(), |kind| kind == FenceKind::Retired));
        NodePlan {
            presence: if rows.is_empty() {
                Presence::New
            } else if retired {
                Presence::Retired
            } else {
                Presence::Described
            },
            unfinished: pending.then(|| "OAR's server has not made its resources Dead yet. Is it running?".into()),
            busy: Some(busy).filter(|busy| !busy.is_empty()).or_else(|| self.unsettled(rows)),
            reservations: uses
                .iter()
                .filter(|used| matches!(used, Use::Reservation { .. }))
                .map(|used| name(used))
                .collect(),
            fence: rows
                .iter()
                .filter(|row| retired || !row.is_out())
                .filter_map(kind)
                .map(|kind| if kind == FenceKind::Retired && !retiring { FenceKind::Change } else { kind })
                .max(),
            closed: !rows.is_empty() && live.clone().all(|row| holds(row)),
            closed_by_others: is_buried(rows)
                || live.peek().is_some() && live.all(|row| holds(row) && row.fence().is_none()),
            ..NodePlan::default()
        }
    }

    /// OAR's scheduler takes no lock, so a round that saw the rows undrained can still place a job that was waiting.
    fn unsettled(&self, rows: &[&Row]) -> Option<String> {
        let drained =
            rows.iter().filter(|row| row.is_live()).filter_map(|row| self.state.drained_at.get(&row.id)).max()?;
        let recent = self.state.now < drained.saturating_add_unsigned(self.settings.settle_time.as_secs());
        (recent && self.state.waiting_since? <= *drained)
            .then(|| "a scheduling round from before the fence may still start a job".into())
    }

    /// The edits that leave our fence on the rows that `wanted` covers and on no others.
    pub fn fence(&self, node: &DesiredNode, wanted: Option<&Fence>) -> Edits {
        let rows = self.rows(node).unwrap_or_default();
        let host = wanted
            .filter(|fence| !fence.gpus.is_empty())
            .and_then(|_| Host::new(node, rows, self.settings, &self.owners).ok());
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
            if row.fence().is_none() && (row.is_drained() || !row.is_live()) {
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
