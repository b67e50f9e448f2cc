//! `hwmuster init`: makes the configuration, the store, the CA and the certificate.

use std::{
    fmt::Write,
    net::SocketAddr,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    account,
    config::{Config, OwnCertificate},
    grant,
    store::Store,
    tokens::Tokens,
    trust,
};
use crate::{
    protocol::Address,
    scheduler::{Discovery, Kind, Mode},
};

pub struct Request {
    pub dir: PathBuf,
    pub state_dir: Option<PathBuf>,
    pub listen: SocketAddr,
    pub advertise: Option<Address>,
    pub scheduler: Option<Kind>,
    pub mode: Option<Mode>,
    pub own_certificate: Option<OwnCertificate>,
}

const OPTIONAL_TABLES: &str = r#"
[safety]
# With "warn", or without this key, Xids, links, ports and the other health checks fence nothing.
health_checks = "fence"
# grace = "5m"           how long a GPU driver, a fabric or a port may take to come up before its node is fenced
# stale_after = "10m"    silence after which a node is marked stale
# flap_window = "24h"    a third fault within this time keeps a node fenced until `hwmuster release`
# brake_percent = 10     fence at most this part of a hardware group for one cause without `hwmuster apply`,
# brake_minimum = 5      or this many nodes if that is more
# rolling_nodes = 16     nodes that may be fenced for a change at once

# Tell someone of faults, fences and nodes that are back. With a webhook, keep other users from reading this file.
# [notify]
# command = "jq -r .text | mail -s hwmuster root"
# webhook = "https://chat.example.org/hooks/KEY"

# Compare the scheduler's topology with the InfiniBand cables.
# [fabric]
# dumps = ["/var/lib/ibnetdiscover.txt"]     or: command = "ssh sm1 ibnetdiscover"
# interval = "10m"
# write = false          with true, `hwmuster apply` also tells the scheduler which nodes are close

# Any number of these. A later table overrides the keys that it sets.
# [[policy]]
# hosts = "gpu[01-16]"
# cores_per_gpu = 4
# reserved_cores = 2
# spread_far_cores = false
# memory_headroom = "5%"
# burn_in = false
# burn_in_each_boot = false
# fence_whole_node = false
# repair_check = 'ssh "$HWMUSTER_NODE" dcgmi diag -r 2'
# findings = { port-down = "warn", xid-94 = "fence", pcie-narrow = "ignore" }
# properties = { rack = "b2" }
"#;

/// Gives the lines to tell the administrator. The configuration is written late, so a failed run can be repeated.
pub fn init(request: &Request) -> Result<Vec<String>> {
    let path = request.dir.join("collector.toml");
    ensure!(
        !path.exists(),
        "{} exists already. Edit it; or remove it, which keeps the CA and the tokens",
        path.display()
    );
    let advertise = advertised(request)?;
    account::assume_owner_of(&[&request.dir])?;
    let packaged = grant::is_packaged(&path);
    std::fs::create_dir_all(&request.dir).with_context(|| format!("cannot make {}", request.dir.display()))?;
    let discover =
        |kind: Kind| kind.backend(&Default::default()).discover(request.mode, &path::absolute(&request.dir)?);
    let found = request.scheduler.map(discover).transpose()?.unwrap_or_default();
    let mode = request.mode.unwrap_or(if found.has_nodes { Mode::Audit } else { Mode::Write });
    let text = configuration(request, &advertise, mode, &found, packaged)?;
    let config = Config::parse(&text, &path)?;

    trust::make_private_dir(&config.trust_dir)?;
    let new_ca = trust::make_ca(&config)?;
    trust::identity_or_renew(&config)?;
    Tokens::create_file(&config)?;
    trust::make_private_dir(&config.state_dir)?;
    let granted = if packaged { grant::grant(&config)? } else { Vec::new() };
    trust::save(&path, &text, 0o644)?;
    // Last, since root gives up its rights here.
    Store::open(&config)?;

    let mut lines = vec![format!("Wrote {}: {}. Agents will report to {advertise}.", path.display(), config.role())];
    if found.has_nodes && request.mode.is_none() {
        lines.push(
            "The scheduler has nodes already. When `hwmuster plan` looks right, set mode = \"fence\" to keep jobs off \
             faulty nodes, or \"write\" to have them defined too."
                .into(),
        );
    }
    if !new_ca && request.own_certificate.is_none() {
        lines.push("Kept the CA and the tokens that were there, so existing credentials still work.".into());
    }
    lines.push(format!("Back up the configuration and {}; the rest can be rebuilt.", config.trust_dir.display()));
    lines.extend(granted.into_iter().chain(found.advice));
    lines.push(format!("Next: hwmuster token create 'node[01-99]' --output credential --config {}", path.display()));
    Ok(lines)
}

