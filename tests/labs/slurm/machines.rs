//! The lines for real machines, judged by a slurmd that believes it runs on each.

use std::{collections::BTreeSet, env, fs, path::PathBuf};

use itertools::Itertools;
use serde_json::Value;

use super::rig::{CONF, SHRINK_MEMORY, Slurm, lab};
use crate::common::{cpus, wait_until};

pub fn every_real_machine(release: &str) {
    let folder = PathBuf::from(env::var_os("HWMUSTER_MACHINES").unwrap());
    let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let machines = expected.as_object().unwrap();
    let host = lab(release, &[("LAB_HOSTS", &machines.keys().join(" "))]);
    let slurm = Slurm::with_options(&host, "");
    let base = format!("{}GresTypes=gpu\n", host.read(CONF));

    // The second round is for the machines on which hwmuster advises the option.
    let mut names = machines.keys().cloned().collect_vec();
    for option in ["", "SlurmdParameters=numa_node_as_socket\n"] {
        let (mut conf, mut gres) = (format!("{base}{option}"), String::new());
        host.write(CONF, &conf);
        let (mut defined, mut advised) = (Vec::new(), Vec::new());
        for name in names {
            let topology = format!("/etc/slurm-lab/{name}.xml");
            fs::copy(folder.join(format!("{name}.xml")), host.file(&topology)).unwrap();
            host.ok(&format!("{SHRINK_MEMORY} {topology}"));
            let printed = host.run(&format!("hwmuster --probe --format slurm --node {name} --topology {topology}"));
            if printed.code == Some(1) {
                let unreadable = machines[&name]["needs_newer_hwloc"] == true;
                assert!(unreadable || printed.stderr.contains("Slurm cannot express"), "{printed:?}");
                println!("{}", printed.stderr.lines().last().unwrap());
                continue;
            }
            let (node_part, gres_part) =
                printed.stdout.split_once("# For gres.conf\n").unwrap_or((&printed.stdout, ""));
            conf += node_part;
            gres += gres_part;
            if printed.stdout.contains("numa_node_as_socket would bind jobs better") {
                advised.push(name.clone());
            }
            defined.push((slurm.site.report(&name, &topology), name));
        }
        host.write(CONF, conf);
        host.write("/etc/slurm/gres.conf", gres);
        let list = defined.iter().map(|(_, name)| name).join(" ");
        host.ok(&format!(
            "slurm-lab stop controller; rm -r /var/spool/slurm/state/*; slurm-lab start controller {list}"
        ));
        for (report, name) in &defined {
            wait_until(&format!("{name} has registered"), || !slurm.node(name, "State").starts_with("UNKNOWN"));
            assert_eq!(slurm.node(name, "State"), "IDLE", "{name}: {}", slurm.node(name, "Reason"));
            check_jobs(&slurm, name, report, &machines[name], !option.is_empty());
        }
        println!("Slurm took the lines of {} machines. {option}", defined.len());
        assert!(defined.len() > if option.is_empty() { machines.len() / 2 } else { 0 });
        host.ok(&format!("scancel -u jobuser; slurm-lab stop {list}"));
        names = advised;
    }
}

/// Runs a job on each GPU. Its core must be local to that GPU, or with `exact` false, on a socket that is.
fn check_jobs(slurm: &Slurm, name: &str, report: &Value, expected: &Value, exact: bool) {
    let (cores, gpus) = (report["cores"].as_array().unwrap(), expected["gpus"].as_object().unwrap());
    let threads: usize = slurm.node(name, "ThreadsPerCore").parse().unwrap();
    let options = format!("-w {name} --gres=gpu:1 --cpus-per-gpu=1 --gres-flags=enforce-binding");
    let jobs = (0..gpus.len().min(cores.len())).map(|_| slurm.submit(&options)).collect_vec();
    let mut seen = BTreeSet::new();
    for job in jobs {
        let given = slurm.given(job);
        let shown = slurm.host.ok(&format!("scontrol -d show job {job}"));
        let index: usize = shown.split_once("IDX:").unwrap().1.split(')').next().unwrap().parse().unwrap();
        let local = cpus(gpus.values().nth(index).unwrap().as_str().unwrap());
        let is_local = |core: &Value| cpus(core["cpus"].as_str().unwrap()).is_subset(&local);
        let core = &cores[*given.cpus.first().unwrap() as usize / threads];
        let domain = if exact { "numa" } else { "package" };
        assert!(
            cores.iter().any(|other| other[domain] == core[domain] && is_local(other)),
            "{name}: GPU {index} {given:?}"
        );
        assert!(seen.insert(index));
    }
}
