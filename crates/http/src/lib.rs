//! Shared setup and helpers for abide's HTTP clients.
//!
//! This crate is meant for abide's own crates, and any release may change its API.

use std::{
    error::Error,
    io, iter,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use reqwest::{Client, ClientBuilder, header::HeaderMap, redirect, retry};
use url::{Host, Url};

/// Builds a client for the server at `url`, after applying `adjust` to the builder.
///
/// The client never retries a request. It also never follows a redirect, because that could send
/// API keys and conversations to a host that the user did not choose. Proxies are bypassed if the
/// server is [local](is_local).
///
/// This function blocks while it reads the system's certificates.
///
/// # Errors
///
/// Returns an error if the client cannot be built, for example because `url` uses HTTPS and the
/// system's certificates cannot be loaded.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let url = "http://127.0.0.1:8080".parse()?;
/// let client = abide_http::client(&url, |it| it.connect_timeout(Duration::from_secs(10)))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn client(
    url: &Url,
    adjust: impl Fn(ClientBuilder) -> ClientBuilder,
) -> reqwest::Result<Client> {
    // This fails only if the program has already installed a crypto provider, which is then used.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("abide/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(retry::never());
        adjust(if is_local(url) { builder.no_proxy() } else { builder })
    };
    let without_certificates = || builder().tls_certs_only([]).build();
    match url.scheme() {
        "https" => builder().build(),
        _ if is_local(url) => without_certificates(),
        // An HTTPS proxy needs certificates, but a machine without any can still use plain HTTP.
        _ => builder().build().or_else(|_| without_certificates()),
    }
}

/// Returns whether `url` refers to this machine.
///
/// Requests to such a URL must bypass proxies, because a proxy would resolve it to its own machine.
pub fn is_local(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => {
            return name.trim_end_matches('.').rsplit('.').next() == Some("localhost");
        }
        None => return false,
    };
    address.is_loopback() || address.is_unspecified()
}

/// Returns the innermost cause of `error`, which describes what went wrong.
///
/// The outer errors only report that the request failed, and they include the URL.
pub fn root_cause(error: &reqwest::Error) -> &(dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}

/// Returns the chain of causes of `error`, outermost first.
pub fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(error.source(), |&error| {
        // An `io::Error`'s `source` skips the error that it wraps.
        match error.downcast_ref().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
}

/// Returns the trimmed value of a header, or `None` if it is missing or is not visible ASCII.
pub fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Returns how long the server asked the client to wait before retrying.
///
/// The `retry-after-ms` header takes precedence. Otherwise `retry-after` is read, as either seconds
/// or a date. A date is compared with the response's `date` header, or with `now` if there is none.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let number = |name, per_second: f64| {
        let count: f64 = header(headers, name)?.parse().ok()?;
        let wait = Duration::try_from_secs_f64(count / per_second).unwrap_or(Duration::MAX);
        (count >= 0.0 && count.is_finite()).then_some(wait)
    };
    let date = |name| httpdate::parse_http_date(header(headers, name)?).ok();
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        // Measuring from the server's own time means that a wrong local clock does no harm.
        Some(date("retry-after")?.duration_since(date("date").unwrap_or(now)).unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_local() {
        let is_local = |host| is_local(&Url::parse(&format!("http://{host}")).unwrap());
        for host in
            ["LocalHost.", "a.localhost", "127.0.0.2", "0.0.0.0", "[::1]", "[::ffff:7f00:1]"]
        {
            assert!(is_local(host), "{host}");
        }
        for host in ["localhost.example", "notlocalhost", "192.0.2.1", "[2001:db8::1]"] {
            assert!(!is_local(host), "{host}");
        }
    }
}
