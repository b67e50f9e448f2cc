//! Carries out edits with few `qconf` calls, so that a host that fails holds up no other.

use std::io::Write;

use anyhow::{Context, Result};
use itertools::Itertools;
use tempfile::NamedTempFile;

use super::{
    client::{Client, HOSTS_PER_CALL, complaint},
    complex::{Complexes, DEVICES, FENCE},
    edit::{Edit, clauses},
    fence,
    inheritance::Inheritance,
    leaves,
    objects::{FENCED, HOOKED, MOVING, Object},
    plan::UNRESOLVED,
    queues::{self, QueueEdit},
    state::{State, members, parse_hosts, show},
};
use crate::{
    hardware::{NameMatch, NodeName, Text},
    scheduler::{Outcome, names::HostIndex},
};

pub struct Writer<'a> {
    client: &'a Client,
    pub outcome: Outcome,
}

impl<'a> Writer<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, outcome: Outcome::default() }
    }

    /// Gives what Grid Engine refused, and why.
    pub fn create<'o>(&self, objects: impl IntoIterator<Item = &'o Object>, state: &State) -> Result<Vec<String>> {
        let (complexes, others): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|it| matches!(it, Object::Complex(_)));
        let mut refusals = Vec::new();
        if !complexes.is_empty() {
            // `-Mc` replaces the whole table, so it is read at the last moment and passed on as it is.
            let table = self.client.output("qconf", ["-sc"])?;
            let present = Complexes::parse(&table);
            let lines = complexes.iter().filter_map(|object| match object {
                Object::Complex(complex) if present.find(&complex.name).is_none() => Some(format!("{complex}\n")),
                _ => None,
            });
            let file = table + &lines.collect::<String>();
            refusals.extend(self.load("-Mc", &file, None, &complexes.iter().join(", "))?);
        }
        for object in others {
            let Some(definition) = object.definition(state.flavour) else { continue };
            // Of a quota set that somebody has disabled or changed. Without the name, `-Mrqs` replaces all sets.
            let repair = matches!(object, Object::Quota(_)) && state.quotas.contains_key(&definition.name);
            let option = format!("-{}{}", if repair { 'M' } else { 'A' }, definition.option);
            let name = repair.then_some(definition.name.as_str());
            refusals.extend(self.load(&option, &definition.file, name, &object.to_string())?);
        }
        Ok(refusals)
    }

    pub fn load(&self, option: &str, contents: &str, name: Option<&str>, what: &str) -> Result<Option<String>> {
        let mut file = NamedTempFile::new().context("cannot make a temporary file for qconf")?;
        file.write_all(contents.as_bytes()).context("cannot write a temporary file for qconf")?;
        let path = file.path().to_string_lossy();
        let finished = self.client.run("qconf", [option, &path].into_iter().chain(name))?;
        Ok((!finished.status.success()).then(|| format!("qconf refused the {what}: {}", complaint(&finished))))
    }

    pub fn edit_queues(&self, edits: &[QueueEdit]) -> Result<()> {
        for QueueEdit { change, clause } in edits {
            self.client.output("qconf", clause).with_context(|| format!("cannot make the change {change}"))?;
        }
        Ok(())
    }

    /// Does the rest for a renamed host that has been written without a slot.
    pub fn pass_on(&mut self, node: &NodeName, inheritance: &Inheritance, slots: usize) {
        let open = ["qconf", "-mattr", "exechost", "complex_values", &format!("slots={slots}"), &inheritance.host];
        let mut commands = inheritance.commands().cloned().chain([open.map(String::from).to_vec()]);
        if !self.outcome.failed.contains_key(node)
            && let Err(error) = commands.try_for_each(|words| self.client.output(&words[0], &words[1..]).map(drop))
        {
            self.outcome.failed.insert(node.clone(), format!("{error:#}"));
        }
    }

    /// Fails each new node whose name does not resolve, or is an alias: a write would land on another host.
    pub fn check_new_names(&mut self, names: &[&NodeName]) -> Result<()> {
        let shown = self.client.show_hosts(&names.iter().map(|name| name.as_str()).collect_vec())?;
        let canonical = HostIndex::new(shown.strangers.iter().map(String::as_str));
        for &name in names {
            let why = if shown.unresolved.contains(name.as_str()) {
                UNRESOLVED.to_owned()
            } else if matches!(canonical.find(name), Ok(Some(_))) {
                continue;
            } else {
                let alone = self.client.show_hosts(&[name.as_str()])?;
                let other = parse_hosts(&alone.objects).into_keys().chain(alone.strangers).next().unwrap_or_default();
                if name.compare(&other) == NameMatch::Same {
                    continue;
                }
                let other = Text::from(other);
                format!(
                    "Grid Engine resolves the name to {other}, another host. Correct the alias, or give the agent --node"
                )
            };
            self.outcome.failed.insert(name.clone(), why);
        }
        Ok(())
    }

    pub fn edit_hosts(&mut self, mut edits: Vec<(&NodeName, Edit)>, state: &State) -> Result<()> {
        edits.retain(|(node, edit)| !edit.is_empty() && !self.outcome.failed.contains_key(node));
        for (_, edit) in &mut edits {
            // The devices are set after the group is joined, so a write that was cut off between the two counts too.
            if edit.join.contains(HOOKED) || edit.set.contains_key(DEVICES) {
                edit.refresh = queues::refresh(state);
            }
            if edit.join.contains(FENCED) || edit.set.contains_key(FENCE) {
                edit.refresh.push(fence::recount());
            }
        }
        edits.chunks(HOSTS_PER_CALL).try_for_each(|batch| self.edit_batch(batch))
    }

    /// Makes the leaves' groups that `moves` join. [`MOVING`] lets the next run finish a move that is cut off.
    pub fn begin_moves(&mut self, moves: &[&Edit], state: &State) -> Result<()> {
        let joined = moves.iter().flat_map(|edit| &edit.join).map(String::as_str);
        let marker = (!leaves::refresh(moves, state).is_empty()).then_some(MOVING);
        let missing = joined.unique().chain(marker).map(|it| Object::Group(it.into())).filter(|it| !state.has(it));
        let refusals = self.create(&missing.collect_vec(), state)?;
        self.outcome.notes.extend(refusals);
        Ok(())
    }

    /// A move that fails is no failure of its node's definition.
    pub fn move_hosts(&mut self, edits: Vec<(&NodeName, Edit)>, state: &State) -> Result<()> {
        let mut writer = Self::new(self.client);
        writer.edit_hosts(edits, state)?;
        self.outcome.note_failed_moves(&writer.outcome);
        Ok(())
    }

    /// Makes the site's queues and quotas see the groups as they are now.
    pub fn finish_moves(&mut self, moves: &[&Edit], state: &State) -> Result<()> {
        let clauses = leaves::refresh(moves, state);
        let mut is_done = true;
        for clause in &clauses {
            is_done &= self.attempt(clause)?;
        }
        if is_done && (!clauses.is_empty() || state.groups.contains(MOVING)) {
            self.attempt(&["-dhgrp".into(), MOVING.into()])?;
        }
        Ok(())
    }

    /// Grid Engine also removes a group that has members, as after a move that failed.
    pub fn remove_if_empty<'g>(&mut self, groups: impl IntoIterator<Item = &'g String>) -> Result<()> {
        for (group, fields) in show(self.client, "-shgrp", "group_name", groups)? {
            if members(&fields).all(|member| member == "NONE" || member.starts_with('@')) {
                self.attempt(&["-dhgrp".into(), group])?;
            }
        }
        Ok(())
    }

    /// A refusal holds up no host, and goes into the log.
    fn attempt(&mut self, clause: &[String]) -> Result<bool> {
        let finished = self.client.run("qconf", clause)?;
        if !finished.status.success() {
            let command = Text::from(clause.join(" "));
            self.outcome.notes.push(format!("qconf {command} was refused: {}", complaint(&finished)));
        }
        Ok(finished.status.success())
    }

    /// `qconf` stops at the first clause that fails. Each can be repeated, so halving finds the host that is to blame.
    fn edit_batch(&mut self, batch: &[(&NodeName, Edit)]) -> Result<()> {
        let finished = self.client.run("qconf", clauses(batch.iter().map(|(_, edit)| edit)).concat())?;
        match batch {
            _ if finished.status.success() => {}
            [(node, _)] => {
                self.outcome.failed.insert((*node).clone(), format!("qconf refused: {}", complaint(&finished)));
            }
            _ => batch.chunks(batch.len().div_ceil(2)).try_for_each(|half| self.edit_batch(half))?,
        }
        Ok(())
    }
}
