//! Reads the kernel's log, or a pipe or a file in its format, without ever blocking.

use std::{
    fs::File,
    io::{self, ErrorKind, IsTerminal, Read},
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    time::{Duration, Instant},
};

use rustix::fs::{Mode, OFlags, fcntl_setfl, open};

use super::record::{Record, Splitter};

pub const KERNEL_LOG: &str = "/dev/kmsg";
/// The kernel refuses a read that has no room for its longest record.
const BUFFER: usize = 8192;
/// A log that never ends must not hold up a report.
const TURN: Duration = Duration::from_millis(500);

pub struct Log<R = File> {
    source: R,
    splitter: Splitter,
}

/// How a turn of reading went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// The kernel overwrote records before they were read.
    pub lost_records: bool,
    pub is_unfinished: bool,
}

impl Log {
    /// `-` is standard input, which systemd can open with a right that the agent lacks.
    pub fn open(path: &Path) -> io::Result<Self> {
        let source = File::from(match path.to_str() {
            Some("-") => io::stdin().as_fd().try_clone_to_owned()?,
            _ => open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?,
        });
        // Some containers link /dev/kmsg to their console.
        if source.is_terminal() || source.metadata()?.is_dir() {
            return Err(io::Error::other("it is a terminal or a folder"));
        }
        fcntl_setfl(&source, OFlags::NONBLOCK)?;
        Ok(Self { source, splitter: Splitter::default() })
    }
}

impl AsFd for Log {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.source.as_fd()
    }
}

impl<R: Read> Log<R> {
    /// Reads what has come since the last call.
    pub fn read(&mut self, mut found: impl FnMut(Record)) -> io::Result<Turn> {
        let (mut buffer, mut turn, start) = ([0; BUFFER], Turn::default(), Instant::now());
        while start.elapsed() < TURN {
            match self.source.read(&mut buffer) {
                Ok(0) => return Ok(turn),
                Ok(length) => self.splitter.feed(&buffer[..length], &mut found),
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock => return Ok(turn),
                    // The next read gives the oldest record that is left.
                    ErrorKind::BrokenPipe => turn.lost_records = true,
                    ErrorKind::Interrupted => {}
                    _ => return Err(error),
                },
            }
        }
        Ok(Turn { is_unfinished: true, ..turn })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Kernel(std::vec::IntoIter<Result<&'static str, ErrorKind>>);

    impl Read for Kernel {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.next().unwrap_or(Err(ErrorKind::WouldBlock))?.as_bytes().read(buffer)
        }
    }

    #[test]
    fn reading_goes_on_after_an_overrun() {
        let reads = vec![Err(ErrorKind::BrokenPipe), Ok("4,900,1,-;NVRM: Xid (PCI:0000:3b:00): 79, gone\n")];
        let mut log = Log { source: Kernel(reads.into_iter()), splitter: Splitter::default() };
        let mut found = Vec::new();
        assert!(log.read(|record| found.push(record.sequence)).unwrap().lost_records);
        assert_eq!(found, [900]);
    }

    #[test]
    fn a_log_without_an_end_is_read_in_turns() {
        let mut log = Log { source: io::repeat(b'x'), splitter: Splitter::default() };
        assert!(log.read(drop).unwrap().is_unfinished);
    }
}
