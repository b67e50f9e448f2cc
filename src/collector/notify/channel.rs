//! Hands one message to the site's command or webhook.

use std::{fmt, net::IpAddr, time::Duration};

use anyhow::{Result, anyhow};
use reqwest::{StatusCode, header::CONTENT_TYPE, redirect};

use super::settings::Webhook;
use crate::{
    collector::{config::Config, shell},
    protocol,
    scheduler::command,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Command,
    Webhook,
}

#[derive(Debug)]
pub enum Undelivered {
    /// It may be this message's fault, so the next is worth a try.
    Refused(String),
    Unreachable(String),
}

impl Channel {
    pub const ALL: [Self; 2] = [Self::Command, Self::Webhook];

    /// Blocks for `timeout` at most.
    pub fn deliver(self, body: &str, config: &Config) -> Result<(), Undelivered> {
        let settings = &config.notify;
        match (self, &settings.command, &settings.webhook) {
            (Self::Command, Some(line), _) => {
                let run = command::run_with_input(&mut shell::command(&line.0, config), body, settings.timeout);
                let finished = run.map_err(|error| Undelivered::Unreachable(format!("{error:#}")))?;
                shell::failure(&finished).map_or(Ok(()), |cause| Err(Undelivered::Refused(cause)))
            }
            (Self::Webhook, _, Some(webhook)) => match post(webhook, body, settings.timeout) {
                Ok(status) if status.is_success() => Ok(()),
                Ok(status) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    Err(Undelivered::Unreachable(format!("it answers {status}")))
                }
                Ok(status) => Err(Undelivered::Refused(format!("it answers {status}"))),
                // Every other link of the chain, and the answer's body, may hold the address.
                Err(error) => Err(Undelivered::Unreachable(webhook.hide_in(&error.root_cause().to_string()))),
            },
            _ => Err(Undelivered::Unreachable("it is not configured".into())),
        }
    }
}

fn post(webhook: &Webhook, body: &str, timeout: Duration) -> Result<StatusCode> {
    let url = webhook.reveal();
    rustls::crypto::CryptoProvider::clone(&protocol::tls_provider()).install_default().ok();
    // A redirect would turn the POST into a GET, whose 200 delivers nothing.
    let mut client = reqwest::Client::builder().redirect(redirect::Policy::none()).timeout(timeout);
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    if url.host_str().is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())) {
        client = client.no_proxy();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async {
        let request = client.user_agent(concat!("hwmuster/", env!("CARGO_PKG_VERSION"))).build()?.post(url.clone());
        request.header(CONTENT_TYPE, "application/json").body(body.to_owned()).send().await
    });
    // A name that is still being looked up must not hold the next attempt.
    runtime.shutdown_background();
    answer.map(|answer| answer.status()).map_err(|error| anyhow!(error.without_url()))
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Command => "command",
            Self::Webhook => "webhook",
        })
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(cause) | Self::Unreachable(cause)) = self;
        f.write_str(cause)
    }
}
