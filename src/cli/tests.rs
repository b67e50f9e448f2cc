//! Checks the commands that the source's messages advise against the parser.

use std::{fs, path::Path};

use clap::Parser;
use itertools::Itertools;

use super::Cli;
use crate::advice;

/// Each file's code without comments and tests, with continued strings joined.
fn sources(dir: &Path, found: &mut Vec<(String, String)>) {
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if ["tests", "simulation"].contains(&path.file_stem().unwrap().to_str().unwrap()) {
            continue;
        } else if path.is_dir() {
            sources(&path, found);
        } else if path.extension().is_some_and(|it| it == "rs") && !path.ends_with("advice.rs") {
            let text = fs::read_to_string(&path).unwrap();
            // What follows a `#` is a comment in a file that we write.
            let mut lines =
                text.lines().map(str::trim_start).filter(|line| !line.starts_with("//") && !line.contains("# "));
            found.push((path.display().to_string(), lines.join("\n").replace("\\\n", "")));
        }
    }
}

#[test]
fn every_advised_command_parses() {
    let mut files = Vec::new();
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut files);
    let (mut count, mut wrong) = (0, Vec::new());
    for (file, code) in files {
        let code = advice::add_config(&code, "site.toml");
        for command in code.split("`hwmuster ").skip(1).map(|rest| rest.split('`').next().unwrap()) {
            let words = command.split(' ').map(|word| if word.starts_with('{') { "n1" } else { word });
            count += 1;
            if Cli::try_parse_from(["hwmuster"].into_iter().chain(words)).is_err() {
                wrong.push(format!("{file}: {command}"));
            }
        }
    }
    assert!(count > 50 && wrong.is_empty(), "of {count} commands, these do not parse:\n{}", wrong.join("\n"));
}
