//! Logs a failure once for as long as it stays the same, and its end.

use anyhow::Result;
use tracing::{error, info};

#[derive(Default)]
pub struct Trouble(pub Option<String>);

impl Trouble {
    pub fn note<T>(&mut self, result: Result<T>, consequence: &str, recovery: &str) -> Option<T> {
        let cause = result.as_ref().err().map(|error| crate::hardware::Text::from(format!("{error:#}")).to_string());
        match &cause {
            _ if cause == self.0 => {}
            Some(cause) => error!("{}. {consequence}", cause.trim_end_matches('.')),
            None => info!("{recovery}"),
        }
        self.0 = cause;
        result.ok()
    }
}
