//! Checks an installation, and says how to mend each problem.

mod collector;
mod node;
mod scheduler;

use std::{fmt, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;

use crate::{
    collector::{expiry::Validity, now},
    hardware::Text,
};
pub use collector::collector;
pub use node::node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fine,
    /// Worth knowing, but nothing is broken.
    Note,
    Problem,
}

#[derive(Debug)]
pub struct Check {
    pub topic: &'static str,
    pub verdict: Verdict,
    pub text: Text,
    /// Missing where the text names the next step itself.
    pub remedy: Option<String>,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn say(&mut self, verdict: Verdict, topic: &'static str, text: impl Into<Text>) {
        self.0.push(Check { topic, verdict, text: text.into(), remedy: None });
    }

    fn fine(&mut self, topic: &'static str, text: impl Into<Text>) {
        self.say(Verdict::Fine, topic, text);
    }

    fn problem(&mut self, topic: &'static str, text: impl Into<Text>, remedy: &str) {
        self.0.push(Check { topic, verdict: Verdict::Problem, text: text.into(), remedy: Some(remedy.to_owned()) });
    }

    /// Gives the value, or records why there is none.
    fn need<T>(&mut self, topic: &'static str, result: Result<T>, remedy: &str) -> Option<T> {
        result.map_err(|error| self.problem(topic, format!("{error:#}"), remedy)).ok()
    }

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

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fine => "ok",
            Self::Note => "note",
            Self::Problem => "PROBLEM",
        })
    }
}
