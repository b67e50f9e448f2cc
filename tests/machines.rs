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
    let tioga = folder.join("tioga-8xmi250x-nps4.xml");
    let frontier = Trial::test("frontier_and_lumi_maps", move || {
        check_published_maps(&tioga);
        Ok(())
    });
    files.into_iter().map(trial).chain([frontier]).collect()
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
    check_ranks(path, threads.len(), gpus);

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

fn plan(path: &Path, options: &str) -> Vec<Value> {
    let path = shlex::try_quote(path.to_str().unwrap()).unwrap();
    let run = Host::local().run(&format!("hwmuster bind --plan --topology {path} --format json {options}"));
    run.json().as_array().unwrap().clone()
}

fn check_ranks(path: &Path, cores: usize, gpus: &[Value]) {
    if (1..=cores).contains(&gpus.len()) {
        for (rank, gpu) in plan(path, &format!("--ranks {}", gpus.len())).iter().zip(gpus) {
            let own = [&rank["gpus"][0], &rank["cpus"], &rank["nics"][0]];
            assert_eq!(own, [&gpu["pci"], &gpu["assigned_cpus"], &gpu["nearest_nic"]]);
        }
    }
    for count in [1, 3, cores].into_iter().filter(|&count| count <= cores) {
        let ranks: Vec<_> = plan(path, &format!("--ranks {count}")).iter().map(|rank| set(&rank["cpus"])).collect();
        let dealt: Cpus = ranks.iter().flatten().copied().collect();
        assert!(ranks.len() == count && ranks.iter().all(|cpus| !cpus.is_empty()), "a rank has no CPU");
        assert_eq!(dealt.len(), ranks.iter().map(Cpus::len).sum::<usize>(), "ranks overlap");
    }
}

/// Frontier and LUMI-G have Tioga's shape, and their users' guides give these.
fn check_published_maps(tioga: &Path) {
    let starts = [48, 56, 16, 24, 0, 8, 32, 40];
    let cores = |first: u32, count: u32| (first..first + count).flat_map(|cpu| [cpu, cpu + 64]).collect::<Cpus>();
    let map = |options: &str| plan(tioga, options).iter().map(|rank| set(&rank["cpus"])).collect::<Vec<_>>();
    assert_eq!(map("--ranks 8"), starts.map(|first| cores(first, 8)));
    assert_eq!(map("--ranks 16"), starts.map(|first| [cores(first, 4), cores(first + 4, 4)]).concat());
    for (rank, number) in plan(tioga, "--ranks 8").iter().zip(0..) {
        assert_eq!(rank["nics"], serde_json::json!([format!("hsi{}", number / 2)]));
    }
    let unreserved = starts.map(|first| format!("{}-{}", first + 1, first + 7)).join(",");
    let firsts: Vec<_> =
        map(&format!("--ranks 8 --cpus {unreserved}")).iter().map(|cpus| cpus.first().copied()).collect();
    assert_eq!(firsts, [49, 57, 17, 25, 1, 9, 33, 41].map(Some));
}
