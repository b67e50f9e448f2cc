//! Finds the cell as Grid Engine's own commands do, and writes that down for `init`.

use std::{
    cmp::Reverse,
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{
    Settings,
    client::Client,
    complex::{Complex, GPU, GPU_MEM, GPU_MODEL},
    settings::HookCommand,
    state::State,
};
use crate::{
    policy::PropertyName,
    scheduler::{Discovery, Scope, command},
};

/// Debian's wrappers read the cell's location from this file when the environment does not give it.
const DEBIAN_DEFAULTS: &str = "/etc/default/gridengine";

const CHOICES: &str = r#"# slot = "core"                   # or "thread"
# slots_per_gpu = 2               # slots that CPU jobs leave free; GPU jobs ask for -l gpu=1,cpu_slots=0
# whole_nodes = true              # a PE for each node size: -pe 'whole*' 128
# whole_node_queues = ["all.q"]
# hooks = true                    # give each job its own GPUs and their cores
"#;

const COMPLEXES: &str = "\n# The site's own names for gpu, gpu_model and gpu_mem.\n[gridengine.complexes]\n";

pub fn discover() -> Result<Discovery> {
    let mut settings = Settings::default();
    let root = PathBuf::from(variable("SGE_ROOT", &settings).context(
        "cannot find Grid Engine: SGE_ROOT is not set. Source the cell's common/settings.sh, then run init again",
    )?);
    let cell = variable("SGE_CELL", &settings).unwrap_or("default".into());
    let master = root.join(&cell).join("common/act_qmaster");
    ensure!(master.exists(), "{} is missing: check SGE_ROOT and SGE_CELL", master.display());
    let port = variable("SGE_QMASTER_PORT", &settings).map(|port| port.parse().context("SGE_QMASTER_PORT is no port"));
    settings.qmaster_port = port.transpose()?;
    settings.bin = binaries(&root, &settings);
    (settings.root, settings.cell) = (Some(root), Some(cell));

    let client = Client::new(&settings);
    let state = State::read(&client, &settings, Scope::Cluster)?;
    let (has_nodes, names) = (!state.hosts.is_empty(), complexes(&state));
    let mut advice = vec![format!(
        "To fence or write, the collector's account must be a Grid Engine manager (qconf -am ACCOUNT). The managers are: {}.",
        client.names("-sm")?.join(", ")
    )];
    if !has_nodes {
        advice.push("New hosts join no queue by themselves: add them to one, or to @allhosts.".into());
    }
    if !names.is_empty() {
        advice.push(format!("Check [gridengine.complexes]; these were taken from the hosts: {}.", names.join(", ")));
    }
    let names = names.iter().map(|line| format!("{line}\n")).join("");
    Ok(Discovery { has_nodes, table: format!("{}{COMPLEXES}{names}", table(&settings)), advice })
}

/// A line for each thing that more hosts have under another name than under ours.
fn complexes(state: &State) -> Vec<String> {
    let uses = |complex: &Complex| state.hosts.values().filter(|host| host.value(&complex.name).is_some()).count();
    let is_spelt = |complex: &Complex, names: &[&str]| names.contains(&&*complex.name.to_lowercase().replace('_', ""));
    let fits = |key, complex: &Complex| match key {
        GPU => complex.may_count_gpus(),
        GPU_MODEL => {
            complex.kind.ends_with("STRING") && is_spelt(complex, &["gpumodel", "gputype", "gpuname", "gpucard"])
        }
        _ => complex.is_numeric() && is_spelt(complex, &["gpumem", "gpumemory", "gpuram", "vram"]),
    };
    let propose = |key| {
        let candidates = state.complexes.iter().filter(|it| fits(key, it) && it.name.parse::<PropertyName>().is_ok());
        let best = candidates.max_by_key(|complex| (uses(complex), Reverse(complex.name.len())))?;
        (uses(best) > state.complexes.find(key).filter(|it| key != GPU || fits(key, it)).map_or(0, uses))
            .then(|| format!("{key} = {:?}", best.name))
    };
    [GPU, GPU_MODEL, GPU_MEM].into_iter().filter_map(propose).collect()
}

fn variable(name: &str, settings: &Settings) -> Option<String> {
    let from_debian = || {
        let script = format!(". {DEBIAN_DEFAULTS} && printf %s \"${name}\"");
        command::run(Command::new("sh").args(["-c", &script]), settings.timeout).ok()?.success().ok()
    };
    env::var(name).ok().or_else(from_debian).filter(|value| !value.is_empty())
}

/// Debian's commands in `PATH` are shell wrappers, which take ten times as long as the binaries.
fn binaries(root: &Path, settings: &Settings) -> Option<PathBuf> {
    let arch = command::run(&mut Command::new(root.join("util/arch")), settings.timeout).and_then(|run| run.success());
    let own = arch.ok().map(|arch| root.join("bin").join(arch.trim()));
    let path = env::var_os("PATH").unwrap_or_default();
    own.into_iter().chain(env::split_paths(&path)).find(|dir| dir.is_absolute() && dir.join("qconf").exists())
}

fn table(settings: &Settings) -> String {
    let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.to_string_lossy().as_ref().into());
    let command = env::current_exe().ok().and_then(|exe| exe.to_str()?.parse::<HookCommand>().ok());
    let keys: [(&str, Option<toml::Value>); 5] = [
        ("root", path(&settings.root)),
        ("cell", settings.cell.clone().map(Into::into)),
        ("qmaster_port", settings.qmaster_port.map(|port| i64::from(port).into())),
        ("bin", path(&settings.bin)),
        ("hook_command", command.map(|command| command.to_string().into())),
    ];
    let lines: String = keys.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect();
    format!("[gridengine]\n{lines}{CHOICES}")
}
