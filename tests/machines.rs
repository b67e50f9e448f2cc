//! Real machines' topologies, from the folder in `HWMUSTER_MACHINES`, against its `expected.json`.

mod common;

use std::{collections::BTreeSet, env, fs, path::Path};

use common::{cpus, host::Host};
use libtest_mimic::{Arguments, Trial};
use serde_json::Value;

type Cpus = BTreeSet<u32>;

fn main() {
    let trials = match env::var_os("HWMUSTER_MACHINES").filter(|folder| !folder.is_empty()) {
        Some(folder) => trials(&fs::canonicalize(folder).expect("HWMUSTER_MACHINES names no folder")),
        None => vec![
            Trial::test("machines (HWMUSTER_MACHINES is not set)", || Err("not set".into())).with_ignored_flag(true),
        ],
    };
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn trials(folder: &Path) -> Vec<Trial> {
    let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files: BTreeSet<_> = files.filter(|path| path.extension().is_some_and(|it| it == "xml")).collect();
    assert_eq!(files.len(), expected.as_object().unwrap().len(), "expected.json does not list each file");
    let trial = |path: std::path::PathBuf| {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let expected = expected[&name].clone();
        Trial::test(name, move || {
            check(&path, &expected);
            Ok(())
        })
    };
    files.into_iter().map(trial).collect()
}

fn set(list: &Value) -> Cpus {
    cpus(list.as_str().unwrap())
}

fn check(path: &Path, expected: &Value) {
    let command = format!("hwmuster --probe --topology {}", shlex::try_quote(path.to_str().unwrap()).unwrap());
    let run = Host::local().run(&format!("{command} --format json"));
    if expected["needs_newer_hwloc"] == true && run.code == Some(1) {
        run.says("XML format 3");
        return;
    }
    let report = run.exits(0).json();
    let [cores, gpus] = ["cores", "gpus"].map(|key| report[key].as_array().unwrap());
    let threads: Vec<_> = cores.iter().map(|core| set(&core["cpus"])).collect();
    assert_eq!(cores.len(), expected["cores"]);
    assert_eq!(cores.last().unwrap()["package"].as_u64().unwrap() + 1, expected["packages"]);
    assert_eq!(threads.iter().flatten().copied().collect::<Cpus>(), set(&expected["cpus"]));
    let localities: Value = gpus.iter().map(|gpu| (gpu["pci"].as_str().unwrap(), gpu["local_cpus"].clone())).collect();
    assert_eq!(localities, expected["gpus"]);
    check_shares(&threads, gpus);

    let tree = Host::local().ok(&command);
    for gpu in gpus {
        assert_eq!(tree.matches(&format!("─ GPU {}:", gpu["pci"].as_str().unwrap())).count(), 1, "{tree}");
    }
}

fn check_shares(cores: &[Cpus], gpus: &[Value]) {
    let count = |cpus: &Cpus| cores.iter().filter(|core| core.is_subset(cpus)).count();
    let shares: Vec<_> = gpus.iter().map(|gpu| (set(&gpu["local_cpus"]), set(&gpu["assigned_cpus"]))).collect();
    for (local, share) in &shares {
        assert!(cores.iter().all(|core| core.is_subset(share) || core.is_disjoint(share)), "a share splits a core");
        let rivals: Vec<_> = shares.iter().filter(|(other, _)| other == local).collect();
        assert!(rivals.iter().all(|(_, other)| count(other).abs_diff(count(share)) <= 1), "the shares are uneven");
        if count(local) >= rivals.len() {
            assert!(!share.is_empty() && share.is_subset(local), "a share is not local");
        }
    }
    let dealt: Cpus = shares.iter().flat_map(|(_, share)| share).copied().collect();
    assert_eq!(dealt.len(), shares.iter().map(|(_, share)| share.len()).sum::<usize>(), "shares overlap");
    assert!(shares.iter().all(|(local, _)| local.is_subset(&dealt)), "a local core is not dealt out");
}
