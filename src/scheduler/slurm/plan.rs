//! How the cluster differs from the desired fleet. Pure.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{
    audit::{self, Audit, Subject},
    cluster::Cluster,
    definition::{Definition, Draft, Drafter},
    devices,
    drain::{Drain, is_verdict},
    finding::{Finding, Location, Verdict},
    lint::{self, Dynamic, Lint},
    managed::{Managed, folded},
    pairs::{Pairs, gpu_count},
    partitions,
    shape::Shape,
    source::{GRES_FILE, NODES_FILE},
    version::Version,
};
use crate::{
    hardware::Text,
    scheduler::{Change, ClusterChange, DesiredNode, Fence, FenceKind, Intent, Mode, NodePlan, Plan, Presence},
};

const CONTESTED: &str = "something keeps reverting our files, so they are no longer written. Exempt them from \
                         configuration management or set render_to under [slurm], then run `hwmuster apply`";

/// What should become of a node's lines in our files.
pub enum Target {
    AsItIs,
    Define(Draft),
    Remove,
}

impl Target {
    pub fn apply(self, name: &str, next: &mut Managed) {
        match self {
            Self::AsItIs => None,
            Self::Define(draft) => next.nodes.insert(name.to_owned(), draft.definition),
            Self::Remove => next.nodes.remove(name),
        };
    }
}

impl Cluster {
    pub fn compare(&self, fleet: &[DesiredNode]) -> Plan {
        let retires = fleet.iter().any(|node| node.intent == Intent::Retire);
        let mentions = if retires { self.site.mentions() } else { HashMap::new() };
        let restart = self.live.as_ref().is_ok_and(|live| self.needs_restart(live, &self.managed));
        let (mut plan, mut drafter) = (Plan::default(), self.drafter(fleet));
        let mut next = self.scope.is_none().then(|| self.managed.clone());
        let mut subjects = Vec::new();
        let unplaced = if self.scope.is_none() { self.unplaced() } else { Vec::new() };
        let unplaced =
            unplaced.iter().flat_map(|(it, nodes)| nodes.iter().map(move |node| (node, it))).into_group_map();
        let is_loading = self.scope.is_none() && self.is_unloaded();
        let unloaded = if is_loading { self.unloaded_places() } else { HashSet::new() };
        for node in fleet {
            let name = match self.names.of(&node.name) {
                Ok(name) => name,
                Err(clash) => {
                    plan.nodes.insert(node.name.clone(), NodePlan { refusal: Some(clash), ..NodePlan::default() });
                    continue;
                }
            };
            let (mut entry, target) = self.plan_node(node, &name, &mentions, &mut drafter);
            entry.unfinished = self.unfinished(&name, restart).or_else(|| self.unloaded_edit(&name));
            if unloaded.contains(&name) {
                entry.unfinished.get_or_insert_with(|| "slurmctld has not loaded its place in the topology yet".into());
            } else if let Some(findings) = unplaced.get(&name) {
                entry.problems.extend(findings.iter().map(|finding| finding.line(self.dialect().version)));
            }
            entry.warnings = self.warnings(node, &name, &target, &drafter.schemes);
            if let Some(next) = &mut next {
                target.apply(&name, next);
            }
            if let Some((name, _)) = self.site.nodes.get_key_value(&name).filter(|_| node.intent == Intent::Define) {
                subjects.push(Subject { name, node: Some(node), is_blind: false });
            }
            plan.nodes.insert(node.name.clone(), entry);
        }
        self.add_audits(&mut plan, &subjects);
        if let Some(next) = next {
            self.add_cluster(&mut plan, next);
        }
        plan
    }

