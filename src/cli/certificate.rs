//! `hwmuster certificate`

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::{ConfigPath, say, status};
use crate::collector::{account, config::Config, now, tokens::Tokens, trust};

#[derive(Debug, clap::Args)]
pub struct Certificate {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigPath,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Show when the certificate and its CA expire; exit 3 if that is soon
    Show,
    /// Issue a certificate with a new key. Credentials stay valid, and a running collector takes it up
    Renew,
    /// Make the next CA. Credentials that are made from now on trust both
    NextCa,
    /// Change over to the next CA, once every valid token trusts it
    SwitchCa,
}

impl Certificate {
    pub fn run(self) -> Result<ExitCode> {
        let config = Config::load(&self.config.path)?;
        account::assume(&config, &config.trust_dir)?;
        match self.action {
            Action::Show => {}
            Action::Renew => trust::renew(&config)?,
            Action::NextCa => trust::prepare_next_ca(&config)?,
            Action::SwitchCa => {
                let next =
                    trust::next_ca(&config)?.context("there is no next CA. Run `hwmuster certificate next-ca`")?;
                let behind = tokens_without(&config, &next)?;
                ensure!(
                    behind.is_empty(),
                    "nodes with the tokens {behind} would be cut off. Give them new credentials, and revoke those tokens"
                );
                trust::switch_ca(&config)?;
            }
        }
        show(&config)
    }
}

/// The ids of the valid tokens whose credentials do not hold this CA.
fn tokens_without(config: &Config, ca: &str) -> Result<String> {
    let grants = Tokens::open(config)?.list()?.into_iter();
    Ok(grants.filter(|grant| grant.serves_nodes() && !grant.trusts.contains(ca)).map(|grant| grant.id).join(", "))
}

fn show(config: &Config) -> Result<ExitCode> {
    let (mut lines, mut expires) = (Vec::new(), false);
    for validity in trust::identity(config)?.validities {
        let warning = validity.warning(now());
        expires |= warning.is_some();
        lines.push(warning.unwrap_or(format!("{} is valid until {}", validity.what, validity.end)));
    }
    lines.extend(expires.then(|| trust::how_to_replace(config).to_owned()));
    if let Some(next) = trust::next_ca(config)? {
        lines.push(match tokens_without(config, &next)?.as_str() {
            "" => "Every valid token trusts the next CA. Next: hwmuster certificate switch-ca".into(),
            behind => format!("A next CA waits. Replace and revoke the tokens that do not trust it: {behind}"),
        });
    }
    say(&(lines.join("\n") + "\n")).map(|()| status(expires))
}
