//! A server that is reached by streamable HTTP.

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

use super::Link;

const MAX_REDIRECTS: usize = 5;

pub(super) async fn link(
    url: &str,
    headers: &BTreeMap<String, String>,
    mode: ClientLifecycleMode,
) -> Result<Link, ToolError> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("its url must be a valid http:// or https:// address")?;
    let headers = headers.iter().map(header).collect::<Result<_, _>>()?;
    let config =
        StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    let client = unblock(move || client(&url)).await?;
    let transport = StreamableHttpClientTransport::with_client(client, config);
    Ok(Link::new(transport, mode, CancellationToken::new()))
}

fn header((name, value): (&String, &String)) -> Result<(HeaderName, HeaderValue), String> {
    let (Ok(name), Ok(mut value)) = (name.parse(), HeaderValue::from_str(value.trim())) else {
        return Err(format!("its header {name:?} has a character that HTTP does not allow"));
    };
    value.set_sensitive(true);
    Ok((name, value))
}

/// Blocks while it loads the system's certificates.
fn client(url: &Url) -> reqwest::Result<reqwest::Client> {
    // A call that meets a stale connection cannot be sent again, so none is kept.
    abide_http::client(url, |it| it.redirect(Policy::custom(redirect)).pool_max_idle_per_host(0))
}

/// Follows `/mcp` to `/mcp/`, but never takes the headers to another host or drops the body.
fn redirect(attempt: Attempt<'_>) -> Action {
    let keeps_body =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if keeps_body && stays && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
