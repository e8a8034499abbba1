//! Tells text from binary data, and decodes it.

/// How far into a file to look for a NUL, as git does.
const SNIFF_BYTES: usize = 8000;

/// Whether `bytes` are something other than UTF-8 or a single-byte encoding.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(SNIFF_BYTES)].contains(&0)
}

/// A file's text without its byte-order mark, or `None` if it is binary.
pub(super) fn decode(bytes: Vec<u8>) -> Option<String> {
    match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => Some(utf16(rest, u16::from_le_bytes)),
        [0xfe, 0xff, rest @ ..] => Some(utf16(rest, u16::from_be_bytes)),
        all if is_binary(all) => None,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Some(String::from_utf8_lossy(rest).into_owned()),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16_lossy(&units)
}
