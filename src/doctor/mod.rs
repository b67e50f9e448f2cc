//! Checks an installation, and says how to mend each problem.

mod collector;
mod node;
mod notify;
mod scheduler;

use std::{os::unix::fs::MetadataExt, path::Path};

pub use crate::checks::{Check, Verdict};
use crate::{
    checks::Checks,
    collector::{expiry::Validity, now},
};
pub use collector::collector;
pub use node::node;

impl Checks {
    fn secret(&mut self, topic: &'static str, path: &Path) {
        if path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o006 != 0) {
            let remedy =
                format!("Run `chmod o= {}`, and replace the secret if a user may have read it", path.display());
            self.problem(topic, format!("{} is open to every user", path.display()), &remedy);
        }
    }

    fn validities(&mut self, validities: &[Validity], remedy: &str) {
        for validity in validities {
            match validity.warning(now()) {
                Some(warning) => self.problem("certificate", warning, remedy),
                None => self.fine("certificate", format!("{} is valid until {}", validity.what, validity.end)),
            }
        }
    }
}
