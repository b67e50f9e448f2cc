//! Gives the record of a machine's new name all that is known of it under the old one.

use super::{Event, Node, Service, Terms, Time, Watch, boots::share_a_gpu};
use crate::hardware::{Hardware, Report};

impl Node {
    /// Whether no GPU shows that the two are different machines.
    pub fn may_succeed(&self, old: &Self) -> bool {
        share_a_gpu(&old.accepted, &self.latest.hardware) != Some(false)
    }

    /// `is_newer` says that this name has the later report. That is then judged against the old name's hardware, since
    /// a machine whose GPU has left the bus looks healthy to a record without a past.
    pub fn succeed(&mut self, old: &Self, is_newer: bool, now: Time, terms: &Terms) -> Vec<Event> {
        let mut events = Vec::new();
        if old.watch.admitted {
            self.adopt(Hardware::clone(&old.accepted));
        }
        if is_newer {
            (self.watch.onsets, self.watch.flapping) = (old.watch.onsets.clone(), old.watch.flapping);
            if old.watch.admitted {
                // A fault that the machine had before is no new onset.
                self.watch.faults.clone_from(&old.watch.faults);
                self.watch.links_accepted = old.watch.links_accepted;
                self.observe(now, terms, &mut events);
                self.watch.faults.retain(|fault| fault.absent_reports == 0);
            }
        } else {
            let Watch { name, full_name, first_seen, revision, hold, service, .. } = self.watch.clone();
            let admitted = self.watch.admitted;
            self.watch = Watch { name, full_name, first_seen, revision, admitted, hold, service, ..old.watch.clone() };
            self.latest = Report { node: self.latest.node.clone(), ..old.latest.clone() };
            self.sent.clone_from(&old.sent);
        }
        // A name that has not received the site's values yet has none to pass on.
        let source = old.watch.predecessor.as_ref().unwrap_or(&old.watch.name);
        self.watch.predecessor = (source.key() != self.watch.name.key()).then(|| source.clone());
        self.recall();
        events
    }

    pub fn recall(&mut self) {
        self.watch.successor = None;
        if self.watch.is_retired() {
            self.watch.service = Service::Recalled;
        }
    }
}
