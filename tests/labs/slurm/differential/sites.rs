//! Makes up a site from a seed: two machines, right files for them in one of many styles, and then some slips.

use fastrand::Rng;
use itertools::Itertools;
use serde_json::Value;

const MODELS: [(&str, &str); 2] = [("NVIDIA A100-SXM4-40GB", "a100"), ("Tesla V100-PCIE-32GB", "v100")];

/// What a slip may put into a line of gres.conf, in place of the key's value or as a new pair.
const GRES_SLIPS: &[(&str, &[&str])] = &[
    ("Name", &["GPU", "gpus", "shard"]),
    ("Type", &["a100", "v100", "A100", "tesla", "h100", "nvidia-a100"]),
    ("File", &["/dev/nvidia0", "/dev/nvidia[0-1]", "/dev/nvidia[1-2]", "/dev/nvidia[0-3]", "/dev/nvidia[2-5]"]),
    (
        "File",
        &[
            "/dev/nvidia[0-8]",
            "/dev/nvidia3,",
            "/dev/nvidia[2]",
            "/dev/nvidia[0-1",
            "/dev/nvidiactl",
            "/dev/nvidia[1,0]",
        ],
    ),
    ("MultipleFiles", &["/dev/nvidia0"]),
    ("Cores", &["0-7", "8-15", "0-11", "12-23", "0-15", "16-31", "0-7,16-23", "0,1", "0-7,", "8-15,", "[8-15]", "0-3"]),
    ("CPUs", &["0-7", "8-15"]),
    ("Count", &["1", "2", "4", "8", "16", "400", "2x"]),
    ("Links", &["-1,0,0,0", "0,-1", "0,0,0,0", "-1,0,0,0,0,0,0,0,0"]),
    ("Flags", &["nvidia_gpu_env", "amd_gpu_env", "CountOnly", "no_gpu_env,opencl_env", "explicit"]),
    ("NodeName", &["n1", "n2", "n[1-2]", "n[1-3]"]),
    ("AutoDetect", &["off", "nvml", "cuda"]),
    ("Core", &["0"]),
];
const NODE_SLIPS: &[(&str, &[&str])] = &[
    ("Gres", &["gpu:2", "gpu:4", "gpu:8", "gpu:9", "gpu:a100:4", "gpu:A100:4", "gpu:v100:8", "gpu:a100:2,gpu:v100:2"]),
    ("Gres", &["gpu:a100:2,gpu:2", "gpu", "GPU:4", "gpu:4,shard:12", "gpu:4,mps:400", "shard:8", "gpu:a100", "gpu:4x"]),
    ("Sockets", &["1", "2", "4"]),
    ("CoresPerSocket", &["4", "6", "8", "12", "16"]),
    ("ThreadsPerCore", &["1", "2"]),
    ("CPUs", &["16", "24", "32", "64"]),
    ("RealMemory", &["100", "99999999", "2G", "1k"]),
    ("Boards", &["1", "2"]),
    ("RestrictedCoresPerGPU", &["1", "7"]),
    ("State", &["UNKNOWN", "UP"]),
    ("Socket", &["2"]),
];
const MORE_SLURM_CONF: &[&str] = &[
    "SlurmdParameters=config_overrides",
    "SlurmctldParameters=node_reg_mem_percent=0",
    "FastSchedule=1",
    "FastSchedule=2",
    "GresTypes=gpu",
    "GresTypes=mps",
    "DownNodes=gone7 State=DOWN Reason=gone",
    "PartitionName=p Nodes=feature{a100}",
    "PartitionName=p Nodes=n[1-3]",
    "PartitionName=all Nodes=n1",
    "NodeSet=s Nodes=n1,gone7",
    "NodeName=n2",
    "NodeName=192.0.2.7",
    "NodeName=localhost",
    "KillWait=30 Waittime=0",
    "Gres=gpu:4",
    "MaxTime=INFINITE",
    "SelectType=select/cons_res",
    "MaxNodeCount=2",
    "NodeName=n[3-4] Port=[7001-7003]",
    "NodeName=n3 State=FUTURE Gres=gpu:4",
];
const MORE_CGROUP_CONF: &[&str] = &[
    "TaskAffinity=no",
    "ConstrainKmemSpace=no",
    "CgroupAutomount=yes",
    "ConstrainCores=off",
    "CgroupReleaseAgentDir=/etc",
    "MinRAMSpace=30M",
    "CgroupPlugin=disabled",
];

type Line = Vec<(String, String)>;

#[derive(Clone)]
pub struct Gpu {
    pub minor: usize,
    pub socket: usize,
    /// In `MODELS`.
    model: usize,
    /// The local ones, in Slurm's numbers.
    cores: (usize, usize),
}

pub struct Site {
    pub topology: &'static str,
    /// Of n1, in PCI order.
    pub gpus: Vec<Gpu>,
    pub cpus_per_socket: usize,
    pub reports: [Value; 2],
    pub is_confined: bool,
    /// What to add to the lab's slurm.conf, gres.conf and cgroup.conf.
    pub files: [String; 3],
}

