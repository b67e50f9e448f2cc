//! A report for a person: a tree of sockets, GPUs and their cores, then the findings.

use crate::hardware::Report;

pub fn render(report: &Report) -> String {
    format!("{}: {}\n", report.node, report.hardware.summary())
}
