//! Measures the CPU and GPU topology of cluster nodes and keeps the batch scheduler true to it.
//!
//! The interfaces that stay stable are the command line, the report and the HTTP API; see `docs/architecture.md`.

mod affinity;
mod cli;
mod hardware;
mod policy;
mod probe;
mod scheduler;

pub use cli::main;
