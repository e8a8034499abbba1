//! Parses and validates a script file.

use std::num::NonZeroU64;

use abide_core::Usage;
use encoding_rs::UTF_8;
use serde::Deserialize;
use toml::{Spanned, Table};

const VERSION: u64 = 1;

/// The version, which is parsed first so that a newer file is rejected for its version and not for
/// its unknown keys.
#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<u64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: Option<u64>,
    #[serde(default)]
    conversation: Vec<Spanned<Conversation>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Conversation {
    pub(super) system: String,
    pub(super) prompt: String,
    pub(super) turn: Option<NonZeroU64>,
    pub(super) verbatim: bool,
    /// The replies. This key is required, and an empty list makes the first request fail.
    reply: Option<Vec<Spanned<ScriptedReply>>>,
}

impl Conversation {
    /// Returns the next reply, after `given` replies have already been sent.
    pub(super) fn reply_after(&self, mut given: u64) -> Option<&ScriptedReply> {
        for reply in self.reply.iter().flatten().map(Spanned::get_ref) {
            match reply.repeat {
                Repeat::Times(times) if given >= times.get() => given -= times.get(),
                _ => return Some(reply),
            }
        }
        None
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ScriptedReply {
    pub(super) text: String,
    pub(super) calls: Vec<ScriptedCall>,
    /// If this is set, the request is rejected with this message instead of receiving a reply.
    pub(super) error: Option<String>,
    pub(super) delay_ms: u64,
    pub(super) usage: Option<ScriptedUsage>,
    repeat: Repeat,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScriptedCall {
    pub(super) name: String,
    pub(super) input: Option<ScriptedInput>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "`input` must be a table of arguments, or their JSON as text")]
pub(super) enum ScriptedInput {
    Table(Table),
    /// JSON text as a provider would send it. Unlike a table, it can contain null or be malformed.
    Json(String),
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ScriptedUsage {
    input_tokens: u64,
    output_tokens: u64,
}

impl From<ScriptedUsage> for Usage {
    fn from(ScriptedUsage { input_tokens, output_tokens }: ScriptedUsage) -> Self {
        Self::new(input_tokens, output_tokens)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
enum Repeat {
    Times(NonZeroU64),
    Forever,
}

impl Default for Repeat {
    fn default() -> Self {
        Self::Times(NonZeroU64::MIN)
    }
}

impl TryFrom<toml::Value> for Repeat {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        if value.as_str() == Some("forever") {
            return Ok(Self::Forever);
        }
        let times = value.as_integer().and_then(|times| NonZeroU64::new(times.try_into().ok()?));
        times.map(Self::Times).ok_or("`repeat` must be a count of 1 or more, or \"forever\"")
    }
}

pub(super) struct ParseError {
    pub(super) line: usize,
    pub(super) problem: String,
}

impl ParseError {
    fn at(source: &[u8], offset: usize, problem: &str) -> Self {
        let line = 1 + source.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self { line, problem: problem.replace(char::is_control, " ") }
    }
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Conversation>, ParseError> {
    let source = decode(bytes)?;
    let error_at = |offset, problem: &str| ParseError::at(source.as_bytes(), offset, problem);
    let invalid =
        |error: toml::de::Error| error_at(error.span().unwrap_or(0..0).start, error.message());

    let header: Header = toml::from_str(&source).map_err(invalid)?;
    if let Some(version) = header.version.filter(|version| *version.get_ref() > VERSION) {
        let problem = format!("this abide supports scripts up to version {VERSION}; upgrade it");
        return Err(error_at(version.span().start, &problem));
    }

    let file: File = toml::from_str(&source).map_err(invalid)?;
    if file.conversation.is_empty() {
        return Err(error_at(0, "a script needs at least one [[conversation]]"));
    }
    for conversation in &file.conversation {
        let Some(replies) = &conversation.get_ref().reply else {
            let problem = "this conversation needs at least one [[conversation.reply]]";
            return Err(error_at(conversation.span().start, problem));
        };
        let is_both =
            |it: &ScriptedReply| it.error.is_some() && !(it.text.is_empty() && it.calls.is_empty());
        if let Some(both) = replies.iter().find(|it| is_both(it.get_ref())) {
            return Err(error_at(
                both.span().start,
                "a reply with `error` cannot have `text` or `calls`",
            ));
        }
        let earlier = &replies[..replies.len().saturating_sub(1)];
        if let Some(repeating) = earlier.iter().find(|it| it.get_ref().repeat == Repeat::Forever) {
            let problem = "this reply repeats forever, so it must be the last in its conversation";
            return Err(error_at(repeating.span().start, problem));
        }
    }
    Ok(file.conversation.into_iter().map(Spanned::into_inner).collect())
}

/// Decodes UTF-8, or UTF-16 if a byte order mark identifies it, and normalises line endings.
fn decode(bytes: &[u8]) -> Result<String, ParseError> {
    const REPLACEMENT: char = char::REPLACEMENT_CHARACTER;
    let (text, _, has_invalid_bytes) = UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    if !has_invalid_bytes {
        return Ok(text);
    }
    // Skip any U+FFFD that the file really contains before its first invalid byte.
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let first = text.match_indices(REPLACEMENT).nth(valid.matches(REPLACEMENT).count());
    let problem = "this line contains invalid bytes; save the file as UTF-8";
    Err(ParseError::at(text.as_bytes(), first.map_or(0, |(at, _)| at), problem))
}
