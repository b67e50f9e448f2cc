//! `scan`, `import` and `oar-resources-add`, where no scheduler is needed.

#[path = "../common/mod.rs"]
mod common;
mod generator;
mod import;
mod old_files;
mod scan;

use common::{data, host::Host};

/// A scratch folder with three machines in it.
fn host() -> Host {
    let host = Host::local();
    for (name, file) in [("eight", "24-cores-8-gpus"), ("four", "32-threads-4-gpus"), ("one", "64-cores-1-gpu")] {
        std::fs::copy(data(&format!("{file}.xml")), host.file(&format!("{name}.xml"))).unwrap();
    }
    host
}

/// The values of one key in a YAML list.
fn column<'a>(yaml: &'a str, key: &str) -> Vec<&'a str> {
    let values = yaml.lines().filter_map(|line| line.get(2..)?.strip_prefix(key)?.strip_prefix(": "));
    values.map(|value| value.trim_matches('\'')).collect()
}
