//! Decodes a file's bytes into text.

use encoding_rs::UTF_8;

const REPLACEMENT: char = char::REPLACEMENT_CHARACTER;

pub(crate) struct Decoded {
    /// The text, without a byte order mark and with `\n` for every line ending.
    pub(crate) text: String,
    /// The offset in `text` of the first U+FFFD that replaced invalid bytes, if there were any.
    pub(crate) invalid_at: Option<usize>,
}

/// Decodes UTF-8, or UTF-16 if a byte order mark identifies it.
///
/// Returns `None` if the text contains NUL, as binary files and UTF-16 without a mark do.
pub(crate) fn decode(bytes: &[u8]) -> Option<Decoded> {
    let (text, _, has_invalid_bytes) = UTF_8.decode(bytes);
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\x1a']);
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    let invalid_at = has_invalid_bytes.then(|| {
        // Skip any U+FFFD that the file really contains before its first invalid byte.
        let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let first = text.match_indices(REPLACEMENT).nth(valid.matches(REPLACEMENT).count());
        first.map_or(0, |(at, _)| at)
    });
    (!text.contains('\0')).then_some(Decoded { text, invalid_at })
}
