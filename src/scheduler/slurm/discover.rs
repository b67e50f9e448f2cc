//! What `init` finds out about Slurm, and the table that it writes.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{
    backend::DRAIN_RIGHT,
    cluster::Cluster,
    journal::replace,
    lint,
    managed::Managed,
    settings::Settings,
    source::{GRES_FILE, NODES_FILE},
    version::Version,
};
use crate::scheduler::{Discovery, Mode, Scope};

const OPTIONAL_SETTINGS: &str = r#"
# Before Slurm 24.11, adding a node needs a restart of slurmctld. Without this command, hwmuster says when one is due.
#restart_controller = "systemctl restart slurmctld"
# Without this command, a node whose slurmd must start anew stays drained until you restart it.
#restart_slurmd = 'clush -S -w "$HWMUSTER_NODES" systemctl restart slurmd'
# Needed unless the nodes are configless or share the folder of slurm.conf. It has to reach the login nodes and
# $HWMUSTER_BACKUP_CONTROLLERS too.
#distribute = 'clush -S -w "$HWMUSTER_NODES,login1" --copy $HWMUSTER_FILES'
# With configuration management: only write the files here, and leave deploying and loading them to it.
#render_to = "/srv/config/slurm"

# A partition for GPU jobs, and one for CPU jobs that leaves each GPU a core.
#[slurm.partitions]
#gpu = "gpu"
#cpu = "cpu"
"#;

pub fn discover(mode: Option<Mode>) -> Result<Discovery> {
    let cluster = Cluster::read(&Settings::default(), Mode::Audit, Scope::Cluster)?;
    let has_nodes = !cluster.site.nodes.is_empty() || !cluster.managed.nodes.is_empty();
    let quoted = |path: &PathBuf| toml::Value::from(path.to_string_lossy().as_ref()).to_string();
    let mut table = format!("[slurm]\nconf = {}\n", quoted(&cluster.tools.conf));
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(bin) = env::split_paths(&path).find(|dir| dir.is_absolute() && dir.join("scontrol").is_file()) {
        table += &format!("bin = {}\n", quoted(&bin));
    }
    table += OPTIONAL_SETTINGS;

    let mut advice = Vec::new();
    if cluster.version.is_none() {
        advice.push(
            "Slurm's commands were not found. Set `bin` under [slurm], or `version` to audit the files alone.".into(),
        );
    }
    if mode.map_or(!has_nodes, |mode| mode == Mode::Write) {
        create_files(&cluster, &mut advice)?;
        advice.extend(advice_for_writing(&cluster));
    } else if mode == Some(Mode::Fence) {
        advice.push(format!("Nothing is written to Slurm's folder. {DRAIN_RIGHT}. `hwmuster doctor` checks that."));
    } else {
        advice.push("Slurm's files are only audited. In write mode, `hwmuster plan` says which lines to add.".into());
    }
    Ok(Discovery { has_nodes, table, advice })
}

fn create_files(cluster: &Cluster, advice: &mut Vec<String>) -> Result<()> {
    let empty = Managed::default().render();
    for (name, text) in [(NODES_FILE, empty.nodes), (GRES_FILE, empty.gres)] {
        let path = cluster.dir.join(name);
        if fs::symlink_metadata(&path).is_err() {
            replace(&cluster.dir, name, &text).context("write mode needs the right to make files beside slurm.conf")?;
            advice.push(format!("Created {}.", path.display()));
        }
    }
    Ok(())
}

fn advice_for_writing(cluster: &Cluster) -> Vec<String> {
    let site = &cluster.site;
    let autodetects = site.autodetect("").is_some();
    let mut advice: Vec<_> = lint::missing_lines(site, true, !autodetects).into_iter().map(|line| line + ".").collect();
    if !site.is_configless() {
        let dir = site.dir.display();
        advice.push(format!(
            "Unless they share {dir}, copy the new files to the nodes, the login nodes and any backup controller, \
             and set `distribute` under [slurm]."
        ));
    }
    if let Some(version) = cluster.version.filter(|&version| version < Version::RECONFIGURE_ADDS_NODES) {
        advice.push(format!(
            "Slurm {version} takes new nodes only at a restart. Set `restart_controller` under [slurm], or restart \
             slurmctld when `hwmuster plan` says so."
        ));
    }
    advice
}
