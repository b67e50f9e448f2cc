//! Compares the audit's verdicts on made-up sites, and its patches, with what the real daemons do and what jobs get.

mod sites;

use std::{collections::BTreeMap, env};

use itertools::Itertools;
use serde_json::Value;
use sites::Site;

use super::rig::{CONF, lab};
use crate::common::{cpus, data, host::Host, wait_until};

const FILES: [&str; 3] = [CONF, "/etc/slurm/gres.conf", "/etc/slurm/cgroup.conf"];
const AUDIT: &str = "hwmuster audit --partial --advice /scratch/n1.json /scratch/n2.json";
/// In the order in which they come about.
const FAILURES: [&str; 3] = ["controller-stops", "slurmd-stops", "drained"];

struct Trial<'a> {
    host: &'a Host,
    site: Site,
}

pub fn the_audit_foretells_what_slurm_does(release: &str) {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, count) = (setting("HWMUSTER_AUDIT_SEED", 1), setting("HWMUSTER_AUDITED_SITES", 36));
    let host = lab(release, &[("LAB_CONFINE", "1")]);
    let lab_files = FILES.map(|file| host.read(file).replace("ConstrainDevices=yes\n", ""));
    let memory: u64 = host.ok("awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo").trim().parse().unwrap();
    let probe = |topology: &str| {
        host.write("/etc/slurm-lab/n1.xml", std::fs::read(data(topology)).unwrap());
        let mut report = host.run("hwmuster --probe --format json --topology /etc/slurm-lab/n1.xml").json();
        report["memory_mib"] = memory.into();
        report
    };
    let (mut tally, mut disagreements) = (BTreeMap::<String, u32>::new(), Vec::new());
    for seed in first..first + count {
        let site = Site::of_seed(seed, probe);
        // A new number for each job, since those before were killed and have left their cgroups.
        let own = [format!("FirstJobId={}\n", (seed - first + 1) * 100), String::new(), String::new()];
        for (index, file) in FILES.iter().enumerate() {
            host.write(file, [&lab_files[index], &own[index], &site.files[index]].into_iter().join(""));
        }
        site.reports.iter().zip(["n1.json", "n2.json"]).for_each(|(report, file)| host.write(file, report.to_string()));
        host.ok(&format!(
            "rm -f /dev/nvidia*[0-9l]; mknod -m 666 /dev/nvidiactl c 240 255
             for minor in {{0..{}}}; do mknod -m 666 /dev/nvidia$minor c 240 $minor; done",
            site.gpus.len() - 1
        ));
        let trial = Trial { host: &host, site };
        match trial.run() {
            Ok(results) => results.into_iter().for_each(|result| *tally.entry(result).or_default() += 1),
            Err(what) => disagreements.push(format!("seed {seed}, {}: {what}", trial.site.topology)),
        }
    }
    println!("{release}: {count} sites, {} disagreements, {tally:?}", disagreements.len());
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n\n"));
}

