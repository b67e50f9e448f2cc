//! What a browser gets in place of a refusal's JSON or an empty 404: a page that says how to go on.

use axum::{
    Extension,
    extract::Request,
    http::{
        StatusCode, Uri,
        header::{ACCEPT, CONTENT_LENGTH},
    },
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};

use crate::{collector::page, hardware::Text};

/// Goes with a response that refuses, as one of its extensions.
#[derive(Clone)]
pub struct Explanation(pub Text);

pub async fn explain(request: Request, next: Next) -> Response {
    let wants_html =
        request.headers().get(ACCEPT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains("html"));
    let uri = request.uri().clone();
    let mut response = next.run(request).await;
    let Some(Explanation(text)) = response.extensions_mut().remove().filter(|_| wants_html) else { return response };
    let heading = match response.status() {
        StatusCode::UNAUTHORIZED => "Sign in with a read token",
        StatusCode::NOT_FOUND => "No such page",
        _ => "The fleet cannot be shown",
    };
    let Ok(page) = page::refusal(heading, text.as_str(), uri.path()) else { return response };
    let (mut parts, html) = (response.into_parts().0, Html(page).into_response().into_parts());
    parts.headers.remove(CONTENT_LENGTH);
    parts.headers.extend(html.0.headers);
    Response::from_parts(parts, html.1)
}

/// For an address that no route takes. One with a slash too many leads to the same without it.
pub async fn not_found(uri: Uri) -> Response {
    match uri.path().strip_suffix('/').and_then(|path| path.rsplit('/').next()).filter(|last| !last.is_empty()) {
        Some(last) => {
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            Redirect::to(&format!("../{last}{query}")).into_response()
        }
        None => {
            let text = format!("there is no page at {}", Text::excerpt(uri.path()));
            (StatusCode::NOT_FOUND, Extension(Explanation(text.into()))).into_response()
        }
    }
}