impl Gpu {
    /// Whether a job that asks for this type may get this GPU.
    pub fn is_a(&self, kind: &str) -> bool {
        let names = MODELS.map(|it| it.1).into_iter().chain(["h100"]);
        names.filter(|name| kind.to_lowercase().contains(name)).all(|name| name == MODELS[self.model].1)
    }
}

fn line(text: &str) -> Line {
    text.split_whitespace().filter_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), v.into())).collect()
}

impl Site {
    /// `probe` gives the report of a topology.
    pub fn of_seed(seed: u64, probe: impl Fn(&str) -> Value) -> Self {
        let random = &mut Rng::with_seed(seed);
        let machines = [("32-threads-4-gpus.xml", 8, 2, 4), ("24-cores-8-gpus.xml", 12, 1, 8)];
        let (topology, cores, threads, count) = machines[usize::from(random.u8(..3) == 0)];
        let (is_mixed, is_split) = (random.u8(..4) == 0, random.u8(..6) == 0);
        let gpu = |index: usize| {
            let (socket, half) = (index * 2 / count, index * 4 / count);
            let local = if is_split { (half * cores / 2, cores / 2) } else { (socket * cores, cores) };
            Gpu {
                minor: index,
                socket,
                model: usize::from(is_mixed && socket == 1),
                cores: (local.0, local.0 + local.1 - 1),
            }
        };
        let mut gpus = (0..count).map(gpu).collect_vec();
        let described = gpus.clone();
        let renumber = |gpus: &mut Vec<Gpu>, random: &mut Rng| {
            let mut minors = (0..count).collect_vec();
            random.shuffle(&mut minors);
            gpus.iter_mut().zip(minors).for_each(|(gpu, minor)| gpu.minor = minor);
        };
        let is_renumbered = random.u8(..8);
        if is_renumbered < 2 {
            renumber(&mut gpus, random);
        }
        let (described, mut other) = (if is_renumbered == 0 { described } else { gpus.clone() }, gpus.clone());
        if random.u8(..8) == 0 {
            renumber(&mut other, random);
        }
        let reports = [("n1", &gpus), ("n2", &other)].map(|(name, gpus)| report(probe(topology), name, gpus));

        let (mut node, mut gres) = right_lines(&described, (cores, threads), is_mixed, random);
        let mut more = [vec!["GresTypes=gpu,mps,shard"], Vec::new()];
        let mut has_false_space = false;
        for _ in 0..[0, 1, 1, 1, 2, 3][random.usize(..6)] {
            match random.u8(..20) {
                0..=9 => slip(&mut gres, GRES_SLIPS, random),
                10..=15 => slip(&mut node, NODE_SLIPS, random),
                16 | 17 => more[0].extend(random.choice(MORE_SLURM_CONF)),
                18 => more[1].extend(random.choice(MORE_CGROUP_CONF)),
                _ => has_false_space = true,
            }
        }
        let text = |lines: &[Line]| {
            lines.iter().map(|line| line.iter().map(|(k, v)| format!("{k}={v}")).join(" ") + "\n").join("")
        };
        let more = more.map(|lines| lines.iter().map(|line| format!("{line}\n")).join(""));
        let gres = text(&gres).replacen(' ', if has_false_space { "\u{a0}" } else { " " }, 1);
        let is_confined = random.bool();
        let cgroup = format!("ConstrainDevices={}\n{}", if is_confined { "yes" } else { "no" }, more[1]);
        let files = [text(&node) + &more[0], gres, cgroup];
        Self { topology, gpus, cpus_per_socket: cores * threads, reports, is_confined, files }
    }

    /// What NVML would tell slurmd, in the file that Slurm's own tests use in its place.
    pub fn fake_gpus(&self) -> String {
        let line = |(index, gpu): (usize, &Gpu)| {
            let name = MODELS[gpu.model].0.to_lowercase().replace(' ', "_");
            let links = (0..self.gpus.len()).map(|peer| if peer == index { -1 } else { 0 }).join(",");
            let (cpus, (first, last)) = (2 * self.cpus_per_socket, gpu.cores);
            format!("{name}|{cpus}|{first}-{last}|{links}|/dev/nvidia{}|(null)|nvidia_gpu_env\n", gpu.minor)
        };
        self.gpus.iter().enumerate().map(line).collect()
    }
}

fn report(mut report: Value, name: &str, gpus: &[Gpu]) -> Value {
    (report["node"], report["findings"]) = (name.into(), Value::Array(Vec::new()));
    for (index, gpu) in gpus.iter().enumerate() {
        let local = (gpu.cores.0..=gpu.cores.1).map(|core| report["cores"][core]["cpus"].as_str().unwrap()).join(",");
        let entry = &mut report["gpus"][index];
        (entry["minor"], entry["minor_assumed"]) = (gpu.minor.into(), false.into());
        entry["device"] = format!("/dev/nvidia{}", gpu.minor).into();
        (entry["model"], entry["memory_mib"]) = (MODELS[gpu.model].0.into(), Value::Null);
        (entry["assigned_cpus"], entry["local_cpus"]) = ("".into(), local.into());
    }
    report
}

