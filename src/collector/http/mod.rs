//! The collector's HTTPS interface. A node's token can only push that node's report, and a read token can only read.

mod browser;
mod limits;
mod listen;
mod lists;
mod read;
mod reader;
mod refusal;
mod slots;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{
    Extension, Json, Router,
    body::{Body, HttpBody, to_bytes},
    extract::State,
    http::{HeaderMap, header::AUTHORIZATION},
    response::{IntoResponse, Response},
    routing::post,
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};
use tracing::warn;

use super::{
    intake::{Rejection, Submission},
    monitor::Monitor,
    now,
    tokens::{Grant, Right, Tokens},
    usage::Usage,
};
use crate::{
    hardware::Hostlist,
    protocol::{self, BODY_LIMIT, Envelope, Heartbeat, REPORT_KEYS, Receipt, Token},
};
use limits::{BURST, Rates, Refusals, SPACING};
pub use listen::{bind, serve};
pub use reader::Reader;
use refusal::{Reason, Refused};
use slots::Slot;

/// For the TLS handshake, for the headers and for the body, each.
const PATIENCE: Duration = Duration::from_secs(10);
/// The bytes of one token's requests that may be in memory at once.
const BODIES_PER_TOKEN: usize = 64 * BODY_LIMIT;

/// A submission, and where its answer goes once it is on disk. Dropping the sender means that storing it failed.
pub type Job = (Submission, oneshot::Sender<Result<Receipt, Rejection>>);

pub struct Shared {
    pub monitor: Arc<Monitor>,
    reader: Reader,
    tokens: Mutex<Tokens>,
    intake: mpsc::Sender<Job>,
    usage: Mutex<Usage>,
    /// By token id.
    budgets: Mutex<HashMap<String, Arc<Semaphore>>>,
    /// By token id and node. All names outside a token's hostlist count as one, so they cannot fill the memory.
    rates: Mutex<Rates<(String, Option<String>)>>,
    refusals: Mutex<Refusals>,
}

fn router(shared: Arc<Shared>) -> Router {
    read::routes(&shared)
        .route(protocol::REPORT_ROUTE, post(receive::<Envelope>))
        .route(protocol::HEARTBEAT_ROUTE, post(receive::<Heartbeat>))
        .with_state(shared)
}

/// The body of a request.
trait Message: DeserializeOwned {
    /// Its label in the metrics.
    const KIND: &str;

    fn check(self) -> Result<Submission, Refused>;
}

impl Message for Envelope {
    const KIND: &str = "full";

    fn check(self) -> Result<Submission, Refused> {
        let Self { digest, boot_id, occasion, report } = self;
        let inconsistent = |cause| format!("the report of {} is inconsistent: {cause}", report.node);
        report.check().map_err(|cause| Refused::new(Reason::Inconsistent, inconsistent(cause)))?;
        Ok(Submission {
            node: report.node.clone(),
            digest,
            boot_id,
            occasion,
            report: Some(report),
            allowed: None,
            saved: None,
        })
    }
}

impl Message for Heartbeat {
    const KIND: &str = "heartbeat";

    fn check(self) -> Result<Submission, Refused> {
        let Self { node, digest, boot_id, occasion } = self;
        Ok(Submission { node, digest, boot_id, occasion, report: None, allowed: None, saved: None })
    }
}

async fn receive<M: Message>(
    State(shared): State<Arc<Shared>>,
    Extension(slot): Extension<Arc<Slot>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let submit = async {
        let grant = shared.authorise(&headers)?;
        let Right::Report(hosts) = grant.right.clone() else {
            return Err(Refused::new(Reason::Forbidden, format!("the token {} can only read", grant.id)));
        };
        let length = body.size_hint().exact().unwrap_or(BODY_LIMIT as u64);
        if length > BODY_LIMIT as u64 {
            return Err(too_large());
        }
        let budget = shared.budget(&grant);
        let room = timeout(PATIENCE, budget.acquire_many(length as u32)).await;
        let _room = room.map_err(|_| unavailable(&format!("too many reports with the token {} at once", grant.id)))?;
        let submission = parse::<M>(body).await?.check()?;
        shared.pace(&grant, &hosts, &submission)?;
        let _spared = slot.spare();
        shared.submit(Submission { allowed: Some(hosts), ..submission }).await
    };
    match submit.await {
        Ok(receipt) => {
            shared.monitor.counters.acknowledged.with_label_values(&[M::KIND]).inc();
            ([REPORT_KEYS], Json(receipt)).into_response()
        }
        Err(refused) if refused.reason == Reason::UnknownDigest => refused.into_response(),
        Err(refused) => {
            shared.log_refusal(&format!("refused a report from {}: {}", slot.peer, refused.message));
            shared.count(refused).into_response()
        }
    }
}

