//! Splits a model's text into posts, and disables any mentions, commands and media in it.

use pulldown_cmark::{Event, Options, Parser, Tag};

/// An invisible character that stops `@name` from being a mention and `![…]` from being an image.
const WORD_JOINER: char = '\u{2060}';
/// A code block is not reopened in the next part if its opening line is longer than this.
const MAX_FENCE_BYTES: usize = 40;

/// Splits `text` into Markdown comments of at most `max_bytes`, which cannot mention anyone, run a
/// command or load a URL.
pub(super) fn for_forge(text: &str, max_bytes: usize) -> Vec<String> {
    let size = |c: char| match c {
        '@' | '&' | '!' | '<' => 1 + WORD_JOINER.len_utf8(),
        '/' => 2,
        c => c.len_utf8(),
    };
    // GitLab removes carriage returns before it looks for quick actions, so one could be used to
    // disguise a command.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    split(&text, max_bytes, size).iter().map(|part| neutralise(part)).collect()
}

/// Splits `text` into Slack messages of at most `max_bytes`, with control sequences escaped.
pub(super) fn for_slack(text: &str, max_bytes: usize) -> Vec<String> {
    let size = |c: char| if matches!(c, '&' | '<' | '>') { "&amp;".len() } else { c.len_utf8() };
    let escape =
        |part: &String| part.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    split(text, max_bytes, size).iter().map(escape).collect()
}

/// Splits `text` between lines where possible, and otherwise between characters.
///
/// A code block that spans two parts is closed in the first and reopened in the second.
fn split(text: &str, max_bytes: usize, size: impl Fn(char) -> usize) -> Vec<String> {
    let measure = |text: &str| text.chars().map(&size).sum::<usize>();
    let room = max_bytes - MAX_FENCE_BYTES - 1;
    // The space left in a part that starts by reopening a code block, assuming that every character
    // of the opening line has the largest escaped size.
    let longest_piece = room - (MAX_FENCE_BYTES + 1) * 5;
    let (mut parts, mut part, mut used) = (Vec::new(), String::new(), 0);
    let mut fence = Fence::default();
    for line in text.split_inclusive('\n') {
        let mut rest = line;
        while !rest.is_empty() {
            let mut total = 0;
            let cut = rest.find(|c| {
                total += size(c);
                total > longest_piece
            });
            let piece;
            (piece, rest) = rest.split_at(cut.unwrap_or(rest.len()));
            if used + measure(piece) > room {
                let reopening = fence.close(&mut part);
                used = measure(&reopening);
                parts.push(std::mem::replace(&mut part, reopening));
            }
            part.push_str(piece);
            used += measure(piece);
        }
        fence.advance(line);
    }
    parts.push(part);
    parts.retain(|part| !part.trim().is_empty());
    parts
}

/// Tracks the opening line of the current code block, if there is one.
#[derive(Default)]
struct Fence<'t>(Option<&'t str>);

impl<'t> Fence<'t> {
    fn advance(&mut self, line: &'t str) {
        let (line, delimiter) = (line.trim(), delimiter(line.trim()));
        match self.0 {
            Some(opening)
                if line == delimiter && delimiter.starts_with(self::delimiter(opening)) =>
            {
                self.0 = None
            }
            None if delimiter.len() >= 3 && !line[delimiter.len()..].contains('`') => {
                self.0 = Some(line)
            }
            _ => {}
        }
    }

    /// Closes the code block at the end of `part`, and returns the line that reopens it.
    fn close(&self, part: &mut String) -> String {
        let Some(opening) = self.0.filter(|line| line.len() <= MAX_FENCE_BYTES) else {
            return String::new();
        };
        if !part.ends_with('\n') {
            part.push('\n');
        }
        part.push_str(delimiter(opening));
        format!("{opening}\n")
    }
}

/// Returns the backticks or tildes at the start of `line`.
fn delimiter(line: &str) -> &str {
    let symbol = if line.starts_with('~') { '~' } else { '`' };
    &line[..line.len() - line.trim_start_matches(symbol).len()]
}

fn neutralise(part: &str) -> String {
    let mut output = String::with_capacity(part.len());
    for line in part.split_inclusive('\n') {
        // Indent commands inside code blocks too. The service's parser may disagree with ours about
        // where a block ends, and a missed `/merge` would merge a branch.
        if line.strip_prefix('/').is_some_and(|rest| rest.starts_with(char::is_alphanumeric)) {
            output.push(' ');
        }
        output.push_str(line);
    }
    without_mentions_or_media(&output)
}

