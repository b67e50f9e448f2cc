//! `--capture` and `--replay`: a probe's reading, to a file and from one.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::saved;
use crate::{
    hardware::Report,
    probe::{self, Capture, Choices, Names, Prober, Purpose},
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Captures")]
pub struct CaptureOptions {
    /// Also save all that the probe has read, with the node's name, serials and UUIDs replaced, for a bug report
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Keep the name, serials and UUIDs in the capture
    #[arg(long, requires = "capture")]
    keep_names: bool,
    /// Make the report from a capture, and read nothing of this machine; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["topology", "sysfs_root", "nvml_library"])]
    replay: Option<PathBuf>,
}

impl CaptureOptions {
    /// The report, and the choices that hold for it: those that are `given`, and else a replayed capture's.
    pub fn report(&self, options: probe::Options, purpose: Purpose, given: Choices) -> Result<(Report, Choices)> {
        let (capture, failure) = match &self.replay {
            Some(path) => {
                let failure = format!("cannot replay {}", path.display());
                let saved = saved::text_of(path).and_then(|text| Capture::parse(&text)).context(failure.clone())?;
                (overridden(saved, options, given), failure)
            }
            None => {
                let failure = options.failure();
                (Capture::new(Prober::new(options).with_purpose(purpose).read()?, given), failure)
            }
        };
        // First, since a reading that makes no report is the one that a bug report needs.
        if let Some(path) = &self.capture {
            let json = capture.to_json(if self.keep_names { Names::Kept } else { Names::Replaced })?;
            fs::write(path, json).with_context(|| format!("cannot write the capture {}", path.display()))?;
        }
        Ok((capture.reading.report().context(failure)?, capture.choices))
    }
}

fn overridden(mut capture: Capture, options: probe::Options, given: Choices) -> Capture {
    let Capture { reading, choices, .. } = &mut capture;
    reading.node = options.node.unwrap_or(reading.node.clone());
    reading.ignore_gpus.extend(options.ignore_gpus);
    if given.cores_per_gpu.is_some() || given.spread_far_cores {
        (choices.cores_per_gpu, choices.spread_far_cores) = (given.cores_per_gpu, given.spread_far_cores);
    }
    if given.reserved_cores > 0 {
        choices.reserved_cores = given.reserved_cores;
    }
    choices.findings.extend(given.findings);
    capture
}
