//! Converts between a file's bytes and its text, and detects binary files.

use encoding_rs::{Encoding, UTF_8, UTF_16BE};

use super::FileError;

/// The number of leading bytes that are searched for a NUL. Git uses the same number.
const SNIFF_BYTES: usize = 8000;

/// The contents of a text file, and how they were encoded.
pub(crate) struct TextFile {
    /// The text in UTF-8, without a byte order mark. The invalid bytes of a file that is not UTF-16
    /// are still present.
    pub(crate) bytes: Vec<u8>,
    /// The encoding that the file's byte order mark specifies, if it has one.
    pub(crate) mark: Option<&'static Encoding>,
    /// Whether `bytes` has replacement characters in place of invalid UTF-16.
    pub(super) is_lossy: bool,
}

impl TextFile {
    /// Decodes a file. Fails if it is binary.
    pub(super) fn decode(mut bytes: Vec<u8>) -> Result<Self, FileError> {
        let (mark, mark_bytes) = Encoding::for_bom(&bytes).unzip();
        bytes.drain(..mark_bytes.unwrap_or(0));
        let mut is_lossy = false;
        if let Some(utf16) = mark.filter(|&mark| mark != UTF_8) {
            let (text, had_errors) = utf16.decode_without_bom_handling(&bytes);
            (bytes, is_lossy) = (text.into_owned().into_bytes(), had_errors);
        }
        // UTF-16 is full of NULs, so search the decoded text. This also rejects UTF-32, whose
        // little-endian mark starts with UTF-16's.
        if bytes[..bytes.len().min(SNIFF_BYTES)].contains(&0) {
            return Err(FileError::Binary);
        }
        Ok(Self { bytes, mark, is_lossy })
    }

    /// Encodes `text` in the same way as this file.
    pub(super) fn encode(&self, text: &[u8]) -> Vec<u8> {
        const MARK: &str = "\u{feff}";
        let Some(encoding) = self.mark else { return text.to_vec() };
        let marked = [MARK.as_bytes(), text.strip_prefix(MARK.as_bytes()).unwrap_or(text)].concat();
        if encoding == UTF_8 {
            return marked;
        }
        let to_bytes = if encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        String::from_utf8_lossy(&marked).encode_utf16().flat_map(to_bytes).collect()
    }

    /// Returns whether the file appears to use an encoding such as Latin-1: it has bytes outside
    /// ASCII, and none of them form a UTF-8 character.
    pub(crate) fn has_legacy_encoding(&self) -> bool {
        !self.bytes.is_ascii() && self.bytes.utf8_chunks().all(|chunk| chunk.valid().is_ascii())
    }
}
