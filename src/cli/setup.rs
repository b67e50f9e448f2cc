//! `hwmuster init` and `hwmuster token`

use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::Result;
use itertools::Itertools;

use super::{ConfigPath, print};
use crate::{
    collector::{
        config::{Config, OwnCertificate},
        init, now,
        tokens::Tokens,
        trust,
    },
    hardware::Hostlist,
    protocol::{Address, Credential},
    scheduler::{Kind, Mode},
};

#[derive(Debug, clap::Args)]
pub struct Init {
    /// Where to put collector.toml and the folder trust/, which holds the CA and the tokens
    #[arg(long, value_name = "DIR", default_value = "/etc/hwmuster")]
    dir: PathBuf,
    /// Where to keep the inventory [default: DIR/state]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The address to listen on, such as 0.0.0.0:7443
    #[arg(long, value_name = "ADDR:PORT")]
    listen: SocketAddr,
    /// Where agents reach the collector [default: the listening address, or the host name for a wildcard]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// Without it, the collector only keeps the inventory
    #[arg(long, value_enum, ignore_case = true)]
    scheduler: Option<Kind>,
    /// [default: audit if the scheduler has nodes, else write]
    #[arg(long, value_enum, ignore_case = true, requires = "scheduler")]
    mode: Option<Mode>,
    /// Serve your own certificate chain (PEM) instead of making a CA
    #[arg(long, value_name = "FILE", requires_all = ["key", "ca"])]
    certificate: Option<PathBuf>,
    /// Its private key (PEM)
    #[arg(long, value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
    /// The CA that agents are to trust (PEM)
    #[arg(long, value_name = "FILE", requires = "certificate")]
    ca: Option<PathBuf>,
}

impl Init {
    pub fn run(self) -> Result<ExitCode> {
        let Self { dir, state_dir, listen, advertise, scheduler, mode, certificate, key, ca } = self;
        let own_certificate =
            certificate.zip(key).zip(ca).map(|((certificate, key), ca)| OwnCertificate { certificate, key, ca });
        let lines = init::init(&init::Request { dir, state_dir, listen, advertise, scheduler, mode, own_certificate })?;
        print(&(lines.join("\n") + "\n")).map(|()| ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigPath,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print a credential that speaks for these nodes
    Create { hostlist: Hostlist },
    /// List the tokens' ids and hostlists
    List,
    /// Refuse a token from now on
    Revoke { id: String },
}

impl Token {
    pub fn run(self) -> Result<ExitCode> {
        let config = Config::load(&self.config.path)?;
        let tokens = Tokens::open(&config)?;
        match self.action {
            Action::Create { hostlist } => {
                let authorities = trust::authorities(&config)?;
                let (id, token) = tokens.issue(&hostlist, now())?;
                print(&Credential { address: config.advertise, token, authorities }.line())?;
                eprintln!("Made the token {id} for {hostlist}. Keep the credential secret; it cannot be shown again.");
            }
            Action::List => {
                let rows = tokens.list()?.into_iter().map(|grant| {
                    let state = if grant.revoked.is_some() { "revoked" } else { "valid" };
                    format!("{}  {}  {state:7}  {}\n", grant.id, grant.created, grant.hosts)
                });
                print(&format!("ID        CREATED               STATE    HOSTS\n{}", rows.format("")))?;
            }
            Action::Revoke { id } => {
                tokens.revoke(&id, now())?;
                print("Revoked.\n")?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
