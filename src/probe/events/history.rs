//! The Xids of one boot that `release` has not ended. No I/O.

use serde::{Deserialize, Serialize};

use crate::{
    hardware::{CpuSet, Finding, Gpu, PciAddress, Severity, Vendor},
    health::xid::Xid,
};

/// For faults, and as many for warnings. A report with too many findings would be refused.
const LIMIT: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Sorted, with one entry for each GPU and Xid.
    latest: Vec<Entry>,
    /// The sequence number up to which events have ended.
    released: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub slot: PciAddress,
    pub xid: Xid,
    pub sequence: u64,
}

impl Entry {
    fn severity(&self) -> Option<Severity> {
        self.xid.check().map(|check| check.severity)
    }
}

impl History {
    pub fn add(&mut self, entry: Entry) {
        if entry.severity().is_none() || Some(entry.sequence) <= self.released {
            return;
        }
        match self.latest.binary_search_by_key(&(entry.slot, entry.xid), |known| (known.slot, known.xid)) {
            Ok(at) => self.latest[at].sequence = entry.sequence.max(self.latest[at].sequence),
            Err(at) if self.with(entry.severity()).count() < LIMIT => self.latest.insert(at, entry),
            Err(_) => {}
        }
    }

    pub fn release(&mut self, up_to: Option<u64>) {
        self.released = self.released.max(up_to);
        self.latest.retain(|entry| Some(entry.sequence) > self.released);
    }

    /// Takes in what another process knows of the same boot.
    pub fn merge(&mut self, other: Self, is_ignored: impl Fn(PciAddress) -> bool) {
        self.release(other.released);
        other.latest.into_iter().filter(|entry| !is_ignored(entry.slot)).for_each(|entry| self.add(entry));
    }

    /// The sequence number of the latest Xid that is a fault by default.
    pub fn latest_fault(&self) -> Option<u64> {
        self.with(Some(Severity::Fault)).map(|entry| entry.sequence).max()
    }

    /// `gpus` only give the names: a GPU that has left the bus is not among them.
    pub fn findings(&self, gpus: &[Gpu]) -> Vec<Finding> {
        let finding = |&Entry { slot, xid, sequence }: &Entry| {
            let gone = Gpu::new(slot, Vendor::Nvidia, "NVIDIA".into(), CpuSet::default());
            xid.finding(gpus.iter().find(|gpu| gpu.pci.slot() == slot).unwrap_or(&gone), sequence)
        };
        self.latest.iter().filter_map(finding).collect()
    }

    fn with(&self, severity: Option<Severity>) -> impl Iterator<Item = &Entry> {
        self.latest.iter().filter(move |entry| entry.severity() == severity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sample;

    fn history(entries: impl IntoIterator<Item = (u32, u32, u64)>) -> History {
        let mut history = History::default();
        for (domain, xid, sequence) in entries {
            let slot = PciAddress { domain, bus: 0x10, device: 0, function: 0 };
            history.add(Entry { slot, xid: Xid(xid), sequence });
        }
        history
    }

    fn events(history: &History) -> Vec<u64> {
        history.findings(&[]).iter().filter_map(|finding| finding.event).collect()
    }

    #[test]
    fn each_gpu_and_xid_has_one_finding_with_its_latest_record() {
        let history = history([(0, 79, 5), (0, 79, 8), (0, 79, 6), (1, 79, 7), (0, 94, 9), (0, 45, 10)]);
        assert_eq!((events(&history), history.latest_fault()), (vec![8, 9, 7], Some(8)));
        let findings = history.findings(&sample::report("n1", 2, &[1]).hardware.gpus);
        assert!(findings[0].message.as_str().starts_with("GPU 0000:10:00.0 (NVIDIA A100) has had Xid 79"));
        assert!(findings[2].message.as_str().starts_with("GPU 0001:10:00.0 (NVIDIA) has had Xid 79"));
    }

    #[test]
    fn a_released_xid_comes_back_only_by_happening_again() {
        let log = history([(0, 48, 0), (0, 79, 5), (0, 119, 6)]);
        let mut agents = log.clone();
        [Some(5), None, Some(2)].into_iter().for_each(|mark| agents.release(mark));
        let mut reread = log.clone();
        reread.merge(agents.clone(), |_| false);
        agents.merge(log, |_| false);
        assert_eq!([events(&agents), events(&reread)], [[6], [6]]);
        agents.merge(history([(0, 79, 7), (1, 79, 8)]), |slot| slot.domain == 1);
        assert_eq!(events(&agents), [7, 6]);
    }

    #[test]
    fn warnings_beyond_the_limit_leave_room_for_a_fault() {
        let history = history((0..2000).map(|gpu| (gpu, 94, 1)).chain([(0, 79, 2)]));
        assert_eq!((events(&history).len(), history.latest_fault()), (LIMIT + 1, Some(2)));
    }
}