fn right_lines(
    gpus: &[Gpu],
    (cores, threads): (usize, usize),
    is_mixed: bool,
    random: &mut Rng,
) -> (Vec<Line>, Vec<Line>) {
    let [is_typed, has_cores, is_named, has_count, has_flags, is_one_each] = [(); 6].map(|()| random.bool());
    let is_typed = is_typed || is_mixed;
    let kinds = gpus.iter().map(|gpu| MODELS[gpu.model].1).dedup_with_count();
    let typed = kinds.map(|(count, kind)| format!("gpu:{kind}:{count}")).join(",");
    let mut declared = if is_typed { typed } else { format!("gpu:{}", gpus.len()) };
    let named = if is_named { "NodeName=n[1-2]" } else { "" };
    let gpu_line = |alike: &[Gpu]| {
        let (first, minors) = (&alike[0], alike.iter().map(|gpu| gpu.minor).join(","));
        let links = gpus.iter().map(|peer| if peer.minor == first.minor { -1 } else { 0 }).join(",");
        let optional = [
            (is_typed, format!("Type={}", MODELS[first.model].1)),
            (
                true,
                if alike.len() > 1 {
                    format!("File=/dev/nvidia[{minors}]")
                } else {
                    format!("File=/dev/nvidia{minors}")
                },
            ),
            (has_cores, format!("Cores={}-{}", first.socket * cores, (first.socket + 1) * cores - 1)),
            (has_count, format!("Count={}", alike.len())),
            (is_one_each && has_count, format!("Links={links}")),
            (has_flags, "Flags=nvidia_gpu_env".into()),
        ];
        line(&format!("{named} Name=gpu {}", optional.into_iter().filter(|it| it.0).map(|it| it.1).join(" ")))
    };
    let mut gres = gpus.chunk_by(|a, b| a.socket == b.socket && !is_one_each).map(gpu_line).collect_vec();
    match random.u8(..8) {
        0 | 1 => gres = vec![line(&format!("{named} AutoDetect=nvml"))],
        2 if !has_cores => gres.insert(0, line(&format!("{named} AutoDetect=nvml"))),
        _ => {}
    }
    if let Some(name) = ["shard", "mps"].get(random.usize(..8)) {
        let total = gpus.len() * 4;
        declared += &format!(",{name}:{total}");
        match random.u8(..3) {
            0 => gres.push(line(&format!("{named} Name={name} Count={total}"))),
            1 => gres.extend(
                gpus.iter().map(|it| line(&format!("{named} Name={name} Count=4 File=/dev/nvidia{}", it.minor))),
            ),
            _ => {}
        }
    }
    let (cpus, rest) = (2 * cores * threads, format!("CoresPerSocket={cores} ThreadsPerCore={threads} RealMemory=200"));
    let node = match random.u8(..4) {
        0 => vec![format!("NodeName=DEFAULT Sockets=2 {rest}"), format!("NodeName=n[1-2] Gres={declared}")],
        1 => vec![format!("NodeName=n[1-2] CPUs={cpus} Boards=1 SocketsPerBoard=2 {rest} Gres={declared}")],
        2 => vec![format!("NodeName=n[1-2] CPUs={cpus} {rest} Gres={declared}")],
        _ => vec![format!("NodeName=n[1-2] Sockets=2 {rest} Gres={declared}")],
    };
    (node.iter().map(|text| line(text)).collect(), gres)
}

fn slip(lines: &mut Vec<Line>, slips: &[(&str, &[&str])], random: &mut Rng) {
    let is_gres = slips == GRES_SLIPS;
    let Some((first, second)) = random.choice(0..lines.len()).zip(random.choice(0..lines.len())) else { return };
    let pair = random.usize(..lines[first].len());
    match random.u8(..12) {
        0 if is_gres => drop(lines.remove(first)),
        1 if is_gres => lines.push(lines[first].clone()),
        2 if is_gres => lines.swap(first, second),
        3 | 4 if pair > 0 => drop(lines[first].remove(pair)),
        5 | 6 if is_gres && pair > 0 => {
            let key = lines[first][pair].0.clone();
            let Some(other) = lines[second].iter().position(|it| it.0 == key) else { return };
            (lines[first][pair], lines[second][other]) = (lines[second][other].clone(), lines[first][pair].clone());
        }
        _ => {
            let &(key, values) = random.choice(slips).unwrap();
            let value = random.choice(values).unwrap().to_string();
            match lines[first].iter_mut().find(|it| it.0 == key) {
                Some(pair) => pair.1 = value,
                None => lines[first].push((key.into(), value)),
            }
        }
    }
}
