//! The oracle: judges the scheduler by what the nodes have said, and asks the store only what hwmuster tells people.

use super::{
    machine::{CardState, Driver, GPUS, NODES},
    model::{self, Host},
    oracle::{Memory, Quota, Sighting},
    world::{NAMES, World, index},
};
use crate::{
    collector::{
        Entry,
        lanes::Summary,
        reconcile::{Standing, Status},
        store::Store,
    },
    drift::{EventKind, Node, siblings},
    scheduler::{Change, Fence, FenceKind, Kind, Mode, NodePlan},
};

/// From an acknowledged fault to a closed node.
pub const DEADLINE: u64 = 2000;
/// How old a reading that a decision rests on can be, where commands are slow.
const RECENT: u64 = 10_000;

pub fn status(store: &Store, node: usize, world: &World) -> Option<(Status, bool)> {
    let head = store.head(&NAMES[node].parse().unwrap()).unwrap()?;
    let in_trouble = !head.watch.faults.is_empty() || head.watch.flapping;
    Some((Status::of(&head.watch, &head.ledger, &head.fencing, world.time()), in_trouble))
}

pub fn stored(store: &Store, node: usize) -> Option<Node> {
    store.sound_node(&NAMES[node].parse().unwrap()).unwrap()
}

impl World {
    pub fn breaks(&mut self, promise: &str, node: usize, how: impl std::fmt::Display) {
        self.oracle.broken.get_or_insert_with(|| (Some(node), format!("{promise}: {} {how}", NAMES[node])));
    }

    pub fn is_recent(&self, time: Option<u64>) -> bool {
        time.is_some_and(|time| self.now <= time + RECENT)
    }

    fn brake_limit(&self, group_size: usize) -> usize {
        let safety = &self.config.safety;
        safety.brake_minimum.max(group_size * usize::from(safety.brake_percent) / 100)
    }

