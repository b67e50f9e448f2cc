//! Pushes reports to the collector: in full when they are news to it, otherwise as heartbeats.

use std::{fmt, time::Duration};

use anyhow::{Result, anyhow};
use reqwest::header::RETRY_AFTER;
use serde::Serialize;

use crate::{
    hardware::{Report, Text},
    protocol::{self, Address, Credential, Envelope, Heartbeat, Receipt, Refusal, Token},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Client {
    http: reqwest::Client,
    pub address: Address,
    token: Token,
    boot_id: Option<Text>,
    /// The digest of the last report that the collector acknowledged.
    acknowledged: Option<Text>,
}

/// An answer other than a receipt.
#[derive(Debug)]
pub struct Refused {
    refusal: Refusal,
    pub retry_after: Option<Duration>,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the collector refused the report: {}", self.refusal.message)
    }
}

impl std::error::Error for Refused {}

pub struct Delivery {
    pub receipt: Receipt,
    pub in_full: bool,
}

impl Client {
    pub fn new(credential: Credential, address: Option<Address>, boot_id: Option<Text>) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(super::tls::config(&credential)?)
            .user_agent(concat!("hwmuster/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // Thousands of idle connections would cost the collector more than their handshakes do.
            .pool_max_idle_per_host(0)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .build()?;
        let address = address.unwrap_or(credential.address);
        Ok(Self { http, address, token: credential.token, boot_id, acknowledged: None })
    }

    pub async fn push(&mut self, report: Report) -> Result<Delivery> {
        let digest = protocol::digest(&report)?;
        if self.acknowledged.as_ref() == Some(&digest) {
            let heartbeat =
                Heartbeat { node: report.node.clone(), digest: digest.clone(), boot_id: self.boot_id.clone() };
            let unknown = |refused: &Refused| refused.refusal.code.as_str() == Refusal::UNKNOWN_DIGEST;
            match self.post(protocol::HEARTBEAT_ROUTE, &heartbeat).await {
                Err(error) if error.downcast_ref().is_some_and(unknown) => {}
                answer => return Ok(Delivery { receipt: answer?, in_full: false }),
            }
        }
        let envelope = Envelope { digest, boot_id: self.boot_id.clone(), report };
        let receipt = self.post(protocol::REPORT_ROUTE, &envelope).await?;
        self.acknowledged = Some(envelope.digest);
        Ok(Delivery { receipt, in_full: true })
    }

    async fn post(&self, route: &str, body: &impl Serialize) -> Result<Receipt> {
        let unreachable = |error: reqwest::Error| {
            anyhow!("cannot reach the collector at {}: {}", self.address, anyhow!(error).root_cause())
        };
        let request = self.http.post(format!("https://{}{route}", self.address)).bearer_auth(self.token.reveal());
        let response = request.json(body).send().await.map_err(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return response.json().await.map_err(unreachable);
        }
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let bare = |_| Refusal { code: Text::default(), message: status.to_string().into() };
        let refusal = response.json().await.unwrap_or_else(bare);
        Err(Refused { refusal, retry_after: retry_after.map(Duration::from_secs) }.into())
    }
}
