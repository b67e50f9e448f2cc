//! `hwmuster agent` and `hwmuster collector`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use tokio::runtime::Builder;

use super::{ConfigPath, duration, probe_options::ProbeOptions};
use crate::{
    agent,
    collector::{config::Config, daemon, shell},
    protocol::Address,
    service::{self, LogFormat},
};

pub const CREDENTIAL: &str = "/etc/hwmuster/credential";

/// How a node reaches the collector.
#[derive(Debug, clap::Args)]
pub struct Link {
    /// The line that `hwmuster token create` printed
    #[arg(long, value_name = "FILE", default_value = CREDENTIAL)]
    pub credential: PathBuf,
    /// Reach the collector here instead of at the credential's address
    #[arg(long, value_name = "HOST:PORT")]
    collector: Option<Address>,
    /// Follow https_proxy, all_proxy and no_proxy, which are ignored otherwise
    #[arg(long)]
    use_proxy: bool,
}

impl Link {
    pub fn route(&self) -> agent::Route {
        agent::Route { collector: self.collector.clone(), use_proxy: self.use_proxy }
    }
}

#[derive(Debug, clap::Args)]
struct Log {
    /// How to write the log on standard error
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t, env = "HWMUSTER_LOG_FORMAT")]
    log_format: LogFormat,
}

#[derive(Debug, clap::Args)]
pub struct Agent {
    #[command(flatten)]
    link: Link,
    /// Time between probes
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    interval: Duration,
    /// Report once; exit 1 unless the report was acknowledged
    #[arg(long)]
    once: bool,
    /// With --once: go on until the scheduler matches this boot's hardware or the node is fenced; exit 1 after TIME
    #[arg(long, value_name = "TIME", requires = "once", num_args = 0..=1, default_missing_value = "2m")]
    #[arg(value_parser = duration)]
    wait_synced: Option<Duration>,
    /// Report this boot id instead of the kernel's
    #[arg(long, value_name = "ID")]
    boot_id: Option<String>,
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    probe: ProbeOptions,
}

impl Agent {
    pub fn run(self) -> Result<ExitCode> {
        let Self { link, interval, once, wait_synced, boot_id, log, probe } = self;
        service::start_log(log.log_format);
        let options = agent::Options {
            route: link.route(),
            credential: link.credential,
            boot_id: boot_id.map(Into::into),
            probe: probe.into(),
            interval,
        };
        let work = async {
            let agent = agent::Agent::new(options)?;
            match wait_synced {
                Some(limit) => agent.until_synced(limit).await,
                None if once => agent.once().await,
                None => agent.run().await,
            }
        };
        service::run(Builder::new_current_thread(), work).map(|()| ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct Collector {
    /// Only check the configuration; exit 1 if a running collector would refuse it, or cannot run a command in it
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    log: Log,
    #[command(flatten)]
    config: ConfigPath,
}

impl Collector {
    pub fn run(self) -> Result<ExitCode> {
        service::start_log(self.log.log_format);
        if self.check {
            let config = Config::load(&self.config.path)?;
            for (what, line) in shell::lines(&config) {
                shell::check(line, &config).with_context(|| format!("{}: {what}", config.path.display()))?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        service::run(Builder::new_multi_thread(), daemon::run(&self.config.path)).map(|()| ExitCode::SUCCESS)
    }
}
