//! The collector's HTTPS interface. A node's token can push that node's report, and nothing else.

mod limits;
mod listen;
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
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, CONNECTION, RETRY_AFTER},
    },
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
    now,
    tokens::{Grant, Right, Tokens},
    usage::Usage,
};
use crate::{
    hardware::{Hostlist, Text},
    protocol::{self, BODY_LIMIT, Envelope, Heartbeat, Receipt, Refusal, Token},
};
use limits::{BURST, Rates, Refusals, SPACING};
pub use listen::{bind, serve};
use slots::Slot;

/// For the TLS handshake, for the headers and for the body, each.
const PATIENCE: Duration = Duration::from_secs(10);
const BUSY_SECONDS: &str = "5";
const HASTY_SECONDS: &str = "1";
/// The bytes of one token's requests that may be in memory at once.
const BODIES_PER_TOKEN: usize = 64 * BODY_LIMIT;

/// A submission, and where its answer goes once it is on disk. Dropping the sender means that storing it failed.
pub type Job = (Submission, oneshot::Sender<Result<Receipt, Rejection>>);

pub struct Shared {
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
    Router::new()
        .route(protocol::REPORT_ROUTE, post(receive::<Envelope>))
        .route(protocol::HEARTBEAT_ROUTE, post(receive::<Heartbeat>))
        .with_state(shared)
}

/// The body of a request.
trait Message: DeserializeOwned {
    fn check(self) -> Result<Submission, Refused>;
}

impl Message for Envelope {
    fn check(self) -> Result<Submission, Refused> {
        let Self { digest, boot_id, report } = self;
        let inconsistent = |cause| format!("the report of {} is inconsistent: {cause}", report.node);
        report
            .check()
            .map_err(|cause| refuse(StatusCode::UNPROCESSABLE_ENTITY, "inconsistent", inconsistent(cause)))?;
        Ok(Submission { node: report.node.clone(), digest, boot_id, report: Some(report), allowed: None })
    }
}

impl Message for Heartbeat {
    fn check(self) -> Result<Submission, Refused> {
        let Self { node, digest, boot_id } = self;
        Ok(Submission { node, digest, boot_id, report: None, allowed: None })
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
            return Err(refuse(StatusCode::FORBIDDEN, "forbidden", format!("the token {} can only read", grant.id)));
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
    let Refused(status, refusal) = match submit.await {
        Ok(receipt) => return Json(receipt).into_response(),
        Err(refused) => refused,
    };
    if refusal.code.as_str() != Refusal::UNKNOWN_DIGEST {
        shared.log_refusal(&format!("refused a report from {}: {}", slot.peer, refusal.message));
    }
    let header = match status {
        StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, BUSY_SECONDS)]),
        StatusCode::TOO_MANY_REQUESTS => Some([(RETRY_AFTER, HASTY_SECONDS)]),
        StatusCode::UNAUTHORIZED => Some([(CONNECTION, "close")]),
        _ => None,
    };
    (status, header, Json(refusal)).into_response()
}

struct Refused(StatusCode, Refusal);

fn refuse(status: StatusCode, code: &str, message: impl Into<Text>) -> Refused {
    Refused(status, Refusal { code: code.into(), message: message.into() })
}

fn unavailable(cause: &str) -> Refused {
    refuse(StatusCode::SERVICE_UNAVAILABLE, "unavailable", cause)
}

fn too_large() -> Refused {
    let message = format!("the report is too large or was cut short; the limit is {BODY_LIMIT} bytes (1 MiB)");
    refuse(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message)
}

async fn parse<T: DeserializeOwned>(body: Body) -> Result<T, Refused> {
    let too_slow = |_| refuse(StatusCode::REQUEST_TIMEOUT, "too-slow", "the report did not arrive in time");
    let bytes = timeout(PATIENCE, to_bytes(body, BODY_LIMIT)).await.map_err(too_slow)?.map_err(|_| too_large())?;
    serde_json::from_slice(&bytes)
        .map_err(|cause| refuse(StatusCode::BAD_REQUEST, "malformed", format!("the report is malformed: {cause}")))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub fn new(tokens: Tokens, usage: Usage, intake: mpsc::Sender<Job>) -> Self {
        let (tokens, usage, rates) = (Mutex::new(tokens), Mutex::new(usage), Mutex::new(Rates::new()));
        Self { tokens, intake, usage, rates, budgets: Mutex::default(), refusals: Mutex::default() }
    }

    pub fn usage(&self) -> Usage {
        lock(&self.usage).clone()
    }

    /// Call it each minute, and before stopping.
    pub fn end_period(&self) {
        lock(&self.rates).forget_rested(Instant::now());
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

    fn authorise(&self, headers: &HeaderMap) -> Result<Grant, Refused> {
        let denied = |message: &str| refuse(StatusCode::UNAUTHORIZED, "unauthorised", message);
        let bearer = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let token = Token(bearer.ok_or_else(|| denied("the request has no token"))?.to_owned());
        let found = lock(&self.tokens).find(&token).map_err(|error| {
            self.log_refusal(&format!("cannot read the tokens: {error:#}"));
            unavailable("the collector cannot read its tokens")
        })?;
        let grant = found.ok_or_else(|| denied("the token is unknown; `hwmuster token create` makes a credential"))?;
        lock(&self.usage).note(&grant.id, now());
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
        Err(refuse(StatusCode::TOO_MANY_REQUESTS, "too-often", message))
    }

    async fn submit(&self, submission: Submission) -> Result<Receipt, Refused> {
        let (sender, verdict) = oneshot::channel();
        self.intake.try_send((submission, sender)).map_err(|_| unavailable("the collector is busy"))?;
        let verdict = verdict.await.map_err(|_| unavailable("the collector cannot store reports; see its log"))?;
        verdict.map_err(|rejection| match rejection {
            Rejection::UnknownDigest => {
                refuse(StatusCode::CONFLICT, Refusal::UNKNOWN_DIGEST, "send the report in full")
            }
            Rejection::Forbidden(message) => refuse(StatusCode::FORBIDDEN, "forbidden", message),
            Rejection::Clash(message) => refuse(StatusCode::CONFLICT, "name-clash", message),
        })
    }
}
