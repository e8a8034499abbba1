//! The extra headers that a user sets for a provider.

use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};

/// The headers whose values are public names, which ordinary files may also contain.
const PUBLIC: &[&str] = &[
    "accept",
    "anthropic-beta",
    "anthropic-version",
    "content-type",
    "http-referer",
    "openai-beta",
    "user-agent",
    "x-title",
];

/// The words that make a header's value a secret, whatever the value is.
const CREDENTIAL_WORDS: &[&str] =
    &["auth", "cookie", "credential", "jwt", "key", "pass", "secret", "session", "sign", "token"];

/// Parses headers that are written one to a line as `Name: value`.
///
/// An error completes a sentence about the variable. It never quotes the text, which is secret.
pub(crate) fn parse(text: &str) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (number, header) in lines(text) {
        let problem = |what: &str| format!("{what} on line {number}");
        let (name, value) = header.ok_or_else(|| problem("has no colon"))?;
        let name = HeaderName::try_from(name).map_err(|_| problem("has an invalid name"))?;
        if name == CONTENT_LENGTH || name == TRANSFER_ENCODING {
            return Err(problem("has a header that only abide may set"));
        }
        let mut value =
            HeaderValue::try_from(value).map_err(|_| problem("has an invalid value"))?;
        value.set_sensitive(true);
        headers.try_append(name, value).map_err(|_| problem("has one header too many"))?;
    }
    Ok(headers)
}

/// Returns the secret values in `text`, without any scheme such as `Bearer`.
pub(crate) fn secrets(text: &str) -> impl Iterator<Item = &str> {
    let headers = lines(text).filter_map(|(_, header)| header);
    let secret = headers.filter(|(name, value)| is_secret(&name.to_lowercase(), value));
    secret.map(|(_, value)| without_scheme(value))
}

fn without_scheme(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, rest)) if matches!(&*scheme.to_lowercase(), "basic" | "bearer") => {
            rest.trim_start()
        }
        _ => value,
    }
}

/// Gateways also take labels, such as an application's name, which the repository contains too.
fn is_secret(name: &str, value: &str) -> bool {
    let is_label = !CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
        && value.chars().all(|c| c.is_alphabetic() || "-_./ ".contains(c))
        && without_scheme(value) == value;
    !is_label && !PUBLIC.contains(&name)
}

/// Returns the number of each line that is not blank or a comment, with its name and value.
fn lines(text: &str) -> impl Iterator<Item = (usize, Option<(&str, &str)>)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(number, line)| {
        (number, line.split_once(':').map(|(name, value)| (name.trim_end(), value.trim_start())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_not_a_secret() {
        let text = "Helicone-Property-App: billing-service\nUser-Agent: abide/1\n\
                    Helicone-Auth: Bearer onlyletters\nx-gateway: 9f8a7b6c";
        assert_eq!(Vec::from_iter(secrets(text)), ["onlyletters", "9f8a7b6c"]);
    }
}