impl Trial<'_> {
    /// What there is to count, or the disagreement.
    fn run(&self) -> Result<Vec<String>, String> {
        let (before, has_mistakes) = self.compare()?;
        let patch = self.host.run(&format!("{AUDIT} --format patch")).exits(if has_mistakes { 3 } else { 0 });
        if patch.stdout.is_empty() {
            assert_eq!(has_mistakes, patch.stderr.contains("no safe patch"), "{patch:?}");
            return Ok([before].into_iter().chain(has_mistakes.then(|| "no patch".into())).collect());
        }
        // The lab has no `patch`.
        let mut command = std::process::Command::new("patch");
        self.host.write("cure.patch", &patch.stdout);
        command.args(["-sp1", "-F0", "-i"]).arg(self.host.file("cure.patch")).current_dir(self.host.file("/etc/slurm"));
        assert!(command.status().unwrap().success(), "{}", patch.stdout);
        self.host.ok(&format!("sed -i '/^FirstJobId/s/00$/50/' {CONF}"));
        match self.compare() {
            Ok((_, false)) => Ok(vec![before, "patched".into()]),
            other => Err(format!("after the patch\n{}{}", patch.stdout, other.err().unwrap_or_default())),
        }
    }

    /// What both agree on, and whether the audit found a mistake for either node.
    fn compare(&self) -> Result<(String, bool), String> {
        let audit = self.host.run(&format!("{AUDIT} --format json"));
        let findings = audit.json()["findings"].as_array().unwrap().clone();
        let is_of_n1 =
            |it: &&Value| it["nodes"].as_str().is_none_or(|list| list.contains("n1") || list.contains("n[1"));
        let findings = findings.iter().filter(is_of_n1).collect_vec();
        let effects = findings.iter().filter_map(|finding| finding["effect"].as_str()).collect_vec();
        let foretold = FAILURES.into_iter().find(|failure| effects.contains(failure));
        let gres = self.host.read(FILES[1]);
        self.host.ok("rm -f /etc/slurm/fake_gpus.conf");
        if detects(&gres) {
            // The stand-in gives slurmd cores where NVML gives it threads, so it cannot be compared with a `Cores=`.
            if gres.contains("Cores") || gres.contains("CPUs") {
                return Ok(("not comparable".into(), audit.code == Some(3)));
            }
            self.host.write("/etc/slurm/fake_gpus.conf", self.site.fake_gpus());
        }
        let outcome = self.host.ok("timeout 60 /labs/slurm/outcome.sh");
        let failure = FAILURES.into_iter().find(|failure| outcome.starts_with(failure));
        let says = |verdict, text| {
            findings.iter().any(|it| it["verdict"] == verdict && it["message"].as_str().unwrap().contains(text))
        };
        let is_unbound = says("advice", "not kept");
        let harm = if failure.is_none() { self.harm_to_jobs(is_unbound) } else { None };
        let agreed = match (failure, &harm) {
            (Some(failure), _) if foretold == Some(failure) => failure,
            // One mistake can hide another's effect.
            (Some(_), _) if !effects.is_empty() => "fails in another way",
            // The audit cannot know that the nodes share one gres.conf.
            (Some("slurmd-stops"), _) if says("unchecked", "names no node") => "unchecked",
            (None, _) if effects.contains(&"misread") => "misread",
            (None, None) if effects.is_empty() => "works",
            (None, Some(_)) if !effects.is_empty() && foretold.is_none() => "harms jobs",
            (None, None) if foretold.is_none() => "may harm jobs",
            _ => {
                let files = FILES
                    .map(|file| self.host.read(file))
                    .map(|text| text.split("FirstJobId").last().unwrap().to_owned());
                let minors = self.site.gpus.iter().map(|gpu| gpu.minor).join(",");
                let said = self.host.run(AUDIT).stdout;
                return Err(format!(
                    "minors {minors}\n{}{said}Slurm: {outcome}{}",
                    files.join("--\n"),
                    harm.unwrap_or_default()
                ));
            }
        };
        Ok((agreed.into(), audit.code == Some(3)))
    }

    /// Runs a job on each GPU that n1 declares.
    fn harm_to_jobs(&self, is_unbound: bool) -> Option<String> {
        let (host, site) = (self.host, &self.site);
        let shown = host.ok("scontrol show node n1 2>/dev/null");
        let gres = shown.split_whitespace().find_map(|word| word.strip_prefix("Gres=")).unwrap();
        let items = gres.split(',').filter_map(|item| item.split('(').next()?.strip_prefix("gpu"));
        let kinds =
            items.flat_map(|item| match item.rsplit_once(':').and_then(|it| Some((it.0, it.1.parse().ok()?))) {
                Some((kind, count)) => vec![kind; count],
                None => vec![item],
            });
        let script = "{ echo $SLURM_JOB_GPUS; cat /dev/nvidia[0-9] 2>&1 | grep 'No such device'; scontrol -d show job $SLURM_JOB_ID
                      } >$SLURM_JOB_ID.new 2>/dev/null; mv $SLURM_JOB_ID.new $SLURM_JOB_ID.got; exec sleep 100";
        let submit = |kind: &str| {
            let options = format!("-w n1 -n1 --gres=gpu{kind}:1 --gres-flags=enforce-binding");
            let job = host
                .run(&format!("sbatch --parsable -o /dev/null {options} --wrap {}", shlex::try_quote(script).unwrap()));
            (kind.to_owned(), job.stdout.trim().to_owned())
        };
        let jobs = kinds.map(submit).collect_vec();
        if jobs.is_empty() && host.read(CONF).to_lowercase().contains("gres=gpu")
            || jobs.iter().any(|job| job.1.is_empty())
        {
            return Some("jobs are refused".into());
        }
        let got = |job: &str| host.read(&format!("{job}.got"));
        let waits =
            |job: &str| host.run(&format!("squeue -h -t pending -j {job} -o %r")).stdout.lines().any(|it| it != "None");
        wait_until("each job runs or waits", || jobs.iter().all(|(_, job)| !got(job).is_empty() || waits(job)));
        let harm = |(kind, job): &(String, String)| {
            let got = got(job);
            let Some(number) = got.lines().next().and_then(|line| line.parse::<usize>().ok()) else {
                return (!is_unbound).then(|| format!("job {job} waits"));
            };
            let may_open = |gpu: &&sites::Gpu| got.contains(&format!("/dev/nvidia{}: No such", gpu.minor));
            // A GPU that gres.conf leaves out is shut to no job, so the job has the one that some other job lacks.
            let is_own = |gpu: &&sites::Gpu| {
                jobs.len() == 1
                    || jobs.iter().any(|it| {
                        !host.read(&format!("{}.got", it.1)).contains(&format!("/dev/nvidia{}: No such", gpu.minor))
                    })
            };
            let gpu =
                if site.is_confined { site.gpus.iter().filter(may_open).find(is_own) } else { site.gpus.get(number) };
            let Some(gpu) = gpu else { return Some(format!("job {job} has no GPU")) };
            let cpu =
                *cpus(got.split_whitespace().find_map(|word| word.strip_prefix("CPU_IDs=")).unwrap()).first().unwrap();
            let threads: usize =
                shown.split_whitespace().find_map(|it| it.strip_prefix("ThreadsPerCore=")?.parse().ok()).unwrap();
            let cores = site.reports[0]["cores"].as_array().unwrap();
            let is_flat = shown.contains(&format!("Sockets={} ", 2 * site.cpus_per_socket));
            let core =
                if is_flat { cpu as usize * cores.len() / (2 * site.cpus_per_socket) } else { cpu as usize / threads };
            let is_far = !is_unbound && jobs.len() > 1 && cores[core % cores.len()]["package"] != gpu.socket;
            (is_far || !gpu.is_a(kind))
                .then(|| format!("job {job} for gpu{kind} has CPU {cpu} and /dev/nvidia{}", gpu.minor))
        };
        let harm = jobs.iter().find_map(harm);
        host.ok("pkill -x sleep || true; rm -f *.got");
        harm
    }
}

/// Whether n1's slurmd would ask NVML, which Debian builds it without.
fn detects(gres: &str) -> bool {
    let setting = |line: &str| line.split(' ').find_map(|pair| pair.strip_prefix("AutoDetect=")).map(str::to_owned);
    let is_own = |line: &&str| ["NodeName=n1 ", "NodeName=n[1"].iter().any(|start| line.starts_with(start));
    let own = gres.lines().filter(is_own).filter_map(setting).find(|value| value != "cuda");
    let common = || gres.lines().filter(|line| line.starts_with("AutoDetect")).filter_map(setting).next_back();
    own.or_else(common).is_some_and(|value| value == "nvml")
}
