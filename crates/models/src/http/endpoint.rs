//! The URL, the API key and the headers for a provider's requests.

use std::cmp::Reverse;

use abide_http::is_local;
use reqwest::{
    RequestBuilder,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap},
};
use url::Url;

use super::headers;
use crate::Provider;

/// Shorter values are not redacted. They are placeholders for local servers, and would match
/// ordinary words.
const MIN_SECRET_BYTES: usize = 6;

#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(super) provider: Provider,
    pub(super) url: Url,
    key: Option<String>,
    headers: HeaderMap,
    header_secrets: Vec<String>,
}

impl Endpoint {
    /// Validates the base URL, the key and the extra headers, and returns the root of the API.
    ///
    /// Errors never quote a value, because a key may have been put in the wrong variable.
    pub(crate) fn new(
        provider: Provider,
        base_url: Option<&str>,
        key: Option<&str>,
        extra_headers: &str,
    ) -> Result<Self, String> {
        let (key_variable, url_variable) = (provider.key_variable(), provider.base_url_variable());
        let default_url = format!("https://{}", provider.default_host());
        let mut url = parse_base(base_url.unwrap_or(&default_url)).map_err(|problem| {
            format!(
                "{url_variable} {problem}: write it like {default_url} or http://localhost:8080"
            )
        })?;
        url.set_path(&api_root(provider, url.path()));
        let headers = headers::parse(extra_headers).map_err(|problem| {
            let variable = provider.headers_variable();
            format!("{variable} {problem}: write each header on its own line as `Name: value`")
        })?;
        let header_secrets = headers::secrets(extra_headers).map(str::to_owned).collect();
        let needs_key = url.host_str() == Some(provider.default_host())
            && !headers.contains_key(AUTHORIZATION)
            && !headers.contains_key("x-api-key");

        match key {
            None if needs_key => Err(format!(
                "{key_variable} is not set: set it to your key, or set {url_variable} to a server \
                 that does not need a key"
            )),
            Some(key) if !key.bytes().all(|byte| matches!(byte, b' '..=b'~')) => Err(format!(
                "{key_variable} contains a line break or another invalid character: copy the key \
                 again"
            )),
            _ => Ok(Self { provider, url, key: key.map(str::to_owned), headers, header_secrets }),
        }
    }

    /// Returns the endpoint at `path` below this one.
    pub(super) fn join(&self, path: &str) -> Self {
        let mut joined = self.clone();
        joined.url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        joined
    }

    /// Returns the password in a base URL, without percent-decoding it.
    pub(crate) fn password_in(base_url: &str) -> Option<String> {
        parse_base(base_url).ok()?.password().map(str::to_owned)
    }

    pub(super) fn post(&self, client: &reqwest::Client) -> RequestBuilder {
        let mut post = client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        if self.provider == Provider::Anthropic {
            post = post.header("anthropic-version", "2023-06-01");
        }
        let post = match (&self.key, self.provider) {
            (Some(key), Provider::Anthropic) => post.header("x-api-key", key),
            (Some(key), Provider::OpenAi) => post.bearer_auth(key),
            (None, _) => post,
        };
        // An extra header replaces any of these that has the same name.
        post.headers(self.headers.clone())
    }

    /// Returns the URL without its credentials and query, for use in messages.
    pub(super) fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    /// Redacts the key, the headers, and the URL's password and query from a server's message.
    pub(super) fn redact(&self, text: &str) -> String {
        let query = self.url.query().unwrap_or_default().split('&');
        let mut secrets: Vec<_> = (query.filter_map(|pair| Some(pair.split_once('=')?.1)))
            .chain(self.url.password())
            .chain(self.key.as_deref())
            .chain(self.header_secrets.iter().map(String::as_str))
            .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
            .collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"))
    }
}

fn parse_base(base: &str) -> Result<Url, String> {
    if !base.contains("://") {
        // Assume `http` only for this machine. For any other host, it would send the key
        // unencrypted.
        let local = Url::parse(&format!("http://{base}")).ok().filter(is_local);
        return local.ok_or_else(|| "does not begin with https:// or http://".to_owned());
    }
    match Url::parse(base) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err("does not begin with https:// or http://".to_owned()),
        Err(error) => Err(format!("is not a URL ({error})")),
    }
}

/// Returns the path prefix for an API's endpoint, following the convention of the provider's SDK.
fn api_root(provider: Provider, path: &str) -> String {
    let path = path.trim_end_matches('/');
    let whole_endpoint = match provider {
        Provider::Anthropic => path.strip_suffix("/messages"),
        Provider::OpenAi => {
            path.strip_suffix("/chat/completions").or(path.strip_suffix("/responses"))
        }
    };
    let needs_version = match provider {
        Provider::Anthropic => !path.ends_with("/v1"),
        // Compatible servers use prefixes such as `/v1beta/openai`, so add `/v1` only to a bare
        // host.
        Provider::OpenAi => path.is_empty(),
    };
    match whole_endpoint {
        Some(root) => root.to_owned(),
        None if needs_version => format!("{path}/v1"),
        None => path.to_owned(),
    }
}
