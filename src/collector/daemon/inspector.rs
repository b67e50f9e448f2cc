//! Runs the site's checks of repaired nodes, side by side.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError, SyncSender},
    time::{Duration, Instant},
};

use anyhow::Result;
use itertools::Itertools;

use super::{environment::Worker, reconciler::Signal, trouble::Trouble};
use crate::{
    collector::{config::Config, lanes::RepairCheck, shell},
    drift::EventKind,
    scheduler::command::{self, Running},
};

const TICK: Duration = Duration::from_millis(500);
/// Between looks for a node that has become idle, or ten times as long as the last took.
const REST: Duration = Duration::from_secs(2);

struct Inspection {
    check: RepairCheck,
    stage: Stage,
}

enum Stage {
    Running(Running, Instant),
    /// With the cause of a failure, until the store has taken it.
    Ended(Option<String>),
}

/// Checks that are still running end with this, and begin anew after the next start.
pub fn run(worker: &Worker, dismissed: &Receiver<()>, fencer: &SyncSender<Signal>) {
    let (mut inspections, mut due) = (Vec::new(), Instant::now());
    let (mut starting, mut ending) = (Trouble::default(), Trouble::default());
    while dismissed.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        let (config, count) = (worker.last_config(), inspections.len());
        let consequence = "Repaired nodes stay fenced meanwhile";
        ending.note(follow(worker, &mut inspections, &config), consequence, "repair checks are recorded again");
        if inspections.len() < count {
            fencer.try_send(Signal::Changed).ok();
        }
        let start = Instant::now();
        if start >= due && config.repair_checks().next().is_some() {
            starting.note(begin(worker, &mut inspections, &config), consequence, "repair checks can begin again");
            due = Instant::now() + REST.max((start.elapsed() * 10).min(REST * 15));
        }
    }
}

fn begin(worker: &Worker, inspections: &mut Vec<Inspection>, config: &Config) -> Result<()> {
    let running = inspections.iter().map(|inspection| &inspection.check.node).collect_vec();
    let room = config.safety.rolling_nodes.get().saturating_sub(running.len());
    for check in worker.lanes().due_repair_checks(&running, room)? {
        let mut line = shell::command(&check.command, config);
        line.env("HWMUSTER_NODE", check.node.as_str()).env("HWMUSTER_GPUS", check.gpus.iter().join(" "));
        let stage = Stage::Running(command::start(&mut line, "")?, Instant::now());
        worker.lanes().note_about(Some(&check.node), EventKind::Waits.with("is idle, so its repair check begins"));
        inspections.push(Inspection { check, stage });
    }
    Ok(())
}

fn follow(worker: &Worker, inspections: &mut Vec<Inspection>, config: &Config) -> Result<()> {
    let (lanes, limit) = (worker.lanes(), config.safety.repair_check_timeout);
    for place in (0..inspections.len()).rev() {
        let Inspection { check, stage } = &mut inspections[place];
        if let Stage::Running(process, start) = stage {
            if let Some(finished) = process.wait(Duration::ZERO)? {
                *stage = Stage::Ended(shell::failure(&finished));
            } else if start.elapsed() >= limit {
                *stage = Stage::Ended(Some(format!("it took longer than {}", humantime::format_duration(limit))));
            }
        }
        match stage {
            Stage::Running(..) if lanes.is_wanted(check)? => continue,
            Stage::Running(..) => {}
            Stage::Ended(failure) => lanes.conclude(check, failure.as_deref())?,
        }
        inspections.remove(place);
    }
    Ok(())
}
