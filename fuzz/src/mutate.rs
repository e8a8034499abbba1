//! A mutator that works on lines and tokens.
//!
//! Changing a single byte nearly always causes a syntax error, so the input never reaches the
//! validation that follows parsing.

use std::{ops::Range, sync::LazyLock};

use fastrand::Rng;
use regex::bytes::Regex;

/// Boundary values to substitute for tokens.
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
    // `serde_json` treats this key specially.
    r#""$serde_json::private::RawValue""#,
];

/// Mutates the first `size` bytes of `data`, and returns the new size.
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

/// Replaces, inserts or deletes a line, token or member. Returns `None` to let libFuzzer mutate.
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
