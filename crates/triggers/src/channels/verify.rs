//! Verifies that a delivery's sender knows the channel's secret.
//!
//! Signatures are computed over the raw body, and all comparisons take constant time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::delivery::Delivery;

/// The maximum difference between a signed timestamp and the current time.
const WINDOW: Duration = Duration::from_secs(5 * 60);
/// The prefix of a Standard Webhooks secret. The rest of the secret is the key, in base64.
const STANDARD_PREFIX: &str = "whsec_";

/// The reason why a delivery failed verification.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unverified {
    #[error("the header {0} is missing")]
    Missing(String),
    #[error("the header {0} does not match the channel's secret")]
    Mismatch(String),
    #[error("the signed timestamp is more than five minutes from this server's clock")]
    Stale,
}

pub(super) type Result<T = ()> = std::result::Result<T, Unverified>;

/// Checks that `header` contains the body's HMAC-SHA256 in hex, with an optional `sha256=` prefix.
pub(super) fn body(delivery: &Delivery, header: &str, secret: &str) -> Result {
    let given = require(delivery, header)?;
    let given = hex::decode(given.strip_prefix("sha256=").unwrap_or(given)).unwrap_or_default();
    matches(header, &given, &hmac(secret.as_bytes(), &[&delivery.body]))
}

/// Returns the header value that [`body`] accepts.
pub(super) fn sign_body(body: &[u8], secret: &str) -> String {
    format!("sha256={}", hex::encode(hmac(secret.as_bytes(), &[body])))
}

/// Checks that `header` contains the secret itself.
pub(super) fn token(delivery: &Delivery, header: &str, secret: &str) -> Result {
    matches(header, require(delivery, header)?.as_bytes(), secret.as_bytes())
}

/// Checks that `Authorization` contains the secret as a bearer token.
pub(super) fn bearer(delivery: &Delivery, secret: &str) -> Result {
    const HEADER: &str = "Authorization";
    let given = require(delivery, HEADER)?.split_once(' ');
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    matches(HEADER, given.map_or("", |(_, token)| token.trim()).as_bytes(), secret.as_bytes())
}

/// Checks Slack's signature, which covers a timestamp and the body.
pub(super) fn slack(delivery: &Delivery, secret: &str, now: SystemTime) -> Result {
    const HEADER: &str = "X-Slack-Signature";
    let timestamp = require(delivery, "X-Slack-Request-Timestamp")?;
    let given = require(delivery, HEADER)?.strip_prefix("v0=");
    let given = given.and_then(|given| hex::decode(given).ok()).unwrap_or_default();
    let signed: [&[u8]; 4] = [b"v0:", timestamp.as_bytes(), b":", &delivery.body];
    matches(HEADER, &given, &hmac(secret.as_bytes(), &signed))?;
    is_recent(timestamp, now)
}

/// Checks a Standard Webhooks signature, which covers an id, a timestamp and the body. If the
/// header has several signatures, one match is enough.
pub(super) fn standard(delivery: &Delivery, secret: &str, now: SystemTime) -> Result {
    const HEADER: &str = "webhook-signature";
    let given = require(delivery, HEADER)?;
    let (id, timestamp) =
        (require(delivery, "webhook-id")?, require(delivery, "webhook-timestamp")?);
    let key = standard_key(secret).unwrap_or_else(|| secret.into());
    let expected = hmac(&key, &[id.as_bytes(), b".", timestamp.as_bytes(), b".", &delivery.body]);
    let mut given =
        given.split(' ').filter_map(|one| STANDARD.decode(one.strip_prefix("v1,")?).ok());
    if !given.any(|given| matches(HEADER, &given, &expected).is_ok()) {
        return Err(Unverified::Mismatch(HEADER.to_owned()));
    }
    is_recent(timestamp, now)
}

/// Returns the key in `secret`, if the secret has the Standard Webhooks format.
pub(super) fn standard_key(secret: &str) -> Option<Vec<u8>> {
    STANDARD.decode(secret.strip_prefix(STANDARD_PREFIX)?).ok().filter(|key| !key.is_empty())
}

fn require<'d>(delivery: &'d Delivery, header: &str) -> Result<&'d str> {
    delivery.header(header).ok_or_else(|| Unverified::Missing(header.to_owned()))
}

fn matches(header: &str, given: &[u8], expected: &[u8]) -> Result {
    // Compare fixed-length digests, so that timing does not reveal the secret's length.
    let is_same = Sha256::digest(given)[..].ct_eq(&Sha256::digest(expected)[..]);
    if is_same.into() { Ok(()) } else { Err(Unverified::Mismatch(header.to_owned())) }
}

fn is_recent(timestamp: &str, now: SystemTime) -> Result {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    match timestamp.parse::<u64>() {
        Ok(then) if then.abs_diff(now) <= WINDOW.as_secs() => Ok(()),
        _ => Err(Unverified::Stale),
    }
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part));
    mac.finalize().into_bytes().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    // The signatures here were made with Python's `hmac`.
    const BODY: &str = r#"{"n": "é"}"#;
    const THEN: u64 = 1_700_000_000;

    fn delivery(headers: &[(&'static str, &str)], body: &str) -> Delivery {
        let parse = |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        Delivery { headers: headers.iter().map(parse).collect(), body: body.to_owned().into() }
    }

    fn at(seconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn a_signature_covers_every_byte_of_the_body() {
        let signature = "sha256=4fc43cbf9bc8c521c1ae12105fc1155b0864f0b74e38d52e89699d5f6d62028e";
        let check = |signature, text| body(&delivery(&[("x", signature)], text), "x", "key");
        assert_eq!(check(signature, BODY), Ok(()));
        assert!(check(signature, r#"{"n":"é"}"#).is_err());
        for wrong in [&signature[..69], "sha256=", "sha256=zz", ""] {
            assert!(check(wrong, BODY).is_err(), "{wrong}");
        }
    }

    #[test]
    fn slacks_window_is_five_minutes_each_way() {
        let signature = "v0=7324265cac586944cd68f9a64ca50892e20e823183d60723b31b65c2320e64cd";
        let sent = |timestamp| {
            let headers =
                [("x-slack-signature", signature), ("x-slack-request-timestamp", timestamp)];
            delivery(&headers, BODY)
        };
        for (now, expected) in [
            (THEN + 300, Ok(())),
            (THEN - 300, Ok(())),
            (THEN + 301, Err(Unverified::Stale)),
            (THEN - 301, Err(Unverified::Stale)),
        ] {
            assert_eq!(slack(&sent("1700000000"), "key", at(now)), expected);
        }
        assert!(slack(&sent("1700000001"), "key", at(THEN)).is_err());
    }

    #[test]
    fn a_standard_signature_covers_its_id_and_may_be_one_of_several() {
        let signatures = "v1,AAAA v1,JbBIiNz/MHH/5fxpvDD+Y5mbUf2KETIVQPGw8MWy+bo=";
        let check = |id, now| {
            let signed = ("webhook-signature", signatures);
            let headers = [signed, ("webhook-id", id), ("webhook-timestamp", "1700000000")];
            standard(&delivery(&headers, BODY), "whsec_a2V5", at(now))
        };
        assert_eq!(check("one", THEN + 300), Ok(()));
        assert!(check("two", THEN).is_err());
        assert_eq!(check("one", THEN + 301), Err(Unverified::Stale));
    }
}
