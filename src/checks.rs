//! The findings of `hwmuster doctor`, to which each scheduler adds its own.

use std::fmt;

use anyhow::Result;

use crate::hardware::Text;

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
pub struct Checks(pub Vec<Check>);

impl Checks {
    pub fn say(&mut self, verdict: Verdict, topic: &'static str, text: impl Into<Text>) {
        self.0.push(Check { topic, verdict, text: text.into(), remedy: None });
    }

    pub fn fine(&mut self, topic: &'static str, text: impl Into<Text>) {
        self.say(Verdict::Fine, topic, text);
    }

    pub fn problem(&mut self, topic: &'static str, text: impl Into<Text>, remedy: &str) {
        self.0.push(Check { topic, verdict: Verdict::Problem, text: text.into(), remedy: Some(remedy.to_owned()) });
    }

    /// Gives the value, or records why there is none.
    pub fn need<T>(&mut self, topic: &'static str, result: Result<T>, remedy: &str) -> Option<T> {
        result.map_err(|error| self.problem(topic, format!("{error:#}"), remedy)).ok()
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