/// Disables mentions and media. Code is unchanged, because people copy it and services ignore it.
fn without_mentions_or_media(text: &str) -> String {
    let events = Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter();
    let code =
        events.filter(|(it, _)| matches!(it, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    let mut code = code.map(|(_, range)| range).peekable();
    let mut output = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        output.push(c);
        while code.next_if(|range| range.end <= at).is_some() {}
        let is_code = code.peek().is_some_and(|range| range.contains(&at));
        if !is_code && starts_mention_or_media(c, &text[..at], &text[at + c.len_utf8()..]) {
            output.push(WORD_JOINER);
        }
    }
    output
}

/// Returns whether `c` starts a mention or embedded media. Displaying media fetches its URL, which
/// would leak any data that the model put in the URL.
fn starts_mention_or_media(c: char, before: &str, after: &str) -> bool {
    let is_next =
        |word: &&str| after.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
    match c {
        '@' => !before.ends_with(|it: char| it.is_ascii_alphanumeric() || it == '/'),
        // An `@` can be written as an entity.
        '&' => ["#", "commat;"].iter().any(is_next),
        '!' => after.starts_with('['),
        '<' => ["img", "image", "source", "video", "audio"].iter().any(is_next),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_fit_and_lose_nothing() {
        for unit in ["é", "🌈", "word ", "a line\n", "<&>", "x"] {
            for count in [1, 749, 750, 2_959, 2_960, 3_001, 9_000] {
                let text = unit.repeat(count);
                let parts = for_slack(&text, 3_000);
                assert!(parts.iter().all(|part| part.len() <= 3_000), "{unit} {count}");
                let unescape = |part: &String| {
                    part.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
                };
                assert_eq!(parts.iter().map(unescape).collect::<String>().trim(), text.trim());
            }
        }
        let growing = "/a @b\n".repeat(1_000);
        assert!(for_forge(&growing, 1_000).iter().all(|part| part.len() <= 1_000));
    }

    #[test]
    fn a_code_block_that_is_cut_is_closed_and_reopened() {
        let text = format!("```rust\n{}```\nDone.", "let a = 1;\n".repeat(150));
        let parts = for_forge(&text, 1_000);
        assert!(parts[0].ends_with(";\n```") && parts[1].starts_with("```rust\nlet"), "{parts:?}");
        assert_eq!(parts.concat().matches("let a").count(), 150);
    }

    #[test]
    fn no_line_of_any_part_is_a_quick_action() {
        let cut_anywhere = (700..1_000).map(|length| format!("{}/merge", "x".repeat(length)));
        let hidden = ["/merge", "ok\n/MERGE now", "ok\n\r/merge", "/\rmerge", "```\n/merge"];
        for text in cut_anywhere.chain(hidden.map(String::from)) {
            for part in for_forge(&text, 1_000) {
                let as_gitlab_sees_it = part.replace('\r', "").to_lowercase();
                assert!(!as_gitlab_sees_it.lines().any(|it| it.starts_with("/merge")), "{part}");
            }
        }
    }

    #[test]
    fn mentions_are_broken_but_code_and_addresses_are_not() {
        let kept = "a@example.com `@Test`\n```\n@cache\n// note\n```\n";
        let parts = for_forge(&format!("{kept}@all (@acme/team) ` @x"), 1_000);
        assert_eq!(parts, [format!("{kept}@\u{2060}all (@\u{2060}acme/team) ` @\u{2060}x")]);
    }

    #[test]
    fn only_text_that_markdown_parses_as_code_is_unchanged() {
        let not_code = [
            r"\`@all\`",
            "``a ` b`` @all ` c",
            "    ```\n@all",
            "- ```\n  a\n@all",
            "| a | b |\n|-|-|\n| `c | @all` |",
            "<p>\n`@all`",
        ];
        for text in not_code {
            assert!(!for_forge(text, 1_000)[0].contains("@all"), "{text}");
        }
        for text in ["``@Test``", "> ```\n> @cache\n> ```", "    vec![1]", "`#![no_std] <img>`"] {
            assert_eq!(for_forge(text, 1_000), [text]);
        }
    }

    #[test]
    fn no_image_is_shown_and_no_entity_is_a_mention() {
        let text = "![a](https://example.com/?b) <IMG src=c> &#64;d &commat;e <b>f!</b> &amp;";
        let marked = for_forge(text, 1_000)[0].replace(WORD_JOINER, "^");
        assert_eq!(
            marked,
            "!^[a](https://example.com/?b) <^IMG src=c> &^#64;d &^commat;e <b>f!</b> &amp;"
        );
        assert!(for_forge(&"![<img&#".repeat(500), 1_000).iter().all(|part| part.len() <= 1_000));
    }
}
