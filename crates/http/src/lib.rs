//! What abide's HTTP clients have in common.
//!
//! It is for abide's own crates, and any release may change it.

use std::{
    error::Error,
    io, iter,
    net::IpAddr,
    time::{Duration, SystemTime},
};

use reqwest::{Client, ClientBuilder, header::HeaderMap, redirect, retry};
use url::{Host, Url};

/// A client for the server at `url`, as `adjust` leaves it. It blocks while it reads the system's
/// certificates.
///
/// It sends each request once, and follows no redirect, which would take keys and conversations to
/// a place that nobody chose.
#[doc(hidden)]
pub fn client(
    url: &Url,
    adjust: impl Fn(ClientBuilder) -> ClientBuilder,
) -> reqwest::Result<Client> {
    // This fails only if the program has chosen a provider of its own, which then serves.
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
        // A proxy may need certificates, but a machine that has none can still speak plain HTTP.
        _ => builder().build().or_else(|_| without_certificates()),
    }
}

/// Whether `url` names this machine, which a proxy would take to mean its own.
#[doc(hidden)]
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

/// The error at the bottom, which says what happened. Those above it only say "request failed",
/// and quote the URL.
#[doc(hidden)]
pub fn root_cause(error: &reqwest::Error) -> &(dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}

/// The errors beneath `error`, outermost first.
#[doc(hidden)]
pub fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    iter::successors(error.source(), |&error| {
        // An `io::Error`'s `source` skips the error that it wraps.
        match error.downcast_ref().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
}

/// The text of a header, less any white space around it.
#[doc(hidden)]
pub fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// Reads `retry-after-ms`, or else `retry-after` as seconds or as a date.
#[doc(hidden)]
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let number = |name, per_second: f64| {
        let count: f64 = header(headers, name)?.parse().ok()?;
        let wait = Duration::try_from_secs_f64(count / per_second).unwrap_or(Duration::MAX);
        (count >= 0.0 && count.is_finite()).then_some(wait)
    };
    let date = |name| httpdate::parse_http_date(header(headers, name)?).ok();
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(|| {
        // Counting from the server's own time makes a wrong clock here harmless.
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