    fn add_audits(&self, plan: &mut Plan, subjects: &[Subject]) {
        let (version, audits) = (self.dialect().version, audit::of(subjects, &self.site, self.dialect()));
        let is_wrong = |(_, audit): &(&Subject, &Audit)| audit.findings().any(Finding::is_wrong);
        let wrong = subjects.iter().zip(&audits).filter(is_wrong);
        let lists = folded(wrong.map(|(subject, audit)| (audit.cure_key(), subject.name)));
        let lists: HashMap<_, _> = lists.into_iter().map(|(list, key)| (key, list)).collect();
        let mut remedies = HashMap::new();
        for (Subject { node, .. }, audit) in subjects.iter().zip(&audits) {
            let Some(entry) = node.and_then(|node| plan.nodes.get_mut(&node.name)) else { continue };
            let (mistakes, others): (Vec<_>, Vec<_>) = audit.findings().partition(|finding| finding.is_wrong());
            if let Some(list) = lists.get(&audit.cure_key()).filter(|_| !mistakes.is_empty()) {
                let right =
                    remedies.entry(audit.cure_key()).or_insert_with(|| audit.remedies(list, &self.site, version));
                entry.remedies.clone_from(right);
            }
            entry.problems.splice(0..0, mistakes.iter().map(|finding| finding.line(version)));
            entry.notes.extend(others.into_iter().filter_map(|finding| note(finding, version)));
        }
    }

    /// What shows in the files alone, if ours were `managed`.
    pub fn lint(&self, managed: &Managed) -> Lint {
        let may_have_some = self.site.settings.get("MaxNodeCount").is_some();
        let is_dynamic = |name: &str| may_have_some && self.live.as_ref().is_ok_and(|live| live.has_dynamic(name));
        let dynamic = if self.live.is_ok() { Dynamic::Are(&is_dynamic) } else { Dynamic::Unknown };
        lint::check(&self.site, managed, dynamic, self.dialect().version)
    }

