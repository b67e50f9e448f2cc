//! Checks the settings that bear on hardware, in slurm.conf and cgroup.conf.

use std::collections::HashSet;

use itertools::Itertools;

use super::{GPU_RESOURCES, Linter, STOPS, gres_types};
use crate::{
    hardware::{Text, counted},
    scheduler::slurm::{
        finding::{At, Effect, Location, Rewrite, Verdict},
        keys::{CGROUP_KEYS, REMOVED_CGROUP_KEYS},
        pairs::{Pairs, is_among, number},
        site::NodeLine,
        source::{GRES_FILE, Line, NODES_FILE, TOPOLOGY_FILE},
        version::Version,
    },
};

impl<'a> Linter<'a> {
    pub fn cgroup_line(&mut self, line: &Line) {
        let is_removed = |it: &&(Version, &[&str])| it.0 <= self.version && line.pairs.any_of(it.1).is_some();
        if let Some((since, _)) = REMOVED_CGROUP_KEYS.iter().find(is_removed) {
            let text = format!("{} is gone since Slurm {since}", Text::from(line.pairs.to_string()));
            return self.cure(line.at.wrong(STOPS, text).then("Remove the line"), Vec::new());
        }
        self.unknown_keys(line, &line.pairs, CGROUP_KEYS, STOPS);
        for (key, value) in line.pairs.iter() {
            let is = |parts: &[&str]| parts.iter().any(|part| key.to_lowercase().contains(part));
            let (fits, form) = if is(&["constrain", "ignore", "automount"]) {
                (is_among(value, &["yes", "true", "up", "1", "no", "false", "down", "0"]), "yes or no")
            } else if is(&["space", "percent", "swappiness"]) {
                (value.parse::<f64>().is_ok() || number(value).is_some(), "a number, without a unit")
            } else {
                continue;
            };
            if !fits {
                let text = format!("{} is {}", Text::from(key), Text::excerpt(value));
                self.add(line.at.wrong(STOPS, text).then(format!("Write {form}")));
            }
        }
        let needs_cgroups = ["TaskPlugin", "ProctrackType", "JobAcctGatherType"];
        let needs_cgroups =
            needs_cgroups.iter().any(|key| self.site.settings.list(key).any(|it| it.ends_with("cgroup")));
        let may_be_off = self.version >= Version::CGROUPS_OFF && !needs_cgroups;
        let is_plugin =
            |it: &&str| it.starts_with("cgroup/") || is_among(it, &["autodetect"]) || (*it == "disabled" && may_be_off);
        if let Some(plugin) = line.pairs.get("CgroupPlugin").filter(|it| !is_plugin(it)) {
            let finding =
                line.at.wrong(Effect::SlurmdStops, format!("CgroupPlugin={} is of no use here", Text::from(plugin)));
            self.add(finding.then("Write autodetect, cgroup/v1 or cgroup/v2"));
        }
    }

