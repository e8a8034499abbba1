//! Tells words, numbers, paths and placeholders from text that may be a secret.
//!
//! A value that is redacted by mistake disappears from all the source code that an agent reads, so
//! these tests recognise what programmers commonly write.

use std::iter;

const MAX_WORD_LETTERS: usize = 13;
/// The length of the largest 64-bit number.
const MAX_NUMBER_DIGITS: usize = 20;

/// The default passwords of common services, apart from those in [`STUB_WORDS`].
const DEFAULT_PASSWORDS: &str = "guest mariadb minioadmin mongo mysql postgres postgresql redis";
/// The words that stub values are made of, as in `my-secret-key` or `not-needed`.
const STUB_WORDS: &str = "a access admin api app auth client database db default dev development \
    dummy example fake key lm local me my needed no none not pass password required root sample \
    secret sk some studio test testing the token user value";
/// The extensions of files that a variable such as `TLS_KEY` may name.
const FILE_EXTENSIONS: &str = "asc crt der gpg jks json key p12 p8 pem pfx pub txt yaml yml";

/// Returns whether `word` is in a list of words that are separated by spaces, ignoring case.
pub(super) fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Returns the runs of letters and digits in `text`.
fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

/// Splits `text` into words and numbers: `db_userId2` has `db`, `user`, `Id` and `2`.
pub(super) fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let is_boundary = |pair: &[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    runs(text).flat_map(move |mut rest| {
        iter::from_fn(move || {
            let end = rest.as_bytes().windows(2).position(is_boundary);
            let piece;
            (piece, rest) = rest.split_at(end.map_or(rest.len(), |at| at + 1));
            (!piece.is_empty()).then_some(piece)
        })
    })
}

/// Returns whether `letters` could be one or more words, in lower case, upper case or title case.
fn is_pronounceable(letters: &str) -> bool {
    let lower = letters.to_ascii_lowercase();
    let has_one_case = letters.bytes().all(|byte| byte.is_ascii_uppercase())
        || letters.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
    lower.bytes().all(|byte| byte.is_ascii_lowercase())
        && has_one_case
        && lower.split(['a', 'e', 'i', 'o', 'u', 'y']).all(|consonants| consonants.len() <= 4)
        && lower.matches(['j', 'q', 'x', 'z']).count() <= 1 + lower.len() / 16
}

fn is_word(value: &str) -> bool {
    value.len() <= MAX_WORD_LETTERS && is_pronounceable(value)
}

/// Returns whether `value` reads like `postgres` or `development`, which any text might contain.
pub(super) fn is_ordinary_word(value: &str) -> bool {
    is_word(value) && value.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Returns whether `value` looks generated, unlike `created_at`, `userIdV2` or `report-2024.csv`.
pub(super) fn looks_random(value: &str) -> bool {
    let (mut in_words, mut other) = (0, 0);
    for run in runs(value).filter(|run| !run.bytes().all(|byte| byte.is_ascii_digit())) {
        let is_hex = run.len() >= 8 && run.bytes().all(|byte| byte.is_ascii_hexdigit());
        let numbers = pieces(run).filter(|it| it.starts_with(|c: char| c.is_ascii_digit())).count();
        if is_hex || run.len() >= 16 && (numbers >= 3 || pieces(run).count() * 3 > run.len()) {
            return true;
        }
        let is_word = |piece: &&str| piece.len() >= run.len().min(3) && is_pronounceable(piece);
        let letters: usize = pieces(run).filter(is_word).map(str::len).sum();
        (in_words, other) = (in_words + letters, other + run.len() - letters);
    }
    other > in_words
}

/// Returns whether `value` is a word, a number, a path or a placeholder.
pub(super) fn is_plain(value: &str) -> bool {
    is_word(value) || is_number(value) || is_path(value) || is_placeholder(value)
}

/// Returns whether `value` is a name for a secret in code, such as `db_password` or `config.token`.
pub(super) fn is_identifier(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_.".contains(&byte))
        && (pieces(value).count() <= 2 || value.contains('.'))
        && pieces(value).last().is_some_and(|last| is_among(last, "key password secret token"))
}

/// Returns whether `value` is empty, turns an option on or off, or only refers to a variable.
pub(super) fn is_reference_or_switch(value: &str) -> bool {
    let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    let name = name.or_else(|| value.strip_prefix('$'));
    value.is_empty()
        || is_among(value, "0 1 false no none null off on true yes")
        || name.is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'))
}

/// Accepts dates, versions, IP addresses and durations too.
pub(super) fn is_number(value: &str) -> bool {
    let number = value.strip_suffix("ms").or_else(|| value.strip_suffix(['s', 'm', 'h', 'd']));
    let number = number.unwrap_or(value);
    number.len() <= MAX_NUMBER_DIGITS
        && number.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,:_".contains(&byte))
}

fn is_path(value: &str) -> bool {
    // Base64 can also start with a slash, so an absolute path must continue with a word.
    let top = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    let is_relative = value.contains('/') && !value.contains(|c: char| c.is_ascii_digit());
    ["./", "../", "~/", "$HOME/"].iter().any(|start| value.starts_with(start))
        || value.get(1..3) == Some(":\\")
        || top.is_some_and(|top| top.len() >= 3 && is_ordinary_word(top))
        || value.rsplit_once('.').is_some_and(|(_, last)| is_among(last, FILE_EXTENSIONS))
        || (top.is_some() || is_relative) && !looks_random(value)
}

fn is_placeholder(value: &str) -> bool {
    let contains_pair = |(open, close): &(&str, &str)| {
        value.split_once(open).is_some_and(|(_, rest)| rest.contains(close))
    };
    let is_enclosed = |(open, close): &(char, char)| {
        value.starts_with(*open) && value.ends_with(*close) && !value.contains('"')
    };
    let is_variable = value.strip_prefix('$').is_some_and(|name| {
        name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') && !looks_random(name)
    });
    is_variable
        || [("${", "}"), ("$(", ")"), ("{{", "}}")].iter().any(contains_pair)
        || [('<', '>'), ('[', ']'), ('{', '}'), ('%', '%')].iter().any(is_enclosed)
        || ["...", "***", "xxxxx", "XXXXX", "EXAMPLE"].iter().any(|mark| value.contains(mark))
        || value.is_ascii() && pieces(value).all(|piece| is_among(piece, STUB_WORDS))
        || is_well_known(value)
        || is_instruction(value) && !looks_random(value)
}

/// Returns whether `value` asks the reader to fill it in, as `your-key-here` does and
/// `Winter-is-here` does not.
fn is_instruction(value: &str) -> bool {
    let has = |list: &str| pieces(value).any(|piece| is_among(piece, list));
    has("changeme fixme placeholder todo")
        || has("change here insert replace your")
            && has("apikey it key me pass password prod production secret this token value")
}

/// Returns whether `value` is common in source code and protects nothing: a default such as
/// `postgres`, a test value such as `test123`, or a header's name such as `X-CSRF-Token`.
pub(super) fn is_well_known(value: &str) -> bool {
    let stem = value.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_header = value.starts_with("X-")
        && value.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
        && pieces(value).last().is_some_and(|last| is_among(last, "key secret token"));
    is_header
        || is_among(value, STUB_WORDS)
        || is_among(value, DEFAULT_PASSWORDS)
        || is_among(stem, "dummy example fake sample test testing")
            && "1234567890".starts_with(&value[stem.len()..])
}