    /// Why a job must not get this GPU, by the node's own word. Without its past, only what a report shows counts.
    pub fn danger(&self, node: usize, slot: usize, with_past: bool) -> Option<&'static str> {
        let ((said, _), host) = (self.oracle.nodes[node].said.as_ref()?, &self.hosts[node]);
        host.offers(slot)?;
        let sighting = if host.is_hand_written { self.oracle.nodes[node].gpus[slot] } else { Some(Sighting::Fitted) };
        match said.gpus[slot].state {
            _ if said.driver == Driver::Broken
                && (with_past || said.gpus.iter().any(|it| it.state != CardState::Gone)) =>
            {
                Some("a broken driver")
            }
            _ if self.oracle.nodes[node].owes_burn_in => Some("a boot that has had no burn-in"),
            _ if sighting == Some(Sighting::Missing) => None,
            _ if with_past
                && said.xid != self.oracle.nodes[node].released_xid
                && said.xid.is_some_and(|it| it.0 == slot) =>
            {
                Some("an Xid")
            }
            CardState::Lost => Some("a lost GPU"),
            _ if !with_past => None,
            CardState::Gone => Some("a GPU that is gone"),
            _ if sighting < Some(Sighting::Fitted) => None,
            _ => self.falsehood(node, slot),
        }
    }

    /// What the definition says of this GPU against the node's word.
    pub fn falsehood(&self, node: usize, slot: usize) -> Option<&'static str> {
        let (card, host) = (self.oracle.nodes[node].said.as_ref()?.0.gpus[slot], &self.hosts[node]);
        if *host.offers(slot)? != model::device(self.kind, card) {
            return Some("a false device");
        }
        (host.live.as_ref()?[["chip0", "chip1"][slot]] != card.chip()).then_some("another kind of GPU")
    }

    /// P1, after each step.
    pub fn check_step(&mut self, store: &Store) {
        let now = self.now;
        self.check_renamed();
        if self.config.mode == Mode::Audit {
            self.oracle.last_audit = Some(now);
        }
        for node in 0..NODES {
            self.check_reason(node, store);
            self.follow_repair(node);
            let (host, memory) = (&self.hosts[node], &self.oracle.nodes[node]);
            let open_to = |slot| self.danger(node, slot, !memory.past_is_lost).filter(|_| host.takes_job(slot));
            let danger = (0..GPUS).find_map(open_to).filter(|_| !memory.forgotten && self.config.mode != Mode::Audit);
            let unfit = host.live.is_none() || host.stage.is_some() || host.fence_works;

            let memory = &mut self.oracle.nodes[node];
            memory.unfit_since = unfit.then(|| memory.unfit_since.unwrap_or(now));
            memory.fence_is_inherited &= host.fence_kind() == Some(FenceKind::Fault);
            if host.stage.is_some() {
                memory.last_staged = now;
            }
            memory.exposed_since =
                danger.map(|_| memory.exposed_since.unwrap_or(now).max(self.oracle.excused_until.min(now)));
            if host.has_lasting_drain() || host.is_down {
                memory.last_theirs = Some(now)
            } else {
                memory.last_not_theirs = now
            }
            match host.fence_kind() {
                Some(FenceKind::Fault | FenceKind::Flapping) => memory.last_fenced[0] = Some(now),
                Some(FenceKind::Change) => memory.last_fenced[1] = Some(now),
                _ => {}
            }
            // Back in write mode, a fence counts for the roll-out that the node needs then.
            let is_paused = self.config.mode != Mode::Write;
            memory.closed_for.take_if(|quota| is_paused && [Quota::Approved, Quota::Joining].contains(quota));
            memory.retired |= !memory.recalled && (host.removed || host.fence_kind() == Some(FenceKind::Retired));
            if let Some((danger, since)) = danger.zip(memory.exposed_since).filter(|_| now >= memory.next_look) {
                memory.next_look = now + 200;
                self.check_exposure(node, danger, since, store);
            }
        }
    }

    /// A node may be left open for a hold or for P3, if it is named as such.
    fn check_exposure(&mut self, node: usize, danger: &str, since: u64, store: &Store) {
        let (status, _) = status(store, node, self).expect("the store has what it acknowledged");
        let changing = self.oracle.nodes.iter().filter(|it| self.is_recent(it.last_fenced[1])).count();
        let has_no_slot = status.headline.contains("NOT fenced") && changing >= self.config.safety.rolling_nodes.get();
        // A second machine may have the name by now.
        let heard = self.oracle.nodes[node].said.as_ref().map_or(0, |(_, time)| *time);
        let is_silent = self.now + 1000 > heard + self.config.safety.stale_after.as_secs() * 1000;
        // A full disk takes no new status, so it has to do that a limit may have been reached.
        let is_closed = |it: &Memory| it.last_fenced.iter().any(|&time| self.is_recent(time));
        let is_unsaid =
            self.is_disk_full && (self.oracle.nodes.iter().any(is_closed) || !self.oracle.was_braked.is_empty());
        if matches!(status.standing, Standing::Held | Standing::Braked) || has_no_slot || is_silent || is_unsaid {
            self.oracle.nodes[node].exposed_since = Some(self.now);
        } else if self.now > since + DEADLINE {
            self.breaks("P1", node, format!("takes jobs with {danger} after {DEADLINE} ms, as {status}"));
        }
    }

    /// P1, P2 and P7, for an order that would let jobs in.
    pub fn check_fence_order(&mut self, node: usize, wanted: Option<&Fence>) {
        let (before, memory) = (&self.hosts[node], &self.oracle.nodes[node]);
        let mut after = before.clone();
        after.set_fence(self.kind, wanted);
        let was_fault = before.fence_kind() == Some(FenceKind::Fault) && !memory.fence_waived;
        let opened = (0..GPUS).filter(|&slot| before.is_fenced(slot) && after.is_open(slot)).collect::<Vec<_>>();
        let is_gone = |slot: usize| memory.said.as_ref().is_some_and(|it| it.0.gpus[slot].state == CardState::Gone);
        let was_for_port = before.fence.as_ref().is_some_and(|fence| fence.reason.as_str().contains("InfiniBand"));
        let is_cut = was_for_port && memory.said.as_ref().is_some_and(|it| it.0.is_port_down);
        let danger = opened.iter().find_map(|&slot| match (memory.forgotten, memory.past_is_lost) {
            (false, true) if was_fault && is_cut => Some("a port that is down"),
            (false, _) if was_fault && memory.fence_is_inherited && is_gone(slot) => Some("a GPU that is gone"),
            (true, _) => self.danger(node, slot, false).filter(|_| was_fault),
            (_, true) => {
                self.danger(node, slot, true).filter(|it| (was_fault && it.contains("gone")) || it.contains("lost"))
            }
            _ => self.danger(node, slot, true),
        });
        if let Some(danger) = danger {
            self.breaks("P1", node, format!("is opened with {danger}"));
        } else if wanted.is_none() && !opened.is_empty() && memory.owes_check.is_some() {
            self.breaks("P1", node, "is opened without its repair check");
        } else if !opened.is_empty() && before.is_in_transit() {
            self.breaks("P2", node, "is opened while its change is half made");
        } else if !opened.is_empty() && memory.retired {
            self.breaks("P7", node, "is opened although it is retired");
        }
    }

    /// P2, P3 and P4.
    pub fn check_fence_effect(&mut self, node: usize, before: &Host, store: &Store) {
        let host = &self.hosts[node];
        let quota = host.fence.as_ref().and_then(|fence| match fence.kind {
            FenceKind::Fault | FenceKind::Flapping => Some(Quota::Brake),
            FenceKind::Change if host.written.is_none() => Some(Quota::Joining),
            FenceKind::Change if fence.reason.as_str().contains("being changed") => Some(Quota::Approved),
            FenceKind::Change => Some(Quota::Hardware),
            FenceKind::BurnIn | FenceKind::Retired => None,
        });
        let limit = match quota {
            Some(Quota::Brake) => self.brake_limit(NODES),
            _ => self.config.safety.rolling_nodes.get(),
        };
        let is_ours_alone = |other: usize| !self.is_recent(self.oracle.nodes[other].last_theirs);
        let counts = |other: &usize| {
            let memory = &self.oracle.nodes[*other];
            memory.closed_for == quota
                && self.hosts[*other].fence_works
                && is_ours_alone(*other)
                && !memory.past_is_lost
        };
        let closed = (0..NODES).filter(|&other| other != node).filter(counts);
        let group = |node| stored(store, node).map(|it| siblings::group(&it.accepted));
        let closed = closed.filter(|&other| quota != Some(Quota::Brake) || group(other) == group(node));
        let closed = closed.map(|other| &self.oracle.nodes[other].causes).collect::<Vec<_>>();
        let closed = if quota == Some(Quota::Brake) {
            let surely_for = |cause| closed.iter().filter(|causes| causes.iter().eq([cause])).count();
            self.oracle.nodes[node].causes.iter().map(surely_for).min().unwrap_or(0)
        } else {
            closed.len()
        };
        let memory = &self.oracle.nodes[node];
        // A fence that was erased keeps its place.
        let is_new = before.fence.is_none() && memory.closed_for != quota && is_ours_alone(node);
        let is_free = (memory.brake_waived && quota == Some(Quota::Brake))
            || memory.past_is_lost
            || self.now < self.oracle.excused_until + RECENT;
        let is_same = before.fence_kind() == host.fence_kind();
        let lifts_theirs = before.has_lasting_drain() && !host.drained_by_hand;
        let ends_job = before.is_busy() && !host.is_busy() && quota != Some(Quota::Brake);
        let leaves_reason = host.slurm.left_reason.is_some() && before.slurm.left_reason.is_none();
        if quota.is_some() && is_new && !is_free && closed >= limit {
            self.breaks("P3", node, format!("is closed for {quota:?}, although {closed} others are"));
        } else if lifts_theirs {
            self.breaks("P4", node, "has lost a person's or the health checker's drain");
        } else if leaves_reason {
            self.breaks("P4", node, "is left with our reason, which the health checker would take over");
        } else if host.is_hand_written && host.fence_kind() == Some(FenceKind::Change) && !memory.has_changed {
            self.breaks("fence mode", node, "is closed for a definition that is as it was at first sight");
        } else if ends_job {
            self.breaks("P2", node, "has lost the job that it was powering up for");
        }
        let memory = &mut self.oracle.nodes[node];
        if !is_same {
            memory.closed_for = if before.fence.is_none() && memory.closed_for.is_some() {
                memory.closed_for.filter(|it| Some(*it) == quota)
            } else {
                // A full disk keeps the record of the roll-out that an erased fence was for.
                quota.filter(|&quota| before.fence.is_none() && (quota == Quota::Brake || !self.is_disk_full))
            };
        }
    }

    /// P2 and P5: `plan` is from the reading that the order was decided on.
    pub fn check_write_order(&mut self, node: usize, plan: &NodePlan, changes: &[Change]) {
        if plan.needs_idle && (plan.busy.is_some() || !plan.closed) {
            self.breaks("P2", node, "is to be written, although it was not seen closed and idle");
        } else if plan.changes != changes {
            self.breaks("P5", node, "is to be written with other changes than were planned");
        }
    }

    /// P2, P5 and P7.
    pub fn check_write_effect(&mut self, node: usize, before: &Host) {
        let (host, memory) = (&self.hosts[node], &mut self.oracle.nodes[node]);
        let (old, new) = (before.written.as_ref(), host.written.as_ref());
        let Some(first) = model::differences(old, new).first().map(ToString::to_string) else { return };
        memory.unlogged.push(first.clone());
        memory.written.push(first);
        let is_approved = |key: &str, new: &String| memory.approved.iter().any(|it| it[key] == *new);
        let unapproved = old.zip(new).is_some_and(|(old, new)| {
            ["reserved", "rack"].into_iter().any(|key| old[key] != new[key] && !is_approved(key, &new[key]))
        });
        if self.kind != Kind::Slurm && host.is_busy() && model::is_deep(old, new) {
            self.breaks("P2", node, "is rewritten under a job");
        } else if unapproved {
            self.breaks("P5", node, "is given a policy that nobody has applied");
        } else if old.is_none() && memory.retired {
            self.breaks("P7", node, "is defined although it is retired");
        }
    }

    /// P5, and that the brake holds only where we have closed enough.
    pub fn check_entry(&mut self, entry: &Entry, store: &Store) {
        self.note(|| format!("log: {entry}"));
        if entry.node.is_none() && entry.event.kind == EventKind::Written {
            self.cables.note_logged(&entry.event.text);
        }
        let (Some(node), text) = (entry.node.as_ref().map(index), &entry.event.text) else { return };
        let memory = &mut self.oracle.nodes[node];
        match entry.event.kind {
            EventKind::Written => {
                memory.unlogged.retain(|change| !text.contains(change));
                if text.starts_with("written")
                    && !memory.past_is_lost
                    && !memory.written.iter().any(|it| text.contains(it))
                {
                    self.breaks("P5", node, "has a line for a write that was never made");
                }
            }
            EventKind::Braked => {
                let others = (0..NODES).filter(|&other| other != node).filter_map(|other| {
                    let (status, in_trouble) = status(store, other, self)?;
                    let memory = &self.oracle.nodes[other];
                    let fills = (in_trouble || self.is_recent(memory.last_fenced[0]))
                        && self.is_recent(Some(memory.last_not_theirs));
                    Some((fills, matches!(status.standing, Standing::Braked | Standing::Held) || memory.past_is_lost))
                });
                let (filled, braked) =
                    others.fold((0, false), |(sum, any), (fills, is)| (sum + usize::from(fills), any || is));
                let group = |node| {
                    stored(store, node).filter(|it| !it.watch.is_retired()).map(|it| siblings::group(&it.accepted))
                };
                let size = (0..NODES).filter_map(group).filter(|other| group(node).as_ref() == Some(other)).count();
                let memory = &self.oracle.nodes[node];
                if filled < self.brake_limit(size)
                    && !braked
                    && !memory.past_is_lost
                    && !self.oracle.was_braked.contains(&node)
                {
                    self.breaks(
                        "P1",
                        node,
                        format!("is left open for the brake, although we have closed only {filled}"),
                    );
                }
                self.oracle.was_braked.push(node);
            }
            _ => {}
        }
    }

    /// P8, after each of the collector's passes.
    pub fn check_summary(&mut self, summary: &Summary, began: u64) {
        for (name, _) in summary.statuses.iter().filter(|(_, status)| status.standing == Standing::InSync) {
            let node = index(name);
            let is_unfit = self.oracle.nodes[node].unfit_since.is_some_and(|since| since < began);
            let is_moving = self.in_flight.iter().any(|(_, other, _)| *other == node)
                || self.now < self.oracle.excused_until + RECENT;
            if is_unfit && !is_moving && self.oracle.last_audit < Some(began) {
                self.breaks("P8", node, "is called in sync, and we keep jobs off it");
            }
        }
    }

    /// Whether the scheduler gives jobs exactly what the machine has.
    pub fn fits(&self, node: usize) -> bool {
        let Some((said, _)) = &self.oracle.nodes[node].said else { return false };
        let host = &self.hosts[node];
        let works = |slot: usize| said.gpus[slot].state == CardState::Works && said.driver == Driver::Works;
        host.stage.is_none()
            && (0..GPUS).all(|slot| works(slot) && host.offers(slot).is_some() && self.falsehood(node, slot).is_none())
    }
}
