//! Our generator beside the installed one.

use fastrand::Rng;
use itertools::Itertools;

use super::{super::rig::cpuset, Oar};
use crate::common::cpus;

const CASES: usize = 200;
const OURS: &str = "hwmuster oar-resources-add";

fn shuffled(rng: &mut Rng, count: usize) -> String {
    let mut numbers = (0..count).collect_vec();
    rng.shuffle(&mut numbers);
    format!("'{}'", numbers.iter().join([",", " ", ", "][rng.usize(..3)]))
}

/// Options that the stock tool takes, and that meet none of the differences in docs/oar-generator.md.
fn options(rng: &mut Rng, release: &str) -> String {
    let (cpus, per_gpu, gpus_per_cpu, threads) = (rng.usize(1..5), rng.usize(1..4), rng.usize(1..4), rng.usize(1..4));
    let (cores, use_threads, yaml) = (per_gpu * gpus_per_cpu, rng.bool(), rng.u8(..3) == 0);
    let gpus = [0, 1, cpus * gpus_per_cpu, cpus * gpus_per_cpu][rng.usize(..4)];
    let cpusets = (rng.u8(..4) == 0).then(|| rng.usize(1..20));
    let gpudevices = (gpus > 0 && rng.u8(..4) == 0).then(|| rng.usize(1..6));
    let cputopo = match rng.u8(..3) {
        _ if threads > 1 && !use_threads => None,
        0 => Some(shuffled(rng, cpusets.unwrap_or(cpus * cores * threads))),
        1 if cpus % threads == 0 && cpusets.is_none_or(|count| threads == 1 && count % cpus == 0) => Some("RR".into()),
        _ => None,
    };
    let append = if yaml { "'  rack: b2'" } else { "\"-p rack='b 2' -p besteffort=NO\"" };
    let number = |number: usize| Some(number.to_string());
    let unless_default = |count, default| number(count).filter(|_| count != default);
    let mut valued = vec![
        ("-H --hosts", number(rng.usize(1..4))),
        ("-C --cpus", unless_default(cpus, 2)),
        ("-c --cores", unless_default(cores, 4)),
        ("-t --threads", unless_default(threads, 1)),
        ("-g --gpus", unless_default(gpus, 0)),
        ("--cpusets", cpusets.and_then(number)),
        ("--gpudevices", gpudevices.and_then(number)),
        ("--cputopo", cputopo),
        ("--gputopo", (gpus > 0 && rng.bool()).then(|| shuffled(rng, gpudevices.filter(|_| gpus > 1).unwrap_or(gpus)))),
        ("--host-prefix", rng.bool().then(|| "gpu_a".into())),
        ("--host-suffix", rng.bool().then(|| "-ib.example".into())),
        ("--gpudevice-prefix", (release != "bookworm" && !yaml && rng.bool()).then(|| "/dev/nvidia".into())),
        ("-A --append", rng.bool().then(|| append.into())),
        ("-o --write-to", rng.bool().then(|| "$out".into())),
        ("-T --use-threads", use_threads.then(String::new)),
        ("-Y --yaml", yaml.then(String::new)),
        ("-p --no-create-properties", rng.bool().then(String::new)),
    ];
    for first in ["--host0", "--cpu0", "--core0", "--thread0", "--gpu0"] {
        valued.push((first, rng.bool().then(|| rng.usize(..200).to_string())));
    }
    rng.shuffle(&mut valued);
    let spell = |(names, value): (&str, Option<String>)| {
        Some(format!("{} {}", rng.choice(names.split(' ').collect_vec())?, value?))
    };
    valued.into_iter().filter_map(spell).join(" ")
}

pub fn matches_the_stock_tool_over_random_options(release: &str) {
    let oar = Oar::start(release);
    let mut rng = Rng::with_seed(6);
    let cases = (0..CASES).map(|_| options(&mut rng, release)).collect_vec();
    let outputs = |tool: &str, out: &str| {
        // The stock tool ends before its file is written, and the pipe waits for that.
        let run =
            |options| format!("out={out}; rm -f $out; {tool} {options} | cat; [ ! -e $out ] || cat $out; echo END");
        oar.host.write("cases.sh", cases.iter().map(run).join("\n"));
        let all = oar.host.ok("bash -eo pipefail cases.sh");
        // 2.5.9's output is ours byte for byte. 2.6 puts no quotes around names.
        let all = if release == "bookworm" { all } else { all.replace('\'', "") };
        all.split_terminator("END\n").map(String::from).collect_vec()
    };
    let (stock, ours) = (outputs("oar_resources_add", "/tmp/stock"), outputs(OURS, "/tmp/ours"));
    assert_eq!([stock.len(), ours.len()], [CASES; 2]);
    for (options, stock, ours) in itertools::izip!(&cases, stock, ours) {
        assert!(stock.contains("cpuset"), "{options}");
        for lines in ours.split('\n').zip_longest(stock.split('\n')) {
            let (ours, stock) = lines.left_and_right();
            assert_eq!(ours, stock, "{options}");
        }
    }
}

pub fn auto_offset_and_repair_work_on_a_real_database(release: &str) {
    let oar = Oar::start(release);
    let next = |tool: &str, options: &str| oar.host.ok(&format!("{tool} -a -H 1 {options} | grep -v '^#'"));
    let compare = || {
        for options in ["-g 2 -T", "--host-prefix gpu --cpu0 77 -Y"] {
            assert_eq!(next(OURS, options), next("oar_resources_add", options));
        }
    };
    compare();
    oar.host.ok(&format!("{OURS} -H 1 -c 2 -g 2 -T --host0 9 --core0 98 | sh"));
    compare();
    oar.host.ok(&format!("{OURS} -a -H 1 -c 2 -g 3 | sh"));
    assert!(next("oar_resources_add", "").contains("'node-10'"));
    assert!(next(OURS, "-g 1").contains("'node-11' -p cpu=5 -p core=106 -p cpuset=0 -p gpu=6"));

    let gpu = |id| cpuset(&oar.granted(oar.submit(&format!("-p 'gpu = {id}' -l /gpu=1"))));
    assert_eq!(gpu(5), cpus("2,3"));
    oar.host.ok(&format!("{OURS} -R -H 1 -c 2 -g 2 -T --host0 9 --core0 98 --cputopo RR | sh"));
    assert_eq!(gpu(1), cpus("0,2"));
}
