//! A stand-in for the kernel's log: a growing file or a pipe, for `--kernel-log`.

use std::{cell::Cell, fs::File, io::Write};

use super::host::Host;

pub struct KernelLog {
    file: File,
    sequence: Cell<u64>,
}

impl KernelLog {
    pub fn file(host: &Host, path: &str) -> Self {
        Self {
            file: File::options().append(true).create_new(true).open(host.file(path)).unwrap(),
            sequence: Cell::default(),
        }
    }

    /// Like the kernel's log, it wakes its reader. Unlike that, it gives each record once.
    pub fn pipe(host: &Host, path: &str) -> Self {
        host.ok(&format!("mkfifo {path}"));
        Self { file: File::options().read(true).write(true).open(host.file(path)).unwrap(), sequence: Cell::default() }
    }

    pub fn say(&self, text: &str) {
        self.sequence.set(self.sequence.get() + 1);
        (&self.file).write_all(format!("4,{},1,-;{text}\n", self.sequence.get()).as_bytes()).unwrap();
    }

    /// `gpu` is a PCI address.
    pub fn xid(&self, gpu: &str, number: u32) {
        self.say(&format!("NVRM: Xid (PCI:{}): {number}, pid=7, name=app, made up", gpu.trim_end_matches(".0")));
    }

    /// As if newer records had pushed out all so far. A reader that is running does not follow.
    pub fn wrap(&self) {
        self.file.set_len(0).unwrap();
    }
}
