//! Kinds of sites that the labs cannot make: other vendors, MIG, NVML's own detection and other versions.

use serde_json::{Value, json};

use super::{GPUS, NODE, Site, data, with_minors};

/// The first GPU has two instances.
fn sliced(report: &mut Value) {
    let instance = |id: u32| {
        let caps = [id * 2, id * 2 + 1].map(|minor| format!("/dev/nvidia-caps/nvidia-cap{minor}"));
        json!({ "profile": "3g.20gb", "gpu_instance": id, "compute_instance": 0, "devices": ["/dev/nvidia0", caps[0], caps[1]] })
    };
    report["gpus"][0]["mig"] = json!([instance(1), instance(2)]);
}

fn topology(site: Site, case: &str) -> Site {
    site.0.ok(&format!("rm n1.json; cp {} .", data(&format!("audit/{case}/n1.xml"))));
    site
}

#[test]
fn each_kind_gets_its_verdict() {
    let site = |gres: &str, lines: &str| Site::new(&format!("NodeName=n1 {NODE} Gres={gres}"), lines);
    let mig = |gres, lines: &str| site(gres, lines).report("n1", sliced);
    let saved = |gres, lines: &str| topology(site(gres, lines), "minors-unknown");
    let amd = |gres, lines| topology(site(gres, lines), "unknown-value");
    let larger = |cpus, setting| Site::new(&format!("NodeName=n1 CPUs={cpus} RealMemory=68000\n{setting}"), "");
    let more = |lines: &str, gres| Site::new(&format!("NodeName=n1 {NODE}\n{lines}"), gres);
    let display = |report: &mut Value| report["gpus"][0]["model"] = "NVIDIA T400".into();
    let blind = |report: &mut Value| {
        report["gpus"] = json!([]);
        report["findings"] = json!([{ "severity": "info", "code": "no-pci-devices", "message": "none" }]);
    };
    let instances = "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap2,/dev/nvidia-caps/nvidia-cap3\n\
                     Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap[4-5]\nName=gpu File=/dev/nvidia[1-3]\n";
    let swapped = GPUS.replace("0-7", "x").replace("8-15", "0-7").replace('x', "8-15");
    let nvml = |lines: &str| format!("AutoDetect=nvml\n{lines}");
    let renumbered = |site: Site| site.report("n1", |it| with_minors(it, [2, 3, 0, 1]));
    let cases = [
        ("MIG, listed", "24.11", mig("gpu:5", instances).confined()),
        ("MIG without a cgroup", "24.11", mig("gpu:5", instances)),
        ("MIG, offered whole", "24.11", mig("gpu:4", GPUS).confined()),
        ("MIG, another instance", "24.11", mig("gpu:5", &instances.replace("cap3", "cap9")).confined()),
        ("MIG, detected", "24.11", mig("gpu:3g.20gb:2,gpu:a100:3", &nvml(""))),
        ("MIG, another profile", "24.11", mig("gpu:1g.5gb:2,gpu:a100-sxm4:3", &nvml(""))),
        ("MIG, without NVML", "24.11", mig("gpu:4", "AutoDetect=nvidia\n")),
        ("MIG, in a topology", "24.11", saved("gpu:1g.5gb:28", &nvml(""))),
        ("detected beside true lines", "24.11", site("gpu:4", &nvml(GPUS))),
        ("detected beside false lines", "24.11", site("gpu:4", &nvml(&swapped))),
        ("the kernel's files beside false lines", "24.11", site("gpu:4", &format!("AutoDetect=nvidia\n{swapped}"))),
        ("the kernel's files, in another order", "24.11", renumbered(site("gpu:4", "AutoDetect=nvidia\n"))),
        ("the kernel's files, too early", "23.11", site("gpu:4", "AutoDetect=nvidia\n")),
        ("every detector", "26.05", site("gpu:a100:4", "AutoDetect=full\n")),
        ("another vendor's detector", "24.11", site("gpu:4", "AutoDetect=rsmi\n")),
        ("a detector of other devices", "24.11", site("gpu:4", "AutoDetect=nrt\n")),
        ("more than detected", "24.11", site("gpu:a100:8", &nvml(""))),
        ("fewer than detected", "24.11", site("gpu:a100:2", &nvml(""))),
        ("another model than detected", "24.11", site("gpu:v100:4", &nvml(""))),
        ("off for one node", "24.11", site("gpu:4", &nvml("NodeName=n1 AutoDetect=off\n"))),
        ("AMD, detected partitions", "24.11", amd("gpu:32", "AutoDetect=rsmi\n")),
        ("AMD, a detected name", "24.11", amd("gpu:mi300x:4", "AutoDetect=rsmi\n")),
        (
            "AMD, far cores",
            "24.11",
            amd("gpu:4", "Name=gpu File=/dev/dri/renderD[128,136,144,152] Cores=0-7\n").confined(),
        ),
        ("devices of another kind", "24.11", site("gpu:2", "Name=gpu File=/dev/accel/accel[0-1]\n")),
        ("no minors, and no way to be right", "24.11", saved("gpu:4", &GPUS.replace("8-15", "0-7")).confined()),
        ("no minors, and no cgroup", "24.11", saved("gpu:4", &swapped)),
        ("no minors, too many files", "24.11", saved("gpu:5", "Name=gpu File=/dev/nvidia[0-4]\n")),
        ("a name of the site's", "24.11", site("gpu:gen3:4", "Name=gpu Type=gen3 File=/dev/nvidia[0-3]\n")),
        ("a year in the name", "24.11", site("gpu:a100_2024:4", "Name=gpu Type=a100_2024 File=/dev/nvidia[0-3]\n")),
        ("no PCI devices", "24.11", site("gpu:4", GPUS).report("n1", blind)),
        (
            "a lost GPU beside a display",
            "24.11",
            site("gpu:4", "Name=gpu File=/dev/nvidia[1-4]\n").report("n1", display).confined(),
        ),
        (
            "a lost GPU with shards",
            "24.11",
            site("gpu:5,shard:50", "Name=gpu File=/dev/nvidia[0-4]\nName=shard Count=50 File=/dev/nvidia[0-4]\n"),
        ),
        ("MIG, listed twice", "24.11", mig("gpu:5", &instances.replace("cap[4-5]", "cap[2-3]")).confined()),
        (
            "another resource",
            "24.11",
            more("GresTypes=nic\nNodeName=n2 CPUs=8 CoresPerSocket=8 Gres=nic:1", "Name=nic File=/dev/null Cores=0-3"),
        ),
        ("a wrapped line", "24.11", more("PartitionName=p Nodes=n1\n  Default=YES MaxTime=INFINITE", "")),
        ("a mistyped partition", "24.11", more("PartitionName=p Nodes=n01", "")),
        ("a node to come", "24.11", more("NodeName=f1 State=FUTURE Gres=gpu:4", "")),
        ("a plugin that is gone", "23.11", more("", "").with("slurm.conf", "SelectType=select/cons_res\nNodeName=n1")),
        ("cgroups of old", "22.05", more("", "").with("cgroup.conf", "CgroupReleaseAgentDir=/etc\n")),
        ("cgroups with units", "22.05", more("", "").with("cgroup.conf", "AllowedRAMSpace=100%\nCgroupPlugin=v2")),
        ("a gap", "24.11", site("gpu:3", "Name=gpu File=/dev/nvidia[0,2-3]\n")),
        ("minors for numbers", "20.11", renumbered(site("gpu:4", &swapped))),
        ("threads for cores", "19.05", site("gpu:4", &GPUS.replace("8-15", "16-31").replace("0-7", "0-15"))),
        ("no files", "18.08", site("gpu:4", "")),
        ("the node's word", "19.05", larger(64, "FastSchedule=0")),
        ("the file's word", "19.05", larger(64, "FastSchedule=2")),
        ("a setting that is gone", "20.02", larger(64, "FastSchedule=2")),
        ("less memory is allowed", "24.11", larger(32, "SlurmctldParameters=node_reg_mem_percent=95")),
    ];
    let verdict = |(name, version, site): (&str, &str, Site)| {
        let options = format!("--partial --slurm-version {version}");
        let run = site.audit(&options);
        let said = run.stdout.lines().filter(|line| {
            !line.contains(": right: ") && !line.contains(" compared for ") && !line.contains("no report, so")
        });
        let patch = site.audit(&format!("{options} --format patch"));
        let cure = if patch.stdout.is_empty() { patch.stderr } else { site.cure(&options) };
        let is_change =
            |line: &&str| line.starts_with(['+', '-', 'T']) && !line.starts_with("+++") && !line.starts_with("---");
        let lines: Vec<_> = said.chain(cure.lines().filter(is_change)).collect();
        format!("## {name}: {}\n{}\n", run.code.unwrap(), lines.join("\n")).replace("\n\n", "\n")
    };
    insta::assert_snapshot!(cases.map(verdict).concat());
}
