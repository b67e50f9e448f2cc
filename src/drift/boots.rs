//! Tells a reboot from a report that comes late, and both from a second machine under the same name.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Event, EventKind, Safety, Time};
use crate::hardware::{Hardware, Text};

const BOOTS_KEPT: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boots {
    /// The present boot first.
    ids: Vec<Text>,
    /// When the boot before it last reported.
    previous_seen: Option<Time>,
    /// An earlier boot that has reported once since the present one began.
    pub(super) returned: Option<Text>,
    /// The boot id of a second machine that uses this name, and when it last tried.
    pub twin: Option<(Text, Time)>,
}

/// Whose a report is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Node,
    /// The node's, which takes its name back from a second machine.
    Reclaiming,
    /// An earlier boot's. It proves nothing good.
    EarlierBoot,
    /// The second machine's, which is refused.
    Twin,
}

/// Whether two reports have a GPU in common; `None` if one of them names no GPU.
pub fn share_a_gpu(a: &Hardware, b: &Hardware) -> Option<bool> {
    let [a, b] = [a, b].map(|it| it.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()).collect::<HashSet<_>>());
    (!a.is_empty() && !b.is_empty()).then(|| !a.is_disjoint(&b))
}

impl Boots {
    pub fn present(&self) -> Option<&Text> {
        self.ids.first()
    }

    /// Another machine reports under this name, or the boot before the present one may still be running on one.
    pub(super) fn may_have_rival(&self, now: Time, safety: &Safety) -> bool {
        self.twin.is_some() || self.previous_seen.is_some_and(|seen| now <= seen.after(safety.stale_after))
    }

    /// `same_gpus` is [`share_a_gpu`] of this report and the latest, which came at `last_seen`. A stranger has none
    /// of the accepted GPUs.
    pub(super) fn follow(
        &mut self,
        id: Option<Text>,
        (same_gpus, is_stranger): (Option<bool>, bool),
        (last_seen, now): (Time, Time),
        safety: &Safety,
        events: &mut Vec<Event>,
    ) -> Sender {
        if self.twin.take_if(|(_, tried)| now > tried.after(safety.stale_after)).is_some() {
            events.push(EventKind::Recovered.with("the second machine under this name has gone quiet"));
        }
        let Some(id) = id.filter(|id| self.present() != Some(id)) else { return Sender::Node };
        let Some(age) = self.ids.iter().position(|known| *known == id) else {
            (self.previous_seen, self.returned) = (self.present().map(|_| last_seen), None);
            self.ids.insert(0, id);
            self.ids.truncate(BOOTS_KEPT);
            return Sender::Node;
        };
        if now > last_seen.after(safety.stale_after) {
            *self = Self { ids: vec![id], ..Self::default() };
            return Sender::Node;
        }
        if let Some((_, tried)) = self.twin.as_mut().filter(|(twin, _)| *twin == id) {
            *tried = now;
            return Sender::Twin;
        }
        // A machine never returns to an earlier boot, but one report of it can be on its way for a while.
        if same_gpus != Some(false) && self.returned.replace(id.clone()).as_ref() != Some(&id) {
            return Sender::EarlierBoot;
        }
        // The node may have rebooted since its clone began.
        if !is_stranger {
            self.ids.swap(0, age);
        }
        (self.previous_seen, self.returned) = (None, None);
        if same_gpus != Some(true) {
            let (id, other) = (&self.ids[0], self.ids[age].clone());
            events.push(EventKind::Clash.with(format!(
                "two machines report under this name (boot ids {id} and {other}). The first keeps it and the second \
                 is refused; give that one its own name"
            )));
            self.twin = Some((other, now));
        }
        if is_stranger { Sender::Twin } else { Sender::Reclaiming }
    }
}
