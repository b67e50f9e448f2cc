//! The routes that only read: the fleet page, the lists and the metrics for holders of a read token, and the health for anybody.

use std::sync::Arc;

use anyhow::Result;
use axum::{
    Extension, Json, Router,
    extract::{Path, Request, State, rejection::PathRejection},
    http::{HeaderMap, StatusCode, Uri, header::*},
    middleware::{Next, from_fn, from_fn_with_state, map_response},
    response::{Html, IntoResponse, Redirect, Response},
    routing::get,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{
    Shared, bearer, browser, lists,
    refusal::{Reason, Refused},
    slots::Slot,
};
use crate::{
    collector::{
        overview::Topic,
        page::{self, Answer, Context, Query},
        store::Store,
        tokens::Right,
    },
    protocol::Token,
};

const CHALLENGE: &str = "Basic realm=\"hwmuster\", charset=\"UTF-8\"";

type Site = State<Arc<Shared>>;
type Caller = Extension<Arc<Slot>>;

pub fn routes(shared: &Arc<Shared>) -> Router<Arc<Shared>> {
    let first =
        |shared: Site, slot: Caller, uri| show(shared, slot, uri, |context, _, query| page::first(context, query));
    let list =
        |shared: Site, slot: Caller, uri| show(shared, slot, uri, |context, _, query| page::list(context, query));
    let node = |shared: Site, slot: Caller, name: Result<Path<String>, PathRejection>, uri| {
        let name = name.map_or(char::REPLACEMENT_CHARACTER.into(), |Path(name)| name);
        show(shared, slot, uri, move |context, store, query| page::node(context, store, &name, query))
    };
    let mut router = Router::new().route("/", get(first)).route("/nodes", get(list)).route("/nodes/{name}", get(node));
    for topic in Topic::ALL {
        let handler = move |shared: Site, slot: Caller, uri| {
            show(shared, slot, uri, move |context, _, query| page::topic(context, topic, query))
        };
        router = router.route(&format!("/{}", page::words(topic).0), get(handler));
    }
    router
        .route("/gpus", get(|shared: Site, slot: Caller, uri| show(shared, slot, uri, page::gpus)))
        .route("/outages", get(|shared: Site, slot: Caller, uri| show(shared, slot, uri, page::outages)))
        .route("/v1/gpus", get(|shared: Site, slot: Caller, uri| export(shared, slot, uri, lists::gpus)))
        .route("/v1/outages", get(|shared: Site, slot: Caller, uri| export(shared, slot, uri, lists::outages)))
        .route("/metrics", get(metrics))
        .route_layer(from_fn_with_state(shared.clone(), guard))
        .route("/health", get(health))
        .fallback(browser::not_found)
        .layer(from_fn(browser::explain))
        .layer(map_response(harden))
}

/// Without Strict-Transport-Security, which would bind every other port of this host too.
async fn harden(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, page::POLICY.as_str()),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    (headers, response)
}

/// The password of HTTP Basic, which is how a browser sends a token.
fn password(headers: &HeaderMap) -> Option<Token> {
    let encoded = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Some(Token(pair.split_once(':')?.1.trim().to_owned()))
}

async fn guard(State(shared): Site, slot: Caller, request: Request, next: Next) -> Response {
    let token = bearer(request.headers()).or_else(|| password(request.headers()));
    let denial = match token.as_ref().map(|token| shared.grant(token)).transpose() {
        Err(refused) => return shared.count(refused).into_response(),
        Ok(grant) => match grant.flatten() {
            None if token.is_none() => None,
            None => Some("the token is unknown".to_owned()),
            Some(grant) if grant.revoked.is_some() => Some(format!("the token {} is revoked", grant.id)),
            Some(grant) if matches!(grant.right, Right::Read(_)) => return next.run(request).await,
            Some(grant) => Some(format!("the token {} is a node's, and cannot read", grant.id)),
        },
    };
    let advice =
        "`hwmuster token create --read` makes a token. In a browser, give it as the password, with any user name";
    // A browser's first request never has a token, so that is no refusal worth a line or a count.
    let refused = match denial {
        None => Refused::new(Reason::ReadDenied, format!("the request has no token. {advice}")),
        Some(denial) => {
            shared.log_refusal(&format!("refused a reader at {}: {denial}", slot.peer));
            shared.count(Refused::new(Reason::ReadDenied, format!("{denial}. {advice}")))
        }
    };
    ([(WWW_AUTHENTICATE, CHALLENGE)], refused).into_response()
}

async fn show(
    State(shared): Site,
    slot: Caller,
    uri: Uri,
    render: impl FnOnce(&Context, &Store, &Query) -> Result<Answer> + Send + 'static,
) -> Response {
    let monitor = shared.monitor.clone();
    let answer = shared.reader.read(&slot, move |overview, store, config| {
        let vitals = monitor.vitals().clone();
        let context = Context { overview: overview?, config, vitals };
        match uri.query().unwrap_or_default().parse::<Query>() {
            Ok(query) => render(&context, store, &query),
            Err(mistake) => page::mistaken(&context, uri.path(), &mistake),
        }
    });
    match answer.await {
        Ok(Answer::Page(page)) => Html(page).into_response(),
        Ok(Answer::Mistaken(page)) => (StatusCode::BAD_REQUEST, Html(page)).into_response(),
        Ok(Answer::Missing(page)) => (StatusCode::NOT_FOUND, Html(page)).into_response(),
        Ok(Answer::See(link)) => Redirect::to(&link).into_response(),
        Err(error) => unreadable(&shared, &error),
    }
}

async fn export(State(shared): Site, slot: Caller, uri: Uri, list: fn(&Store, &Query) -> Result<Response>) -> Response {
    let query = match uri.query().unwrap_or_default().parse::<Query>() {
        Ok(query) => query,
        Err(mistake) => return Refused::new(Reason::Malformed, mistake).into_response(),
    };
    let answer = shared.reader.read_store(&slot, move |store| list(store, &query));
    answer.await.unwrap_or_else(|error| unreadable(&shared, &error))
}

async fn metrics(State(shared): Site, slot: Caller) -> Response {
    let own = shared.clone();
    let text = shared.reader.read(&slot, move |overview, _, config| {
        let overview = overview.inspect_err(|error| own.log_refusal(&format!("cannot count the fleet: {error:#}")));
        own.monitor.metrics(overview.ok(), config)
    });
    match text.await {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => unreadable(&shared, &error),
    }
}

fn unreadable(shared: &Shared, error: &anyhow::Error) -> Response {
    let message = format!("cannot show the fleet: {error:#}");
    shared.log_refusal(&message);
    shared.count(Refused::new(Reason::Unavailable, message)).into_response()
}

async fn health(State(shared): Site) -> Response {
    match shared.monitor.illness() {
        None => Json(json!({ "status": "ok" })).into_response(),
        Some(cause) => {
            (StatusCode::SERVICE_UNAVAILABLE, Json(json!({ "status": "failing", "cause": cause }))).into_response()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::fuzz::target!(fuzz_authorization, "Basic dXNlcjp0b2tlbg==", |text| {
        let headers = HeaderMap::from_iter(text.parse().ok().map(|value| (AUTHORIZATION, value)));
        bearer(&headers).or_else(|| password(&headers)).is_some()
    });
}
