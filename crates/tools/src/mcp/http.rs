//! The streamable HTTP transport for MCP servers.

use std::collections::BTreeMap;

use abide_process::unblock;
use abide_runner::ToolError;
use reqwest::{
    StatusCode, Url,
    header::{HeaderName, HeaderValue},
    redirect::{Action, Attempt, Policy},
};
use rmcp::{
    service::ClientLifecycleMode,
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio_util::sync::CancellationToken;

use super::{Link, unmatched::CheckedClient};

const MAX_REDIRECTS: usize = 5;

pub(super) async fn link(
    url: &str,
    headers: &BTreeMap<String, String>,
    mode: ClientLifecycleMode,
) -> Result<Link, ToolError> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("its url must be a valid http:// or https:// address")?;
    let headers = headers.iter().map(header).collect::<Result<_, _>>()?;
    // A new session may have other tools, so the client starts it and checks the tool again.
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers)
        .reinit_on_expired_session(false);
    let client = unblock(move || client(&url)).await?;
    let transport = StreamableHttpClientTransport::with_client(CheckedClient(client), config);
    Ok(Link::new(transport, mode, CancellationToken::new()))
}

fn header((name, value): (&String, &String)) -> Result<(HeaderName, HeaderValue), String> {
    let (Ok(name), Ok(mut value)) = (name.parse(), HeaderValue::from_str(value.trim())) else {
        return Err(format!("its header {name:?} has a character that HTTP does not allow"));
    };
    value.set_sensitive(true);
    Ok((name, value))
}

/// Builds the HTTP client. Blocks while it loads the system's certificates.
fn client(url: &Url) -> reqwest::Result<reqwest::Client> {
    // Idle connections are not pooled, because a call that fails on a stale connection cannot be
    // sent again.
    abide_http::client(url, |it| it.redirect(Policy::custom(redirect)).pool_max_idle_per_host(0))
}

/// Follows redirects such as `/mcp` to `/mcp/`, unless that would send the headers to another
/// origin or drop the request body.
fn redirect(attempt: Attempt<'_>) -> Action {
    let keeps_body =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let is_same_origin =
        attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if keeps_body && is_same_origin && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
