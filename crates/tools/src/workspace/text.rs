//! Detects binary files and decodes text files.

use encoding_rs::UTF_8;

/// The number of leading bytes that are searched for a NUL. Git uses the same number.
const SNIFF_BYTES: usize = 8000;

/// Returns whether `bytes` look like something other than UTF-8 or a single-byte encoding.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(SNIFF_BYTES)].contains(&0)
}

/// Decodes a file's text and removes any byte order mark. Returns `None` if the file is binary.
pub(super) fn decode(bytes: &[u8]) -> Option<String> {
    // A byte order mark overrides UTF-8. UTF-16 text is full of NULs, but is not binary.
    let (text, encoding, _) = UTF_8.decode(bytes);
    (encoding != UTF_8 || !is_binary(bytes)).then(|| text.into_owned())
}
