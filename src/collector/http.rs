//! The collector's HTTPS interface. A node's token can push that node's report, and nothing else.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    Extension, Json, Router,
    body::{Body, to_bytes},
    extract::State,
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, CONTENT_LENGTH, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use serde::de::DeserializeOwned;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::{
    intake::{Rejection, Submission},
    tokens::{Grant, Tokens},
};
use crate::{
    hardware::Text,
    protocol::{self, BODY_LIMIT, Envelope, Heartbeat, Receipt, Refusal, Token},
};

/// For the TLS handshake, for the headers and for the body, each.
const PATIENCE: Duration = Duration::from_secs(10);
const BUSY_SECONDS: &str = "5";

/// A submission, and where its answer goes once it is on disk. Dropping the sender means that storing it failed.
pub type Job = (Submission, oneshot::Sender<Result<Receipt, Rejection>>);

pub struct Shared {
    pub tokens: Mutex<Tokens>,
    pub intake: mpsc::Sender<Job>,
}

pub async fn serve(listener: TcpListener, tls: TlsAcceptor, shared: Shared) {
    let router = Router::new()
        .route(protocol::REPORT_ROUTE, post(report))
        .route(protocol::HEARTBEAT_ROUTE, post(heartbeat))
        .with_state(Arc::new(shared));
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(connection) => connection,
            Err(error) => {
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
        };
        let (tls, service) = (tls.clone(), TowerToHyperService::new(router.clone().layer(Extension(peer))));
        // A connection that breaks is the client's to report.
        tokio::spawn(async move {
            stream.set_nodelay(true).ok()?;
            let stream = timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?;
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
            http.serve_connection(TokioIo::new(stream), service).await.ok()
        });
    }
}

async fn report(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let submit = async {
        let grant = shared.authorise(&headers)?;
        let Envelope { digest, boot_id, report } = parse(&headers, body).await?;
        let inconsistent = |cause| format!("the report of {} is inconsistent: {cause}", report.node);
        report
            .check()
            .map_err(|cause| refuse(StatusCode::UNPROCESSABLE_ENTITY, "inconsistent", inconsistent(cause)))?;
        let node = report.node.clone();
        shared.submit(Submission { node, digest, boot_id, report: Some(report), allowed: Some(grant.hosts) }).await
    };
    answer(peer, submit.await)
}

async fn heartbeat(
    State(shared): State<Arc<Shared>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let submit = async {
        let grant = shared.authorise(&headers)?;
        let Heartbeat { node, digest, boot_id } = parse(&headers, body).await?;
        shared.submit(Submission { node, digest, boot_id, report: None, allowed: Some(grant.hosts) }).await
    };
    answer(peer, submit.await)
}

struct Refused(StatusCode, Refusal);

fn refuse(status: StatusCode, code: &str, message: impl Into<Text>) -> Refused {
    Refused(status, Refusal { code: code.into(), message: message.into() })
}

fn unavailable(cause: &str) -> Refused {
    refuse(StatusCode::SERVICE_UNAVAILABLE, "unavailable", cause)
}

fn answer(peer: SocketAddr, result: Result<Receipt, Refused>) -> Response {
    match result {
        Ok(receipt) => Json(receipt).into_response(),
        Err(Refused(status @ StatusCode::SERVICE_UNAVAILABLE, refusal)) => {
            (status, [(RETRY_AFTER, BUSY_SECONDS)], Json(refusal)).into_response()
        }
        Err(Refused(status, refusal)) => {
            if refusal.code.as_str() != Refusal::UNKNOWN_DIGEST {
                warn!("refused a report from {}: {}", peer.ip(), refusal.message);
            }
            (status, Json(refusal)).into_response()
        }
    }
}

async fn parse<T: DeserializeOwned>(headers: &HeaderMap, body: Body) -> Result<T, Refused> {
    let too_large = || {
        let message = format!("the report is too large or was cut short; the limit is {BODY_LIMIT} bytes (1 MiB)");
        refuse(StatusCode::PAYLOAD_TOO_LARGE, "too-large", message)
    };
    let length = headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    if length.is_some_and(|length| length > BODY_LIMIT) {
        return Err(too_large());
    }
    let too_slow = |_| refuse(StatusCode::REQUEST_TIMEOUT, "too-slow", "the report did not arrive in time");
    let bytes = timeout(PATIENCE, to_bytes(body, BODY_LIMIT)).await.map_err(too_slow)?.map_err(|_| too_large())?;
    serde_json::from_slice(&bytes)
        .map_err(|cause| refuse(StatusCode::BAD_REQUEST, "malformed", format!("the report is malformed: {cause}")))
}

impl Shared {
    fn authorise(&self, headers: &HeaderMap) -> Result<Grant, Refused> {
        let denied = |message: &str| refuse(StatusCode::UNAUTHORIZED, "unauthorised", message);
        let bearer = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let token = Token(bearer.ok_or_else(|| denied("the request has no token"))?.to_owned());
        match self.tokens.lock().unwrap_or_else(PoisonError::into_inner).find(&token) {
            Ok(Some(grant)) if grant.revoked.is_none() => Ok(grant),
            Ok(Some(grant)) => {
                Err(denied(&format!("the token {} is revoked; the node needs a new credential", grant.id)))
            }
            Ok(None) => Err(denied("the token is unknown; `hwmuster token create` makes a credential")),
            Err(error) => {
                warn!("cannot read the tokens: {error:#}");
                Err(unavailable("the collector cannot read its tokens"))
            }
        }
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
