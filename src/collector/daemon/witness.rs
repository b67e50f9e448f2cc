//! Records which jobs were on a node that has just failed.

use std::{thread::sleep, time::Duration};

use super::{environment::Worker, trouble::Trouble};

const TICK: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(10);

pub fn run(worker: &Worker) {
    let mut trouble = Trouble::default();
    loop {
        let consequence = "Alerts and tickets may not name the jobs that were on a faulty node";
        let noted = trouble.note(worker.lanes().note_jobs(), consequence, "no faulty node waits for its list of jobs");
        sleep(if noted.is_some() { TICK } else { RETRY });
    }
}
