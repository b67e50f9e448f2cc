//! Pushes reports to the collector: in full when they are news to it, otherwise as heartbeats.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow};
use reqwest::{
    Response,
    header::{DATE, HeaderValue, RETRY_AFTER},
    tls::TlsInfo,
};
use rustls::pki_types::CertificateDer;
use serde::Serialize;

use crate::{
    hardware::{NodeName, Report, Text},
    health::{Action, Occasion, Ratings},
    protocol::{self, Address, Credential, Envelope, Heartbeat, Receipt, Refusal},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// How to reach the collector, where that is not directly at the credential's address.
#[derive(Clone, Debug)]
pub struct Route {
    pub collector: Option<Address>,
    /// Follow `https_proxy` and its kin.
    pub use_proxy: bool,
}

pub struct Client {
    http: reqwest::Client,
    pub address: Address,
    credential: Credential,
    route: Route,
    boot_id: Option<Text>,
    /// The digest of the last report that the collector acknowledged.
    acknowledged: Option<Text>,
    /// Its [`protocol::REPORT_KEYS`] at that time.
    known_keys: Option<HeaderValue>,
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

/// What a collector shows of itself without being told anything.
pub struct Contact {
    pub clock: Option<SystemTime>,
    pub certificate: Option<CertificateDer<'static>>,
    /// Why it would not take this node's report.
    pub refusal: Option<Refusal>,
}

impl Client {
    pub fn new(credential: Credential, route: Route, boot_id: Option<Text>) -> Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(super::tls::config(&credential)?)
            .tls_info(true)
            .user_agent(concat!("hwmuster/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            // Thousands of idle connections would cost the collector more than their handshakes do.
            .pool_max_idle_per_host(0)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        let http = if route.use_proxy { http } else { http.no_proxy() }.build()?;
        let address = route.collector.clone().unwrap_or_else(|| credential.address.clone());
        Ok(Self { http, address, credential, route, boot_id, acknowledged: None, known_keys: None })
    }

    /// Says whether the credential is another one.
    pub fn renew(&mut self, credential: Credential) -> Result<bool> {
        let differs = credential.line() != self.credential.line();
        if differs {
            *self = Self::new(credential, self.route.clone(), self.boot_id.clone())?;
        }
        Ok(differs)
    }

    /// Sends a heartbeat that matches no report: it passes every check that a report would, and is not recorded.
    pub async fn contact(&self, node: &NodeName) -> Result<Contact> {
        let heartbeat =
            Heartbeat { node: node.clone(), digest: "doctor".into(), boot_id: None, occasion: Occasion::Timer };
        let response = self.send(protocol::HEARTBEAT_ROUTE, &heartbeat).await?;
        let date = response.headers().get(DATE).and_then(|value| value.to_str().ok());
        let clock = date.and_then(|date| httpdate::parse_http_date(date).ok());
        let certificate =
            response.extensions().get().and_then(TlsInfo::peer_certificate).map(|der| der.to_vec().into());
        let refusal = Some(refusal(response).await).filter(|it| it.code.as_str() != Refusal::UNKNOWN_DIGEST);
        Ok(Contact { clock, certificate, refusal })
    }

    /// Whether this is the last report that the collector has acknowledged.
    pub fn has_delivered(&self, report: &Report) -> bool {
        protocol::digest(&as_sent(report.clone())).is_ok_and(|digest| self.acknowledged == Some(digest))
    }

    pub async fn push(&mut self, report: Report, occasion: Occasion) -> Result<Delivery> {
        let report = as_sent(report);
        let digest = protocol::digest(&report)?;
        if self.acknowledged.as_ref() == Some(&digest) {
            let heartbeat = Heartbeat {
                node: report.node.clone(),
                digest: digest.clone(),
                boot_id: self.boot_id.clone(),
                occasion,
            };
            let unknown = |refused: &Refused| refused.refusal.code.as_str() == Refusal::UNKNOWN_DIGEST;
            match self.post(protocol::HEARTBEAT_ROUTE, &heartbeat).await {
                Err(error) if error.downcast_ref().is_some_and(unknown) => {}
                Ok((_, keys)) if keys != self.known_keys => {}
                answer => return Ok(Delivery { receipt: answer?.0, in_full: false }),
            }
        }
        let envelope = Envelope { digest, boot_id: self.boot_id.clone(), occasion, report };
        let (receipt, keys) = self.post(protocol::REPORT_ROUTE, &envelope).await?;
        (self.acknowledged, self.known_keys) = (Some(envelope.digest), keys);
        Ok(Delivery { receipt, in_full: true })
    }

    async fn post(&self, route: &str, body: &impl Serialize) -> Result<(Receipt, Option<HeaderValue>)> {
        let response = self.send(route, body).await?;
        if response.status().is_success() {
            let keys = response.headers().get(protocol::REPORT_KEYS.0).cloned();
            return Ok((response.json().await.map_err(|error| self.unreachable(error))?, keys));
        }
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Refused { refusal: refusal(response).await, retry_after: retry_after.map(Duration::from_secs) }.into())
    }

    async fn send(&self, route: &str, body: &impl Serialize) -> Result<Response> {
        let request = self.http.post(format!("https://{}{route}", self.address));
        let sent = request.bearer_auth(self.credential.token.reveal()).json(body).send().await;
        sent.map_err(|error| self.unreachable(error))
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        anyhow!("cannot reach the collector at {}: {}", self.address, anyhow!(error).root_cause())
    }
}

/// A collector from before the health checks would fence for any fault. One that knows them goes by the code.
fn as_sent(mut report: Report) -> Report {
    Ratings::new(Action::Warn).rate(&mut report.findings);
    report
}

async fn refusal(response: Response) -> Refusal {
    let status = response.status();
    response.json().await.unwrap_or_else(|_| Refusal { code: Text::default(), message: status.to_string().into() })
}
