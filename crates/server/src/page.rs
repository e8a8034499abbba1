//! Serves the web page's files, which are embedded in the binary.

use axum::{
    http::{Method, Uri, header},
    response::{IntoResponse, Response},
};
use include_dir::{Dir, include_dir};

use crate::error::{ApiError, Result};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/page/public");

/// The page's content security policy.
///
/// The page displays text from models and tools. Even if a bug caused that text to be parsed as
/// markup, this policy would stop it from running scripts or contacting other origins.
/// Stored images need the token, so the page fetches them and shows them from `blob:` addresses.
const POLICY: &str = "default-src 'self'; img-src 'self' blob:; base-uri 'none'; \
    form-action 'none'; object-src 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(crate) async fn file(method: Method, uri: Uri) -> Result<Response> {
    let name = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        name => name,
    };
    let file = FILES.get_file(name).filter(|_| method == Method::GET || method == Method::HEAD);
    let file = file.ok_or_else(|| ApiError::not_found("such route; /openapi.json lists them"))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok((headers, file.contents()).into_response())
}