    /// Each name that is in a `Gres=`, with the first line that has it.
    pub fn declared_resources(&self) -> impl Iterator<Item = (&'a str, &'a Location)> + use<'a> {
        let names =
            |line: &'a NodeLine| line.effective.list("Gres").filter_map(|it| Some((it.split(':').next()?, &line.at)));
        self.site.node_lines.iter().flat_map(names).unique_by(|(name, _)| *name)
    }

    pub fn resources(&mut self) {
        let site = self.site;
        let listed: HashSet<_> = site.settings.list("GresTypes").collect();
        let (ours, others): (Vec<_>, Vec<_>) = self.declared_resources().partition(|it| is_among(it.0, &GPU_RESOURCES));
        for (name, at) in others.into_iter().filter(|(name, _)| !listed.contains(name)) {
            self.add(at.says(Verdict::Advice, format!("GresTypes lacks {}, so no job can have it", Text::from(name))));
        }
        let has_shares = listed.contains("mps") || listed.contains("shard");
        let is_needed =
            |&name: &&str| ours.iter().any(|it| it.0.eq_ignore_ascii_case(name)) || (name == "gpu" && has_shares);
        let missing = GPU_RESOURCES.into_iter().filter(is_needed).filter(|name| !listed.contains(name)).collect_vec();
        let line = site.slurm.setting("GresTypes");
        let at = line.map_or_else(|| Location::of_file(&site.conf), |line| line.at.clone());
        if !missing.is_empty() && !site.slurm.is_incomplete {
            let right =
                line.map(|line| line.pairs.clone()).unwrap_or_default().and("GresTypes", gres_types(site, &missing));
            let effect = if has_shares && missing.contains(&"gpu") { STOPS } else { Effect::JobsRefused };
            let finding = at.wrong(effect, format!("GresTypes lacks {}", missing.join(" and ")));
            self.cure(finding.then(format!("Set {}", Text::from(right.to_string()))), vec![right]);
        }
        let select = site.settings.get("SelectType");
        let counts_devices = select.map_or(self.version >= Version::SHARES_NODES_BY_DEFAULT, |plugin| {
            plugin.ends_with("cons_tres")
                || plugin.contains("cray")
                || (plugin.ends_with("cons_res") && self.version >= Version::SHARES_NODES_BY_DEFAULT)
        });
        let is_shared = listed.contains("mps") || (listed.contains("shard") && self.version >= Version::SHARDS);
        if is_shared && !counts_devices && self.version >= Version::AUTODETECT && !site.slurm.is_incomplete {
            self.add(
                at.wrong(STOPS, "mps and shard need SelectType=select/cons_tres").then("Set that, or do without them"),
            );
        }
    }

    pub fn settings(&mut self) {
        let site = self.site;
        if let Some(line) = site.asks_to_constrain().filter(|_| !site.constrains_devices) {
            self.add(line.at.says(Verdict::Advice, "ConstrainDevices does nothing without task/cgroup in TaskPlugin"));
        }
        let is_gone =
            |line: &&Line| self.version >= Version::NO_CONS_RES && line.pairs.has("SelectType", "select/cons_res");
        if let Some(line) = site.slurm.setting("SelectType").filter(is_gone) {
            let finding = line.at.wrong(STOPS, format!("select/cons_res is gone since Slurm {}", Version::NO_CONS_RES));
            self.cure(finding.then("Write select/cons_tres"), vec![line.pairs.and("SelectType", "select/cons_tres")]);
        }
        let is_too_low = |line: &&Line| line.pairs.number("MaxNodeCount").is_some_and(|most| most < site.nodes.len());
        if let Some(line) = site.slurm.setting("MaxNodeCount").filter(is_too_low) {
            let text = format!("MaxNodeCount is less than the {} that are defined", counted(site.nodes.len(), "node"));
            self.add(line.at.wrong(STOPS, text).then("Raise it"));
        }
        let Some(line) = site.slurm.setting("FastSchedule").filter(|_| self.version >= Version::CONFIG_OVERRIDES)
        else {
            return;
        };
        let text = format!("FastSchedule is gone since Slurm {}", Version::CONFIG_OVERRIDES);
        match (line.pairs.number("FastSchedule"), site.slurm.setting("SlurmdParameters")) {
            (Some(1), _) => self.add(line.at.says(Verdict::Advice, text).then("Remove the line")),
            (Some(2), parameters) => {
                let all = site.settings.list("SlurmdParameters").chain(["config_overrides"]).unique().join(",");
                let right = Pairs::of("SlurmdParameters", all);
                let finding = line.at.wrong(STOPS, text).then(format!("Set {} instead", Text::from(right.to_string())));
                self.cure(finding, Vec::from_iter(parameters.is_none().then(|| right.clone())));
                self.lint.rewrites.extend(parameters.map(|line| Rewrite::Lines(line.at.clone(), vec![right])));
            }
            _ => self.cure(line.at.wrong(STOPS, text).then("Remove the line"), Vec::new()),
        }
    }

    pub fn configless(&mut self) {
        let site = self.site;
        for (source, file) in [(&site.slurm, NODES_FILE), (&site.gres, GRES_FILE), (&site.topology, TOPOLOGY_FILE)] {
            let Some(include) = source.our_include.as_ref().filter(|_| site.is_configless()) else { continue };
            let since = Version::CONFIGLESS_INCLUDES;
            if self.version < since {
                let text = format!("configless mode ships included files only from Slurm {since}");
                self.add(include.at.wrong(Effect::Drained, text).then("Upgrade"));
            } else if !include.bare {
                let finding = include.at.wrong(Effect::Drained, "configless mode ships only files without a folder");
                self.add(finding.then(format!("The right line: Include {file}")));
            }
        }
    }
}
