//! Answers a scheduler's commands from a transcript, so that a fuzz target reads a whole cluster and starts no process.

use std::{
    cell::RefCell,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus},
};

use itertools::Itertools;

use crate::scheduler::command::Finished;

thread_local! {
    static TRANSCRIPT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// For the rest of this thread. A line `$ WORD` starts the output of the commands that have this argument, and a line
/// `!` in that starts the complaint of a failure. A command that is not in the transcript fails.
pub fn play(transcript: &str) {
    TRANSCRIPT.set(Some(transcript.into()));
}

pub fn are_played() -> bool {
    TRANSCRIPT.with_borrow(Option::is_some)
}

pub fn answer(command: &Command) -> Option<Finished> {
    TRANSCRIPT.with_borrow(|transcript| {
        let mut answers = transcript.as_ref()?.trim_start_matches("$ ").split("\n$ ");
        let arguments = command.get_args().filter_map(|argument| argument.to_str()).collect_vec();
        let output = answers.find_map(|it| it.split_once('\n').filter(|(word, _)| arguments.contains(word)));
        let output = output.map_or("\n!\nno answer", |(_, output)| output);
        let (stdout, stderr) = output.split_once("\n!\n").unwrap_or((output, ""));
        Some(Finished {
            program: command.get_program().display().to_string(),
            status: ExitStatus::from_raw(i32::from(!stderr.is_empty()) << 8),
            stdout: format!("{stdout}\n"),
            stderr: stderr.into(),
        })
    })
}
