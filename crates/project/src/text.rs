//! Turns a file's bytes into text, however it was saved.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

pub(crate) struct Decoded {
    /// The text, with no byte order mark and `\n` for every line end.
    pub(crate) text: String,
    /// If the encoding had to be guessed, the first line that may have come out wrong.
    pub(crate) guessed_at: Option<usize>,
}

/// `None` if the bytes are not text.
pub(crate) fn decode(bytes: &[u8]) -> Option<Decoded> {
    let encoding = Encoding::for_bom(bytes).map_or_else(|| unmarked(bytes), |(marked, _)| marked);
    let (mut text, is_malformed) = encoding.decode_with_bom_removal(bytes);
    let mut guessed_at = None;
    if is_malformed {
        guessed_at = text.split('\n').position(|line| line.contains('\u{fffd}')).map(|at| at + 1);
        // A file that is partly UTF-8 loses less by staying so.
        if text.chars().all(|c| c.is_ascii() || c == '\u{fffd}') && encoding == UTF_8 {
            text = WINDOWS_1252.decode(bytes).0;
        }
    }
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\x1a']);
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    (!text.contains('\0')).then_some(Decoded { text, guessed_at })
}

/// The encoding of a file with no byte order mark. In UTF-16, half of each ASCII character is zero.
fn unmarked(bytes: &[u8]) -> &'static Encoding {
    let count = |is: fn(&[u8]) -> bool| bytes.chunks_exact(2).filter(|pair| is(pair)).count();
    let little = count(|pair| matches!(pair, [1..=u8::MAX, 0]));
    let big = count(|pair| matches!(pair, [0, 1..=u8::MAX]));
    match little.max(big) {
        0 | 1 => UTF_8,
        _ if little > big => UTF_16LE,
        _ => UTF_16BE,
    }
}
