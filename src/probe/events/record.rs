//! Picks what NVIDIA's driver says about a GPU from the records of `/dev/kmsg`. No I/O.

use crate::{hardware::PciAddress, health::xid::Xid};

/// All that we look for is near the start of a record.
const KEPT: usize = 512;
/// A priority is eight times the facility plus the level. Only the kernel can write with facility 0.
const KERNEL_PRIORITIES: std::ops::Range<u32> = 0..8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub sequence: u64,
    /// With function 0, since an Xid names none.
    pub slot: PciAddress,
    /// `None` if the driver only says that the GPU has fallen off the bus.
    pub xid: Option<Xid>,
}

/// Cuts a stream into records. The kernel gives one at each read, but a pipe or a file may give any part of any number.
#[derive(Default)]
pub struct Splitter {
    line: Vec<u8>,
}

impl Splitter {
    pub fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(Record)) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(&part[..part.len().min(KEPT - self.line.len())]);
            if part.ends_with(b"\n") {
                Record::parse(&String::from_utf8_lossy(&self.line)).map(&mut found);
                self.line.clear();
            }
        }
    }
}

impl Record {
    /// From `PRIORITY,SEQUENCE,TIME,FLAGS;TEXT`. A continuation line starts with a space, and so has no priority.
    fn parse(line: &str) -> Option<Self> {
        let (header, text) = line.split_once(';')?;
        // Further on, a line can hold what a user has named a process.
        let text = text.strip_prefix("NVRM: ")?;
        let mut fields = header.split(',');
        fields.next()?.parse().ok().filter(|priority| KERNEL_PRIORITIES.contains(priority))?;
        let sequence = fields.next()?.parse().ok()?;
        let (slot, xid) = match text.strip_prefix("Xid (") {
            Some(rest) => xid(rest).map(|(slot, xid)| (slot, Some(xid)))?,
            None => (off_the_bus(text)?, None),
        };
        Some(Self { sequence, slot, xid })
    }
}

/// From `PCI:0000:3b:00 GPU-I:05): 79, pid=...`. Old drivers leave out `PCI:`.
fn xid(text: &str) -> Option<(PciAddress, Xid)> {
    let (place, rest) = text.split_once("): ")?;
    let address = place.trim_start_matches("PCI:").split(' ').next()?;
    Some((format!("{address}.0").parse().ok()?, Xid(rest.split_once(',')?.0.parse().ok()?)))
}

/// Drivers word this in several ways. One has line breaks, which the kernel gives as `\x0a`.
fn off_the_bus(text: &str) -> Option<PciAddress> {
    let (before, _) = text.split_once("fallen off the bus")?;
    before.split([' ', '\\']).find_map(|word| word.trim_end_matches(':').parse().ok()).map(PciAddress::slot)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FATAL: &str = "4,71,900,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=7, name=app, GPU has fallen off the bus.\n";

    fn records<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<Record> {
        let (mut splitter, mut records) = (Splitter::default(), Vec::new());
        for part in parts {
            splitter.feed(part, |record| records.push(record));
            assert!(splitter.line.len() <= KEPT);
        }
        records
    }

    crate::fuzz::target!(fuzz_kernel_log, FATAL, |text| {
        let whole = records([text.as_bytes()]);
        assert_eq!(whole, records(text.as_bytes().chunks(7)));
        !whole.is_empty()
    });

    #[test]
    fn each_wording_of_the_driver_is_read() {
        for (text, xid) in [
            ("Xid (PCI:0018:3b:00): 119, pid='<unknown>', name=<unknown>, Timeout", Some(119)),
            ("Xid (PCI:0018:3b:00): 48, An uncorrectable error", Some(48)),
            ("Xid (PCI:0018:3b:00 GPU-I:05 GPU-CI:00): 94, pid=7, Contained", Some(94)),
            ("Xid (0018:3B:00): 62, 0000", Some(62)),
            ("Xid (PCI:0018:3b:00): 13, pid=7, name=): 79, fallen off the bus", Some(13)),
            ("GPU 0018:3b:00.0: GPU has fallen off the bus.", None),
            ("GPU at 0018:3b:00.0 has fallen off the bus.", None),
            (r"The NVIDIA GPU 0018:3b:00.0\x0aNVRM: (PCI ID: 10de:20b0) has\x0aNVRM: fallen off the bus and", None),
        ] {
            let expected = Record { sequence: 9, slot: "0018:3b:00.0".parse().unwrap(), xid: xid.map(Xid) };
            assert_eq!(records([format!("3,9,1,-,caller=T1;NVRM: {text}\n").as_bytes()]), [expected], "{text}");
        }
    }

    #[test]
    fn only_the_start_of_a_record_of_the_kernels_counts() {
        let xid = "NVRM: Xid (PCI:0000:3b:00): 79, gone";
        for line in [
            format!("12,9,1,-;{xid}"),
            format!("6,9,1,-;audit: name={xid}"),
            format!("6,9,1,-;app;{xid}"),
            format!(r"6,9,1,-;app\x0a4,10,1,-;{xid}"),
            format!(" 4,9,1,-;{xid}"),
            format!("6,9,1,-;{}4,10,1,-;{xid}", "x".repeat(KEPT - 8)),
            "4,9,1,-;NVRM: GPU at PCI:0000:3b:00: GPU-1234".into(),
        ] {
            assert_eq!(records([line.as_bytes(), b"\n"]), [], "{line}");
        }
    }

    #[test]
    fn long_lines_and_other_encodings_lose_no_record() {
        let start = FATAL.trim_end().as_bytes();
        let parts: [&[u8]; 5] = [start, &[0xff; 100_000], b"\n DEVICE=+pci\n\xfe\n", start, b"\n"];
        assert_eq!(records(parts).iter().map(|record| record.xid).collect::<Vec<_>>(), [Some(Xid(79)); 2]);
    }
}