fn advertised(request: &Request) -> Result<Address> {
    ensure!(request.listen.port() != 0, "--listen needs a fixed port, since credentials hold it");
    match &request.advertise {
        Some(address) => Ok(address.clone()),
        None if request.listen.ip().is_unspecified() => {
            let address = format!("{}:{}", crate::service::host_name(), request.listen.port());
            address.parse().context("this machine's name cannot be advertised; give --advertise")
        }
        None => request.listen.to_string().parse(),
    }
}

fn configuration(
    request: &Request,
    advertise: &Address,
    mode: Mode,
    found: &Discovery,
    packaged: bool,
) -> Result<String> {
    let quoted = |path: &Path| Ok::<_, anyhow::Error>(toml::Value::try_from(path::absolute(path)?)?);
    let mut text = String::from("# A running collector notices changes to this file by itself.\n\n[collector]\n");
    writeln!(text, "listen = \"{}\"", request.listen)?;
    writeln!(text, "# Credentials hold this address, and the certificate names it.\nadvertise = \"{advertise}\"")?;
    if let Some(kind) = request.scheduler {
        writeln!(text, "scheduler = {}", toml::Value::try_from(kind)?)?;
        writeln!(
            text,
            "# \"audit\" compares and reports, \"fence\" also closes and opens nodes, \"write\" also defines them."
        )?;
        writeln!(text, "mode = {}", toml::Value::try_from(mode)?)?;
    }
    if let Some(dir) = request.state_dir.as_deref().or(packaged.then_some(Path::new(grant::STATE_DIR))) {
        writeln!(text, "state_dir = {}", quoted(dir)?)?;
    }
    if let Some(own) = &request.own_certificate {
        let (certificate, key, ca) = (quoted(&own.certificate)?, quoted(&own.key)?, quoted(&own.ca)?);
        writeln!(text, "\n[tls]\ncertificate = {certificate}\nkey = {key}\nca = {ca}")?;
    }
    if !found.table.is_empty() {
        writeln!(text, "\n{}", found.table.trim_end())?;
    }
    Ok(text + OPTIONAL_TABLES)
}

/// A configuration to read, for the package's documentation.
pub fn example() -> String {
    const HEAD: &str = r#"# `hwmuster init` writes /etc/hwmuster/collector.toml, with a table for the scheduler that it finds.

[collector]
listen = "0.0.0.0:7443"
advertise = "head.example.org:7443"    # credentials hold this address, and the certificate names it
state_dir = "/var/lib/hwmuster"
# scheduler = "slurm"                  # or "oar", "gridengine"; run `hwmuster grant` after a change
# mode = "audit"                       # or "fence", "write"; run `hwmuster grant` after a change
# resync_interval = "60s"

# Your own certificate instead of hwmuster's CA.
# [tls]
# certificate = "/etc/hwmuster/chain.pem"
# key = "/etc/hwmuster/key.pem"
# ca = "/etc/hwmuster/site-ca.pem"
"#;
    [HEAD, OPTIONAL_TABLES].concat()
}