    pub fn drafter(&self, fleet: &[DesiredNode]) -> Drafter<'_> {
        let mut drafter = Drafter::new(self.dialect());
        drafter.schemes = self.schemes(fleet);
        drafter
    }

    /// All of a node's plan but its audit and `unfinished`. `mentions` is [`super::site::Site::mentions`].
    pub fn plan_node<'a>(
        &'a self,
        node: &'a DesiredNode,
        name: &str,
        mentions: &HashMap<String, &Location>,
        drafter: &mut Drafter<'a>,
    ) -> (NodePlan, Target) {
        let (mut entry, existing) = (self.observe(name), self.managed.nodes.get(name));
        let target = self.doubt(name).map_or_else(|| self.target(node, name, mentions, drafter), Err);
        entry.refusal = target.as_ref().err().cloned();
        let mut target = target.unwrap_or(Target::AsItIs);
        match &mut target {
            Target::AsItIs => {}
            Target::Remove => {
                entry.changes = Definition::changes(existing, None);
                entry.needs_idle = self.site.line_of(name).is_none() && !self.is_unknown_to_controller(name);
            }
            Target::Define(Draft { definition, notes }) => {
                entry.notes.append(notes);
                if existing != Some(definition) {
                    let memory = |it: &Definition| it.node.number("RealMemory");
                    let shrinks = existing.is_some_and(|old| memory(definition) < memory(old));
                    entry.changes = Definition::changes(existing, Some(definition));
                    entry.needs_idle =
                        self.is_deep(name, definition) || (shrinks && !self.is_unknown_to_controller(name));
                }
            }
        }
        if let Some((_, reason)) = self.former_drain(node, name).filter(|_| entry.refusal.is_none()) {
            entry.changes.push(Change::Alter(format!("drained, as a person had left it: {reason}")));
        }
        entry.needs_idle |= self.is_in_transit(name);
        let in_doubt = node.intent == Intent::Define && self.site.line_of(name).is_none() && !entry.matches();
        entry.stale_devices = in_doubt && existing.is_some_and(|existing| drafter.has_stale_devices(node, existing));
        if entry.fence.is_some() {
            let offered = self.line_in(&self.managed, name).map(|line| line.get("Gres"));
            let offered = offered.unwrap_or_else(|| self.live_node(name)?.gres());
            let devices = devices::of(node, &Shape::UNKNOWN, &self.settings, self.dialect().version);
            entry.surplus_gpus = entry.is_unreadable || gpu_count(offered) > devices.len();
        }
        (entry, target)
    }

    /// Why the files cannot be trusted for this node. A line with a typo looks deleted, which must not hand it over.
    fn doubt(&self, name: &str) -> Option<String> {
        let is_loaded = self.live_node(name).is_some_and(|node| !node.is_dynamic());
        let is_undefined = is_loaded && self.line_in(&self.managed, name).is_none();
        let typo = self.site.unreadable_line().filter(|_| is_undefined);
        self.damage.clone().or_else(|| Some(typo?.line(self.dialect().version)))
    }

    /// What holds for a node whatever is to become of it.
    fn observe(&self, name: &str) -> NodePlan {
        let retired = self.fences.retired.contains(name);
        let only_live = self.live_node(name).is_some_and(|node| node.is_dynamic() || self.doubt(name).is_some());
        let described = only_live || self.line_in(&self.managed, name).is_some();
        let absent = if retired { Presence::Retired } else { Presence::New };
        let opens_at_boot = self.down_until_boot(name).is_some();
        let mut entry = NodePlan {
            presence: if described { Presence::Described } else { absent },
            busy: self.live.as_ref().err().cloned(),
            fence: if retired { Some(FenceKind::Retired) } else { self.our_fence(name) },
            shows_bad_link: self.our_drain(name).is_some_and(Fence::is_for_bad_link),
            closed_by_others: self.drain_of(name) == Some(Drain::Theirs) || opens_at_boot,
            opens_at_boot,
            is_unreadable: self.damage.is_some() || self.site.unreadable_line().is_some(),
            ..NodePlan::default()
        };
        let Some(node) = self.live_node(name) else { return entry };
        entry.reservations = node.their_reservations().map(|name| format!("reservation {name}")).collect();
        (entry.busy, entry.closed, entry.is_transient) = (node.working(), self.is_closed(name), node.is_transient());
        let reason = Text::from(node.reason.as_str());
        if node.is_dynamic() {
            entry.notes.push("it is a dynamic node, which is in no file and is not checked".into());
        } else if node.is("FUTURE") && reason.as_str().starts_with("NO NETWORK ADDRESS") {
            let next_step = "Add it to DNS or /etc/hosts, or give it a NodeAddr, and restart slurmctld";
            entry.problems.push(format!("slurmctld cannot resolve its name. {next_step}"));
        } else if node.is_invalid() && !self.journal.pending.contains_key(name) {
            entry.problems.push(self.rejection(name));
        } else if entry.closed && entry.fence.is_none() && is_verdict(reason.as_str()) && !node.is_invalid() {
            entry.notes.push(format!("Slurm drained it ({reason}), and now finds it valid. Resume it with scontrol"));
        } else if node.is_rebooting() {
            entry.notes.push("Slurm is rebooting it, or is about to".into());
        } else if node.is("DOWN") {
            entry.notes.push(format!("it is down in Slurm ({reason})"));
        } else if self.persons_reason(name).is_some() {
            entry.notes.push(format!("it is drained by hand ({reason})"));
        }
        entry
    }

    /// `Err` is a refusal.
    pub fn target<'a>(
        &'a self,
        node: &'a DesiredNode,
        name: &str,
        mentions: &HashMap<String, &Location>,
        drafter: &mut Drafter<'a>,
    ) -> Result<Target, String> {
        let (existing, theirs) = (self.managed.nodes.get(name), self.site.line_of(name));
        let is_dynamic = self.live_node(name).is_some_and(|node| node.is_dynamic());
        let target = match (node.intent, theirs) {
            (Intent::Keep, _) => return Ok(Target::AsItIs),
            (Intent::Retire, Some(line)) => return Err(format!("{} defines it. Remove it there first", line.at)),
            (Intent::Retire, None) if is_dynamic => return Err("it is a dynamic node. Use `scontrol delete`".into()),
            (Intent::Define, None) if is_dynamic => return Ok(Target::AsItIs),
            (Intent::Retire, None) | (Intent::Define, Some(_)) if existing.is_none() => return Ok(Target::AsItIs),
            // The administrator has taken it over.
            (Intent::Define, Some(_)) => Target::Remove,
            (Intent::Retire, None) => self.check_removal(name, mentions).map(|()| Target::Remove)?,
            (Intent::Define, None) => {
                let known = existing.or_else(|| self.overwritten.as_ref()?.nodes.get(name));
                let draft = drafter.draft(node, name, known, self.live_node(name).and_then(|node| node.gres()))?;
                if existing == Some(&draft.definition) {
                    return Ok(Target::Define(draft));
                }
                self.check_definition(name, &draft.definition).map(|()| Target::Define(draft))?
            }
        };
        if self.is_contested() { Err(CONTESTED.into()) } else { Ok(target) }
    }

    fn check_removal(&self, name: &str, mentions: &HashMap<String, &Location>) -> Result<(), String> {
        if let Some(at) = mentions.get(name) {
            return Err(format!("{at} names it, and would be wrong without it. Remove it there first"));
        }
        if let Some(reservation) = self.live_node(name).and_then(|node| node.their_reservations().next()) {
            return Err(format!("reservation {} holds it. Take it out of that first", reservation));
        }
        if self.site.nodes.is_empty()
            && self.managed.nodes.len() == 1
            && self.dialect().version < Version::RECONFIGURE_ADDS_NODES
        {
            return Err("it is the last node, and this slurmctld does not start without one. Add another first".into());
        }
        Ok(())
    }

    fn check_definition(&self, name: &str, definition: &Definition) -> Result<(), String> {
        let is_new = !self.managed.nodes.contains_key(name) && self.live_node(name).is_none();
        if is_new && self.live.as_ref().is_ok_and(|live| live.awaits_cloud_host) {
            return Err("a cloud node is starting, and this may be its host. If so, give its agent --node".into());
        }
        let (has_gpus, has_lines) = (definition.gpus() > 0, !definition.gres.is_empty());
        if let Some(line) = self.site.gpu_lines_of(name).first().filter(|_| has_lines) {
            return Err(format!(
                "{} already lists GPUs for it. Remove that line, or define the node yourself",
                line.at
            ));
        }
        if has_lines && self.dialect().version < Version::GRES_NODE_NAME {
            return Err("this Slurm needs a gres.conf for each node. Print it with `--probe --format slurm`".into());
        }
        // An audit shows what would be written, and lists these once for all nodes.
        let missing =
            if self.mode == Mode::Write { lint::missing_lines(&self.site, has_gpus, has_lines) } else { Vec::new() };
        if missing.is_empty() || self.deployed.is_some() { Ok(()) } else { Err(missing.join(". ")) }
    }

    pub fn is_unknown_to_controller(&self, name: &str) -> bool {
        self.live.as_ref().is_ok_and(|live| live.lacks(name))
    }

    /// Whether giving the node this definition could abort a job, or needs its slurmd to start anew.
    pub fn is_deep(&self, name: &str, definition: &Definition) -> bool {
        let before = self.overwritten.as_ref().and_then(|written| written.nodes.get(name));
        let mut known = self.managed.nodes.get(name).into_iter().chain(before).peekable();
        match known.peek() {
            _ if self.is_unknown_to_controller(name) => false,
            Some(_) => known.any(|known| known.differs_deeply(definition)),
            // The administrator has just handed it over.
            None => self.live_node(name).is_some(),
        }
    }

    /// Gives `next` its partitions. Other settings than those in force count only once they are `approved`.
    pub fn repartition(&self, next: &mut Managed, approved: bool) {
        if approved || self.managed.nodes.is_empty() {
            next.layout.clone_from(&self.settings.partitions);
        }
        next.partitions = partitions::lines(next, self.dialect());
    }

    fn add_cluster(&self, plan: &mut Plan, mut next: Managed) {
        let dialect = self.dialect();
        let prerequisite = self.managed.nodes.is_empty() || self.managed.layout == self.settings.partitions;
        if !next.nodes.is_empty() || !self.managed.partitions.is_empty() {
            self.repartition(&mut next, true);
        }
        let only_in =
            |a: &[Pairs], b: &[Pairs]| a.iter().filter(|line| !b.contains(line)).map(Pairs::to_string).collect_vec();
        let removed = only_in(&self.managed.partitions, &next.partitions).into_iter().map(Change::Remove);
        let added = only_in(&next.partitions, &self.managed.partitions).into_iter().map(Change::Add);
        plan.cluster.extend(removed.chain(added).map(|change| ClusterChange { change, prerequisite }));

        let is_used = !next.nodes.is_empty() || self.site.slurm.our_include.is_some() || self.mode == Mode::Write;
        if !self.files_exist && is_used {
            let change = Change::Add(format!("{NODES_FILE} and {GRES_FILE} in {}", self.dir.display()));
            plan.cluster.push(ClusterChange { change, prerequisite: true });
        }
        if self.is_contested() {
            plan.problems.push(CONTESTED.into());
            plan.cluster
                .push(ClusterChange { change: Change::Alter("write our files again".into()), prerequisite: false });
        } else if self.overwritten.is_some() {
            let files = self.overwritten.iter().flat_map(Managed::file_names).join(" or ");
            plan.notes.push(format!("something else has changed {files} since we wrote them"));
        }
        if self.is_unloaded() && self.journal.pending.is_empty() {
            let restart = self.live.as_ref().is_ok_and(|live| self.needs_restart(live, &self.managed));
            let how = if restart && self.settings.restart_controller.is_none() {
                "restart slurmctld, or set restart_controller under [slurm]; a reconfigure is not safe in this version"
            } else {
                "have slurmctld load our files"
            };
            let change = Change::Alter(how.into());
            plan.cluster.push(ClusterChange { change, prerequisite: true });
        }

        let (mistakes, others): (Vec<_>, Vec<_>) =
            self.lint(&self.managed).findings.into_iter().partition(Finding::is_wrong);
        plan.problems.extend(mistakes.iter().map(|it| it.line(dialect.version)).chain(self.fences.damage.clone()));
        plan.notes.extend(others.iter().filter_map(|finding| note(finding, dialect.version)));
        plan.problems.extend(self.typo.iter().map(|typo| format!("Slurm cannot read slurm.conf. Correct it: {typo}")));
        if !next.nodes.is_empty() || (self.files_exist && self.site.nodes.is_empty()) {
            let any = |test: fn(&Definition) -> bool| next.nodes.values().any(test);
            let missing = lint::missing_lines(&self.site, any(|it| it.gpus() > 0), any(|it| !it.gres.is_empty()));
            if self.mode == Mode::Fence && self.managed.nodes.is_empty() {
                plan.notes.extend(missing.iter().map(|line| format!("for write mode: {line}")));
            } else {
                plan.problems.extend(missing);
            }
        }
        plan.problems.extend(self.settings.partitions.iter().flat_map(|layout| partitions::problems(layout, dialect)));
        plan.problems = plan.problems.drain(..).unique().collect();
        plan.notes.extend(partitions::note(&next));
        if let Err(cause) = &self.live {
            plan.notes.push(format!("{cause}. This plan is from the files alone"));
            plan.outage = Some(cause.clone());
        }
        if self.version.is_none() {
            plan.notes.push(format!(
                "Slurm's version is not known, so {} is assumed. Set `version` under [slurm]",
                dialect.version
            ));
        }
    }
}

fn note(finding: &Finding, version: Version) -> Option<String> {
    match finding.verdict {
        Verdict::Right => None,
        Verdict::Unchecked => Some(format!("{} is unchecked: {}", finding.at, finding.message(version))),
        _ => Some(finding.line(version)),
    }
}
