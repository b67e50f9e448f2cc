//! The site's own command lines. They get a node's text only as input or in variables, never in the line.

use std::{process::Command, time::Duration};

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{config::Config, notify::without_addresses};
use crate::{
    hardware::Text,
    scheduler::command::{self, Finished},
};

/// Of the end of a failed command's output.
const QUOTED_CHARACTERS: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct CommandLine(pub String);

impl TryFrom<String> for CommandLine {
    type Error = &'static str;

    fn try_from(line: String) -> Result<Self, Self::Error> {
        if line.trim().is_empty() {
            Err("the command is empty; remove the key if you want none")
        } else {
            Ok(Self(line))
        }
    }
}

/// It runs in the configuration's folder.
pub fn command(line: &str, config: &Config) -> Command {
    shell(&["-c", line], config)
}

fn shell(arguments: &[&str], config: &Config) -> Command {
    let mut command = Command::new("sh");
    command.args(arguments).current_dir(config.path.with_file_name(""));
    command
}

/// How it has failed, with its last words. The line itself may hold a secret.
pub fn failure(Finished { status, stdout, stderr, .. }: &Finished) -> Option<String> {
    let said = without_addresses(&format!("{stdout} {stderr}"));
    let start = said.char_indices().rev().nth(QUOTED_CHARACTERS).map_or(0, |(start, _)| start);
    let said = Text::from(&said[start..]);
    let quote = if said.as_str().is_empty() { String::new() } else { format!(", after the words \"{said}\"") };
    (!status.success()).then(|| format!("it ended with {}{quote}", status.to_string().replace(':', "")))
}

/// Finds what is sure to make the line fail, without running it.
pub fn check(line: &str, config: &Config) -> Result<()> {
    let ask = |arguments: &[&str]| command::run(&mut shell(arguments, config), Duration::from_secs(30));
    let syntax = ask(&["-n", "-c", line])?;
    if !syntax.status.success() {
        bail!("the shell cannot read it: {}", Text::from(without_addresses(&syntax.stderr)));
    }
    let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "_./:-".contains(c));
    let Some(program) = line.split_whitespace().next().filter(is_plain) else { return Ok(()) };
    let is_runnable = r#"case $0 in */*) test -f "$0" -a -x "$0" ;; *) command -v "$0" ;; esac"#;
    let is_found = ask(&["-c", is_runnable, program])?.status.success();
    ensure!(is_found, "{} is missing, or cannot be run", without_addresses(program));
    Ok(())
}

/// Each line of the configuration, with its key.
pub fn lines(config: &Config) -> impl Iterator<Item = (&'static str, &str)> {
    let notify = config.notify.command.iter().map(|line| ("the command of [notify]", line.0.as_str()));
    let fabric = config.fabric.command.iter().map(|line| ("the command of [fabric]", line.0.as_str()));
    notify.chain(fabric).chain(config.repair_checks().map(|line| ("a repair_check", line)))
}
