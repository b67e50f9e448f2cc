//! Measures the CPU and GPU topology of cluster nodes and keeps the batch scheduler true to it.
//!
//! The interfaces that stay stable are the command line, the report and the HTTP API; see `docs/architecture.md`.

// libFuzzer brings its own `main`.
#![cfg_attr(fuzzing, no_main)]

mod advice;
mod affinity;
mod agent;
mod bind;
mod checks;
mod cli;
mod collector;
mod doctor;
mod drift;
mod fabric;
#[cfg(test)]
mod fuzz;
mod hardware;
mod health;
mod picture;
mod policy;
mod probe;
mod protocol;
mod scheduler;
mod service;

pub use cli::main;
