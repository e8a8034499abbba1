//! Mutation by lines and tokens.
//!
//! A changed byte nearly always breaks the syntax, and so never reaches the rules behind it.

use std::{ops::Range, sync::LazyLock};

use fastrand::Rng;
use regex::bytes::Regex;

/// Values at the edges of what a field may hold.
const VALUES: &[&str] = &[
    "null",
    "true",
    "0",
    "1",
    "2",
    "-1",
    "0.5",
    "1e999",
    "4294967295",
    "4611686018427387904",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "[]",
    "{}",
    r#""""#,
    r#""\u0000\u001b\n""#,
    r#""\ud83d""#,
    // `serde_json` gives this key a meaning of its own.
    r#""$serde_json::private::RawValue""#,
];

/// Changes the first `size` bytes of `data`, and returns their new count.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    match splice(&data[..size], &mut rng).filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// `None` leaves the change to libFuzzer.
fn splice(input: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u).+\n+").unwrap());
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u)"([^"\\\n]|\\.)*"|[\w.-]+|\{\}|\[\]"#).unwrap());
    static MEMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u)"\w+":("[^"\n]*"|\w+),"#).unwrap());

    let kind = [&LINE, &TOKEN, &TOKEN, &TOKEN, &MEMBER].get(rng.usize(..7))?.to_owned();
    let spans: Vec<Range<usize>> = kind.find_iter(input).map(|found| found.range()).collect();
    let (mut target, source) = (rng.choice(&spans)?.clone(), &input[rng.choice(&spans)?.clone()]);
    let replacement = match (kind.as_str() == TOKEN.as_str(), rng.u8(..16)) {
        (true, 0) => format!("\"{}\"", "x".repeat(rng.usize(511..=513))).into_bytes(),
        (true, 1) => [b"[", b"]"].map(|bracket| bracket.repeat(63)).join(source),
        (true, 2..9) => rng.choice(VALUES)?.as_bytes().to_vec(),
        (true, _) => source.to_vec(),
        (false, 0..6) => Vec::new(),
        (false, _) => {
            target.end = target.start;
            source.to_vec()
        }
    };
    Some([&input[..target.start], &replacement, &input[target.end..]].concat())
}
