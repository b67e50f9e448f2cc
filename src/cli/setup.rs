//! `hwmuster init`, `grant` and `token`

use std::{
    fs::{File, Permissions},
    io::stdout,
    net::SocketAddr,
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{ConfigPath, print, say};
use crate::{
    advice,
    collector::{
        account,
        config::{Config, OwnCertificate},
        grant, init, now,
        tokens::{Right, Tokens},
        trust,
        usage::Usage,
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
    /// Where to keep the inventory [default: DIR/state; /var/lib/hwmuster for the packaged service]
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
    /// What the collector may do in the scheduler [default: audit if the scheduler has nodes, else write]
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
        let config = std::path::absolute(dir.join("collector.toml"))?;
        if config != Path::new(grant::CONFIG) {
            advice::set_config(&config);
        }
        let lines = init::init(&init::Request { dir, state_dir, listen, advertise, scheduler, mode, own_certificate })?;
        say(&(lines.join("\n") + "\n")).map(|()| ExitCode::SUCCESS)
    }
}

#[derive(Debug, clap::Args)]
pub struct Grant {
    #[command(flatten)]
    config: ConfigPath,
}

impl Grant {
    pub fn run(self) -> Result<ExitCode> {
        let config = Config::load(&self.config.path)?;
        ensure!(
            grant::is_packaged(&config.path),
            "this needs root, the hwmuster package, and the configuration that its service reads: {}",
            grant::CONFIG
        );
        let lines = grant::grant(&config)?.join("\n");
        print(&format!("{lines}\nNext: systemctl daemon-reload && systemctl restart hwmuster-collector\n"))?;
        Ok(ExitCode::SUCCESS)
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
    /// Print a credential that speaks for these nodes, or with --read a token for the fleet page and the metrics
    Create {
        /// Such as 'gpu[01-16],login1'
        #[arg(required_unless_present = "read", conflicts_with_all = ["read", "name"])]
        hostlist: Option<Hostlist>,
        /// The token reads the whole fleet, and cannot report
        #[arg(long)]
        read: bool,
        /// With --read: whose token it is, for `hwmuster token list`
        #[arg(long, requires = "read")]
        name: Option<String>,
        /// Write it to this file, which only its owner can read, instead of printing it
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// List the tokens' ids and what each is for, and when each was last used
    List,
    /// Refuse a token from now on
    Revoke {
        /// As `hwmuster token list` shows it
        id: String,
    },
}

impl Token {
    pub fn run(self) -> Result<ExitCode> {
        let config = Config::load(&self.config.path)?;
        account::assume(&config, &config.trust_dir)?;
        let tokens = Tokens::open(&config)?;
        match self.action {
            Action::Create { hostlist: Some(hostlist), output, .. } => {
                let authorities = trust::authorities(&config)?;
                let (id, token) =
                    tokens.issue(&Right::Report(hostlist.clone()), &trust::fingerprints(&authorities), now())?;
                let line = Credential { address: config.advertise, token, authorities }.line();
                hand_over(&tokens, &id, &line, output)?;
                eprintln!("Made the token {id} for {hostlist}. Keep the credential secret; it cannot be shown again.");
            }
            Action::Create { hostlist: None, name, output, .. } => {
                let (id, token) = tokens.issue(&Right::Read(name.unwrap_or_default().into()), "", now())?;
                hand_over(&tokens, &id, &format!("{}\n", token.reveal()), output)?;
                eprintln!(
                    "Made the read token {id}. Keep it secret; it cannot be shown again.\n{}",
                    how_to_read(&config)
                );
            }
            Action::List => {
                let grants = tokens.list()?;
                account::assume(&config, &config.state_dir)?;
                let usage = Usage::read(&config);
                let rows = grants.into_iter().map(|grant| {
                    let state = if grant.revoked.is_some() { "revoked" } else { "valid" };
                    let used = usage.last(&grant.id).map_or("-".into(), |time| time.to_string());
                    format!("{}  {}  {used:20}  {state:7}  {}\n", grant.id, grant.created, grant.right)
                });
                print(&format!(
                    "ID        CREATED               LAST USED             STATE    HOSTS\n{}",
                    rows.format("")
                ))?;
            }
            Action::Revoke { id } => {
                tokens.revoke(&id, now())?;
                print("Revoked.\n")?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn how_to_read(config: &Config) -> String {
    let (address, ca) = (&config.advertise, trust::ca_file(config));
    let mut lines = vec![
        format!("Browser:     https://{address}/ with any user name, and the token as the password"),
        format!("Prometheus:  https://{address}/metrics with the token as a bearer token"),
        format!("CA to trust: {}, which is no secret", ca.display()),
    ];
    // A certificate that does not load is the collector's and doctor's to report.
    let served = trust::identity(config).ok().map(|identity| trust::fingerprints(&identity.chain[..1]));
    lines.extend(served.map(|it| format!("A browser without that CA must show this SHA-256 fingerprint:\n  {it}")));
    lines.join("\n")
}

/// A token that nobody got is revoked.
fn hand_over(tokens: &Tokens, id: &str, secret: &str, output: Option<PathBuf>) -> Result<()> {
    let handed_over = output.map_or_else(|| print_secret(secret), |path| save_secret(&path, secret));
    handed_over.or_else(|error| tokens.revoke(id, now()).and(Err(error)))
}

fn save_secret(path: &Path, line: &str) -> Result<()> {
    let replaceable = path.symlink_metadata().map_or(true, |found| found.is_file());
    ensure!(replaceable, "{} is not a plain file. Leave out --output to print the credential", path.display());
    trust::save(path, line, 0o600)
}

/// The shell makes the file of `>credential` readable by everybody, so that is taken back first.
fn print_secret(line: &str) -> Result<()> {
    let output = File::from(stdout().as_fd().try_clone_to_owned()?);
    let found = output.metadata()?;
    let exposed = found.is_file() && found.mode() & 0o007 != 0;
    if exposed && output.set_permissions(Permissions::from_mode(found.mode() & 0o770)).is_err() {
        eprintln!("Warning: every user can read the file that the credential goes to. Run `chmod o=` on it.");
    }
    print(line)
}
