//! Tells text from binary data, and decodes it.

use encoding_rs::UTF_8;

/// How far into a file to look for a NUL, as git does.
const SNIFF_BYTES: usize = 8000;

/// Whether `bytes` are something other than UTF-8 or a single-byte encoding.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(SNIFF_BYTES)].contains(&0)
}

/// A file's text without its byte-order mark, or `None` if it is binary.
pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    // A byte order mark overrides UTF-8. UTF-16 text is full of NULs, but is not binary.
    let (text, encoding, _) = UTF_8.decode(bytes);
    (encoding != UTF_8 || !is_binary(bytes)).then(|| text.into_owned())
}
