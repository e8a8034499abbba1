//! Fits a model's text into posts, and keeps it from doing anything but be read.

use pulldown_cmark::{Event, Options, Parser, Tag};

/// Invisible, and enough to keep `@name` from being a mention or `![…]` an image.
const WORD_JOINER: char = '\u{2060}';
/// A longer line is not repeated to reopen its code block.
const MAX_FENCE_BYTES: usize = 40;

/// `text` as Markdown comments of at most `max_bytes`, which mention, command and fetch nothing.
pub(super) fn for_forge(text: &str, max_bytes: usize) -> Vec<String> {
    let size = |c: char| match c {
        '@' | '&' | '!' | '<' => 1 + WORD_JOINER.len_utf8(),
        '/' => 2,
        c => c.len_utf8(),
    };
    // GitLab drops these before it looks for quick actions, so one could hide inside a command.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    split(&text, max_bytes, size).iter().map(|part| defuse(part)).collect()
}

/// `text` as Slack messages of at most `max_bytes`, with no control sequence in them.
pub(super) fn for_slack(text: &str, max_bytes: usize) -> Vec<String> {
    let size = |c: char| if matches!(c, '&' | '<' | '>') { "&amp;".len() } else { c.len_utf8() };
    let escape =
        |part: &String| part.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    split(text, max_bytes, size).iter().map(escape).collect()
}

/// Cuts `text` between lines where it can, and between characters where it must.
///
/// A code block that is cut is closed, and opened again in the next part.
fn split(text: &str, max_bytes: usize, size: impl Fn(char) -> usize) -> Vec<String> {
    let measure = |text: &str| text.chars().map(&size).sum::<usize>();
    let room = max_bytes - MAX_FENCE_BYTES - 1;
    // What is left of a part that begins by reopening a block, at the largest size of a character.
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
                let reopening = fence.interrupt(&mut part);
                used = measure(&reopening);
                parts.push(std::mem::replace(&mut part, reopening));
            }
            part.push_str(piece);
            used += measure(piece);
        }
        fence.pass(line);
    }
    parts.push(part);
    parts.retain(|part| !part.trim().is_empty());
    parts
}

/// The line that opened the code block that a text is in, if it is in one.
#[derive(Default)]
struct Fence<'t>(Option<&'t str>);

impl<'t> Fence<'t> {
    fn pass(&mut self, line: &'t str) {
        let (line, marks) = (line.trim(), marks(line.trim()));
        match self.0 {
            Some(opening) if line == marks && marks.starts_with(self::marks(opening)) => {
                self.0 = None
            }
            None if marks.len() >= 3 && !line[marks.len()..].contains('`') => self.0 = Some(line),
            _ => {}
        }
    }

    /// Closes the block at the end of `part`, and returns what opens it again.
    fn interrupt(&self, part: &mut String) -> String {
        let Some(opening) = self.0.filter(|line| line.len() <= MAX_FENCE_BYTES) else {
            return String::new();
        };
        if !part.ends_with('\n') {
            part.push('\n');
        }
        part.push_str(marks(opening));
        format!("{opening}\n")
    }
}

/// The run of backticks or tildes that `line` begins with.
fn marks(line: &str) -> &str {
    let mark = if line.starts_with('~') { '~' } else { '`' };
    &line[..line.len() - line.trim_start_matches(mark).len()]
}

fn defuse(part: &str) -> String {
    let mut defused = String::with_capacity(part.len());
    for line in part.split_inclusive('\n') {
        // In code blocks too: whether a line is in one is for the service's parser to say, and a
        // wrong guess here would merge a branch.
        if line.strip_prefix('/').is_some_and(|rest| rest.starts_with(char::is_alphanumeric)) {
            defused.push(' ');
        }
        defused.push_str(line);
    }
    without_mentions_or_media(&defused)
}

/// Leaves alone what is code, which people copy and services do not act on.
fn without_mentions_or_media(text: &str) -> String {
    let events = Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter();
    let code =
        events.filter(|(it, _)| matches!(it, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
    let mut code = code.map(|(_, range)| range).peekable();
    let mut defused = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        defused.push(c);
        while code.next_if(|range| range.end <= at).is_some() {}
        let is_code = code.peek().is_some_and(|range| range.contains(&at));
        if !is_code && sets_off(c, &text[..at], &text[at + c.len_utf8()..]) {
            defused.push(WORD_JOINER);
        }
    }
    defused
}

/// Whether `c` begins a mention, or media. To show that is to fetch its URL, with whatever the model
/// has put in it.
fn sets_off(c: char, before: &str, after: &str) -> bool {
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
    fn only_what_markdown_takes_for_code_is_left_alone() {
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
