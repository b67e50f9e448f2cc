//! Runs the fence lane: at once after a report that may call for a fence, and otherwise about once a second.

use std::{
    sync::mpsc::{Receiver, RecvTimeoutError, SyncSender},
    time::{Duration, Instant},
};

use super::{
    environment::{ALLOWANCE, Worker},
    reconciler::Signal,
    trouble::Trouble,
};
use crate::collector::lanes::PATIENCE;

const REST: Duration = Duration::from_secs(1);
/// Rounds that nothing asked for take this part of the time at most, unless that means a longer rest than below.
const DUTY: u32 = 5;
const LONGEST_REST: Duration = Duration::from_secs(5);

pub fn run(worker: &Worker, signals: &Receiver<Signal>, reconciler: &SyncSender<Signal>) {
    let (mut trouble, mut last_took) = (Trouble::default(), Duration::ZERO);
    loop {
        worker.pulse.begin("a round over the fences", ALLOWANCE);
        let start = Instant::now();
        let round = worker.lanes().fence_round(PATIENCE);
        let round = trouble.note(round, "Fences will be tried again each second", "fences are being kept again");
        if round.as_ref().is_some_and(|round| round.moved) {
            reconciler.try_send(Signal::Changed).ok();
        }
        // One long round was an order or a wait. Two in a row mean that reading is slow.
        let cost = start.elapsed().min(std::mem::replace(&mut last_took, start.elapsed()));
        let rest = match round {
            None => REST,
            Some(round) if round.hurry => REST / 10,
            Some(_) => (cost * DUTY).clamp(REST, LONGEST_REST),
        };
        worker.pulse.rest();
        if let Ok(Signal::Stop) | Err(RecvTimeoutError::Disconnected) = signals.recv_timeout(rest) {
            return;
        }
    }
}
