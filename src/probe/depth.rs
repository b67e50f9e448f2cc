//! Which of the costly readings a probe takes.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::driver::{Answer, Failure};
use crate::hardware::{PciAddress, Text};

/// Validating an InfoROM reads the GPU's flash.
const INFOROM_INTERVAL: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It may run for each job.
    Description,
    /// A person looks at the node once.
    Inspection,
    /// The agent's probes, one after another.
    Monitoring,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Depth {
    pub counters: bool,
    pub inforom: bool,
}

/// Remembers the last validation of the InfoROMs.
pub struct Routine {
    purpose: Purpose,
    validated: Option<Instant>,
    /// With its UUID, since the card may be replaced.
    corrupt: Vec<(PciAddress, Option<Text>)>,
}

impl Routine {
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, validated: None, corrupt: Vec::new() }
    }

    pub fn depth(&self) -> Depth {
        let is_due = self.validated.is_none_or(|time| time.elapsed() > INFOROM_INTERVAL);
        Depth { counters: self.purpose == Purpose::Monitoring, inforom: self.purpose != Purpose::Description && is_due }
    }

    /// Notes what a validation has found, or adds that to an answer without one.
    pub fn complete(&mut self, mut answer: Answer, depth: Depth) -> Answer {
        // A validation that has hung or crashed NVML must not do so at each probe.
        if depth.inforom && matches!(answer, Ok(_) | Err(Failure::Late(_) | Failure::Crashed(_))) {
            (self.validated, self.corrupt) = (Some(Instant::now()), Vec::new());
        }
        for listed in answer.iter_mut().flat_map(|listing| &mut listing.gpus) {
            let Ok(details) = &mut listed.details else { continue };
            let card = (listed.pci, details.uuid.clone());
            details.vitals.is_inforom_corrupt |= self.corrupt.contains(&card);
            self.corrupt.extend((depth.inforom && details.vitals.is_inforom_corrupt).then_some(card));
        }
        answer
    }
}
