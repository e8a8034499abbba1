//! Shortens text without splitting a character.

use std::borrow::Cow;

/// Returns `text` if it fits in `max_bytes`, or else its start and end around a note of what was
/// omitted.
pub(crate) fn excerpt(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let start = text.floor_char_boundary(max_bytes / 2);
    let end = text.ceil_char_boundary(text.len() - max_bytes / 2);
    let (head, tail) = (&text[..start], &text[end..]);
    format!("{head}\n[bytes {start} to {end} of {} are left out]\n{tail}", text.len()).into()
}

/// Returns the first non-blank line of `text`, truncated to `max_chars`.
pub(crate) fn title(text: &str, max_chars: usize) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default().trim_end();
    match line.char_indices().nth(max_chars) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_never_cuts_a_character() {
        let text = "🦀".repeat(10);
        for max_bytes in 0..text.len() {
            let excerpt = excerpt(&text, max_bytes);
            assert_eq!(excerpt.matches('🦀').count(), max_bytes / 8 * 2, "{excerpt}");
        }
        assert_eq!(excerpt(&text, text.len()), text);
    }

    #[test]
    fn a_title_is_the_first_line_with_words() {
        assert_eq!(title("\n  Fix it \r\nnow", 20), "Fix it");
        assert_eq!(title("ééééé", 3), "ééé…");
    }
}
