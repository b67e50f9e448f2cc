//! `hwmuster rename`

use anyhow::{Context, Result, bail, ensure};

use super::Admin;
use crate::{
    collector::config::Config,
    collector::{Entry, lanes::Summary, reconcile::fleet},
    drift::{EventKind, Time},
    hardware::{NameMatch, NodeName, Text},
    health::Occasion,
    scheduler::Mode,
};

impl Admin<'_> {
    /// Retires the old name. The new one gets its history and hardware at once, or with its first report, and the
    /// site's values once the old one has left the scheduler.
    pub fn rename(&self, old: &NodeName, new: &NodeName) -> Result<Summary> {
        let (store, config, now) = (self.0.store, self.0.env.config(), self.0.env.now());
        let known = store.head(old)?.filter(|head| head.watch.full_name.compare(old.as_str()) == NameMatch::Same);
        let Some(known) = known else {
            return self.run_after_order(&[store.atomically(|| self.redirect(old, new, now))?]);
        };
        let old = &known.watch.name;
        ensure!(old != new, "{old} has that name already");
        let same_record = old.key() == new.key();
        if !same_record {
            self.check_rename(old, new)?;
        }
        let entries = store.atomically(|| {
            let mut entries = if same_record { Vec::new() } else { self.pass_on(old, new, now, &config)? };
            let entry = self.change(old, now, |node, _| {
                if same_record {
                    (node.watch.name, node.watch.full_name) = (new.clone(), new.clone());
                } else {
                    node.retire();
                    node.watch.successor = Some(new.clone());
                }
                let advice = match config.mode {
                    Mode::Fence => format!(". Fence mode closes {old}, and leaves it to you to define {new} instead"),
                    _ => format!(". Leave {old} in the scheduler until {new} is defined, which takes its values"),
                };
                Ok(EventKind::Ordered.with(format!("renamed to {new}{}", if same_record { "" } else { &advice })))
            })?;
            entries.insert(0, entry);
            Ok(entries)
        })?;
        self.run_after_order(&entries)
    }

    fn check_rename(&self, old: &NodeName, new: &NodeName) -> Result<()> {
        let (nodes, _) = self.0.store.nodes()?;
        let find = |name: &NodeName| nodes.iter().find(|node| node.watch.name.key() == name.key());
        ensure!(
            find(old).zip(find(new)).is_none_or(|(old, new)| fleet::could_be_one_machine(old, new)),
            "{new} has other hardware than {old}, so it is another machine. `hwmuster retire {old}` takes that out"
        );
        let served = fleet::first_succeeded(find(old).into_iter().filter(|old| old.watch.is_retired()), &nodes);
        if let Some((_, other)) = served.filter(|(_, other)| other.key() != new.key()) {
            bail!("{old} is retired, and its GPUs are now those of {other}. Run `hwmuster rename {other} {new}`");
        }
        self.check_retirement(std::slice::from_ref(old))
    }

    /// Takes back or corrects a rename to a name that has never reported.
    fn redirect(&self, awaited: &NodeName, new: &NodeName, now: Time) -> Result<Entry> {
        let old = self.0.store.take_old_name(awaited)?.with_context(|| format!("{awaited} has never reported"))?;
        let is_taken_back = old.key() == new.key();
        ensure!(
            is_taken_back || self.0.store.head(new)?.is_none(),
            "{awaited} has never reported. Run `hwmuster rename {old} {new}`"
        );
        if !is_taken_back {
            self.await_report(&old, new)?;
        }
        self.change(&old, now, |node, _| {
            if is_taken_back {
                node.recall();
            } else {
                node.watch.successor = Some(new.clone());
            }
            Ok(EventKind::Ordered.with(format!("renamed to {new}, not to {awaited}")))
        })
    }

    fn await_report(&self, old: &NodeName, new: &NodeName) -> Result<()> {
        self.0.store.copy_history(old, new)?;
        self.0.store.await_name(old, new)
    }

    /// Within the caller's transaction.
    fn pass_on(&self, old: &NodeName, new: &NodeName, now: Time, config: &Config) -> Result<Vec<Entry>> {
        let store = self.0.store;
        let (former, heard) = (store.node(old)?, store.head(old)?.context("its record is damaged")?);
        let Some(head) = store.head(new)? else {
            return self.await_report(old, new).map(|()| Vec::new());
        };
        // An order that is given a second time must not undo what the site has set since.
        if former.watch.successor.as_ref().is_some_and(|name| name.key() == new.key()) && !head.watch.is_retired() {
            return Ok(Vec::new());
        }
        store.copy_history(old, new)?;
        let (name, is_newer, mut events) = (&head.watch.name, head.last_seen >= heard.last_seen, Vec::new());
        let entry = self.change(name, now, |node, _| {
            events = node.succeed(&former, is_newer, now, &config.terms(name, Occasion::Timer));
            Ok(EventKind::Ordered.with(format!("is the new name of {old}")))
        })?;
        if !is_newer {
            store.touch(name, &Text::default(), heard.last_seen, heard.stale)?;
        }
        let findings: Vec<_> = events.into_iter().map(|event| Entry::new(now, Some(name), event)).collect();
        store.remember(&findings, false)?;
        Ok([entry].into_iter().chain(findings).collect())
    }
}