fn bearer(headers: &HeaderMap) -> Option<Token> {
    Some(Token(headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Bearer ")?.to_owned()))
}

fn unavailable(cause: &str) -> Refused {
    Refused::new(Reason::Unavailable, cause)
}

fn too_large() -> Refused {
    let message = format!("the report is too large or was cut short; the limit is {BODY_LIMIT} bytes (1 MiB)");
    Refused::new(Reason::TooLarge, message)
}

async fn parse<T: DeserializeOwned>(body: Body) -> Result<T, Refused> {
    let too_slow = |_| Refused::new(Reason::TooSlow, "the report did not arrive in time");
    let bytes = timeout(PATIENCE, to_bytes(body, BODY_LIMIT)).await.map_err(too_slow)?.map_err(|_| too_large())?;
    serde_json::from_slice(&bytes)
        .map_err(|cause| Refused::new(Reason::Malformed, format!("the report is malformed: {cause}")))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub fn new(tokens: Tokens, usage: Usage, intake: mpsc::Sender<Job>, reader: Reader, monitor: Arc<Monitor>) -> Self {
        // A series that appears only with its first event has no rate to alert on.
        for reason in Reason::COUNTED {
            monitor.counters.refusals.with_label_values(&[reason.code()]);
        }
        for kind in [Envelope::KIND, Heartbeat::KIND] {
            monitor.counters.acknowledged.with_label_values(&[kind]);
        }
        let (tokens, usage, rates) = (Mutex::new(tokens), Mutex::new(usage), Mutex::new(Rates::new()));
        Self { monitor, reader, tokens, intake, usage, rates, budgets: Mutex::default(), refusals: Mutex::default() }
    }

    pub fn usage(&self) -> Usage {
        lock(&self.usage).clone()
    }

    /// Call it each minute, and before stopping.
    pub fn end_period(&self) {
        lock(&self.rates).forget_rested(Instant::now());
        self.reader.tidy();
        let suppressed = lock(&self.refusals).close();
        if suppressed > 0 {
            warn!("refusals that were suppressed from this log in the last minute: {suppressed}");
        }
    }

    fn log_refusal(&self, line: &str) {
        if lock(&self.refusals).admit(line) {
            warn!("{line}");
        }
    }

    fn count(&self, refused: Refused) -> Refused {
        self.monitor.counters.refusals.with_label_values(&[refused.reason.code()]).inc();
        refused
    }

    /// Asks the file each time, so that a revocation takes effect at once.
    fn grant(&self, token: &Token) -> Result<Option<Grant>, Refused> {
        let found = lock(&self.tokens).find(token).map_err(|error| format!("cannot read the tokens: {error:#}"));
        self.monitor.vitals().tokens_failure = found.as_ref().err().cloned();
        let found = found.map_err(|cause| {
            self.log_refusal(&cause);
            unavailable("the collector cannot read its tokens")
        })?;
        Ok(found.inspect(|grant| lock(&self.usage).note(&grant.id, now())))
    }

    /// Takes no HTTP Basic, which a browser would send by itself for another site's form.
    fn authorise(&self, headers: &HeaderMap) -> Result<Grant, Refused> {
        let denied = |message: &str| Refused::new(Reason::Unauthorised, message);
        let found = self.grant(&bearer(headers).ok_or_else(|| denied("the request has no token"))?)?;
        let grant =
            found.ok_or_else(|| denied("the token is unknown; `hwmuster token create HOSTLIST` makes a credential"))?;
        match grant.revoked {
            None => Ok(grant),
            Some(_) => Err(denied(&format!("the token {} is revoked; the node needs a new credential", grant.id))),
        }
    }

    fn budget(&self, grant: &Grant) -> Arc<Semaphore> {
        lock(&self.budgets).entry(grant.id.clone()).or_insert_with(|| Semaphore::new(BODIES_PER_TOKEN).into()).clone()
    }

    fn pace(&self, grant: &Grant, hosts: &Hostlist, Submission { node, .. }: &Submission) -> Result<(), Refused> {
        let sender = (grant.id.clone(), hosts.contains(node).then(|| node.key()));
        if lock(&self.rates).admit(sender, Instant::now()) {
            return Ok(());
        }
        let spacing = humantime::format_duration(SPACING);
        let message = format!("{node} reports too often: after {BURST} reports in a burst, one in {spacing} is taken");
        Err(Refused::new(Reason::TooOften, message))
    }

    async fn submit(&self, submission: Submission) -> Result<Receipt, Refused> {
        let (sender, verdict) = oneshot::channel();
        self.intake.try_send((submission, sender)).map_err(|_| unavailable("the collector is busy"))?;
        let verdict = verdict.await.map_err(|_| unavailable("the collector cannot store reports; see its log"))?;
        verdict.map_err(|rejection| match rejection {
            Rejection::UnknownDigest => Refused::new(Reason::UnknownDigest, "send the report in full"),
            Rejection::Forbidden(message) => Refused::new(Reason::Forbidden, message),
            Rejection::Clash(message) => Refused::new(Reason::NameClash, message),
        })
    }
}
