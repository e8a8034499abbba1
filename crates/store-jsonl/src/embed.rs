//! Embeds a caller's JSON in a log line, and reads it back.
//!
//! The JSON is normally embedded unchanged, under a key such as `payload`. JSON that would break
//! the line, or the tools that read it, is written as a string under `payloadText` instead.

use std::{
    fs::File,
    io::{BufReader, Read},
    path::PathBuf,
};

use abide_store_api::{Json, Result, StoreError};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, value::RawValue};

use crate::{
    disk::{self, FileStamp, IoContext},
    log_file::RawLine,
};

/// The values of a plain key and of its `…Text` key. Exactly one of them should be set.
pub(crate) type Embedded<J> = (Option<J>, Option<J>);

/// Returns the values to write for `json`, quoting it only if necessary.
pub(crate) fn embed_json(json: &Json) -> Embedded<Json> {
    let text = json.as_str();
    // jq rejects a whole file if it contains an unpaired surrogate.
    let has_surrogate = || text.contains("\\ud") || text.contains("\\uD");
    let needs_quoting = text.as_bytes().contains(&b'\n')
        || text.as_bytes().contains(&b'\r')
        || (has_surrogate() && json.decode::<Value>().is_err());
    if needs_quoting { (None, Some(Value::from(text).into())) } else { (Some(json.clone()), None) }
}

/// Parses the JSON that is quoted in the value of a `…Text` key.
pub(crate) fn unquote(string: &str) -> serde_json::Result<Json> {
    Json::parse(serde_json::from_str::<String>(string)?)
}

/// Deserializes a key that is present as `Some`, even if its value is `null`.
pub(crate) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// The position of a caller's JSON in a log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    /// The zero-based index of the log file.
    file: usize,
    offset: u64,
    size_bytes: u32,
    is_quoted: bool,
}

impl Span {
    /// Returns the position of JSON that was borrowed from `line`. `key` is used in error messages.
    pub(crate) fn locate(
        file: usize,
        line: RawLine<'_>,
        key: &str,
        embedded: Embedded<&RawValue>,
    ) -> Result<Self, String> {
        let (text, is_quoted) = match embedded {
            (Some(plain), None) => (plain.get(), false),
            (None, Some(quoted)) => (quoted.get(), true),
            _ => return Err(format!("a record needs either `{key}` or `{key}Text`")),
        };
        if is_quoted && unquote(text).is_err() {
            return Err(format!("`{key}Text` is not a string of JSON"));
        }
        let offset = line.offset + (text.as_ptr().addr() - line.bytes.as_ptr().addr()) as u64;
        let size_bytes = text.len().try_into().map_err(|_| format!("`{key}` is too large"))?;
        Ok(Self { file, offset, size_bytes, is_quoted })
    }
}

/// Reads the JSON at spans. Reading them in the order in which they were written is fastest.
pub(crate) struct SpanReader<F> {
    /// Maps a file's index to its path and to the stamp that it had when the spans were recorded.
    files: F,
    open: Option<OpenFile>,
}

struct OpenFile {
    index: usize,
    path: PathBuf,
    reader: BufReader<File>,
    position: u64,
}

impl<F: Fn(usize) -> (PathBuf, Option<FileStamp>)> SpanReader<F> {
    pub(crate) fn new(files: F) -> Self {
        Self { files, open: None }
    }

    pub(crate) fn read(&mut self, span: Span) -> Result<Json> {
        let mut open = match self.open.take().filter(|open| open.index == span.file) {
            Some(open) => open,
            None => self.open_file(span.file)?,
        };
        let mut bytes = vec![0; span.size_bytes as usize];
        open.reader
            .seek_relative(span.offset.wrapping_sub(open.position) as i64)
            .and_then(|()| open.reader.read_exact(&mut bytes))
            .doing("read", &open.path)?;
        open.position = span.offset + u64::from(span.size_bytes);
        let path = &self.open.insert(open).path;
        let parse = |text: String| if span.is_quoted { unquote(&text) } else { Json::parse(text) };
        String::from_utf8(bytes).ok().and_then(|text| parse(text).ok()).ok_or_else(|| {
            let problem = format!("the JSON at byte {} has changed since it was read", span.offset);
            StoreError::corrupt(path.display(), problem)
        })
    }

    fn open_file(&self, index: usize) -> Result<OpenFile> {
        let (path, was) = (self.files)(index);
        let file = File::open(&path).doing("open", &path)?;
        let now = FileStamp::of_open(&file, &path)?;
        if !was.is_some_and(|was| was.is_same_file(&now) && was.size_bytes <= now.size_bytes) {
            return disk::changed_while_in_use(&path);
        }
        Ok(OpenFile { index, path, reader: BufReader::with_capacity(1 << 15, file), position: 0 })
    }
}
