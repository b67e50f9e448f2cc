//! Prints nodes as lines for slurm.conf and gres.conf, without asking the controller.

use anyhow::{Result, bail};
use itertools::Itertools;

use super::{
    definition::{Dialect, Drafter},
    managed::{Managed, folded},
    partitions,
    settings::Settings,
    site::Site,
    tools::Tools,
    version::Version,
};
use crate::scheduler::{DesiredNode, Intent};

/// Follows the Slurm that is installed here, if there is one.
pub fn describe(settings: &Settings, fleet: &[DesiredNode]) -> Result<String> {
    let conf = settings.find_conf();
    let site = conf.as_deref().filter(|conf| conf.exists()).map(Site::read).transpose()?;
    let readable = site.as_ref().is_some_and(|site| !site.slurm.stalls);
    let installed = || Tools::new(settings, conf.unwrap_or_default()).installed_version(readable);
    let version = settings.version.or_else(installed).unwrap_or(Version::NEWEST);
    lines(Dialect { version, settings, site: site.as_ref() }, fleet)
}

fn lines(dialect: Dialect, fleet: &[DesiredNode]) -> Result<String> {
    let mut managed = Managed { layout: dialect.settings.partitions.clone(), ..Managed::default() };
    let (mut notes, mut refusals) = (Vec::new(), Vec::new());
    let mut drafter = Drafter::new(dialect);
    for node in fleet.iter().filter(|node| node.intent == Intent::Define) {
        let name = node.name.short();
        match drafter.draft(node, name, None, None) {
            Ok(draft) => {
                notes.extend(draft.notes.into_iter().map(|note| (note, name)));
                managed.nodes.insert(name.to_owned(), draft.definition);
            }
            Err(refusal) => refusals.push((refusal, name)),
        }
    }
    let remarks = |texts: Vec<(String, &str)>| {
        folded(texts.into_iter()).into_iter().map(|(list, text)| format!("{list}: {text}.")).sorted().collect_vec()
    };
    let refusals = remarks(refusals);
    if managed.nodes.is_empty() && !refusals.is_empty() {
        bail!("{}", refusals.join("\n"));
    }
    managed.partitions = partitions::lines(&managed, dialect);

    let version = dialect.version;
    let has_gpus = managed.nodes.values().any(|definition| definition.gpus() > 0);
    let needs = if has_gpus { ", with GresTypes=gpu" } else { "" };
    let mut text =
        format!("# For slurm.conf of Slurm {version}{needs}\n{}{}", managed.node_lines(), managed.partition_lines());
    let gres = managed.gres_lines();
    if has_gpus && gres.is_empty() {
        text += "# gres.conf needs no lines, since it has AutoDetect\n";
    } else if has_gpus && version >= Version::GRES_NODE_NAME {
        text += &format!("# For gres.conf\n{gres}");
    } else {
        for (list, lines) in folded(managed.nodes.iter().map(|(name, it)| (&it.gres, name.as_str()))) {
            if !lines.is_empty() {
                text += &format!(
                    "# For the gres.conf on {list}: this version has one for each node\n{}\n",
                    lines.iter().join("\n")
                );
            }
        }
    }
    text.extend(refusals.iter().map(|refusal| format!("# Left out: {refusal}\n")));
    text.extend(remarks(notes).iter().chain(&partitions::note(&managed)).map(|note| format!("# Note: {note}\n")));
    Ok(text)
}
