//! Parses `.env` files.

use std::iter;

/// One `NAME=value` of a `.env` file.
#[non_exhaustive]
pub struct Assignment<'t> {
    /// The variable's name.
    pub name: &'t str,
    /// The value, without its quotes and with its escapes replaced. References are not expanded.
    pub value: String,
    /// The value as it is written in the file, without its quotes.
    pub written: &'t str,
    /// The text from the start of the name to the end of `written`.
    pub text: &'t str,
}

/// Returns each assignment in `text` with the offset of its line. A line that is not an assignment,
/// a comment or blank is returned as `None`.
///
/// A name may follow `export`. A value in single quotes, double quotes or backticks may span lines.
///
/// # Examples
///
/// ```
/// let (_, first) = abide_core::env_file::parse("export A='b c' # note").next().unwrap();
/// assert_eq!(first.unwrap().value, "b c");
/// ```
pub fn parse(text: &str) -> impl Iterator<Item = (usize, Option<Assignment<'_>>)> {
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    iter::from_fn(move || {
        while rest.starts_with('#') {
            rest = next_line(rest);
        }
        if rest.is_empty() {
            return None;
        }
        let offset = text.len() - rest.len();
        let (assignment, after) = assignment(rest).unzip();
        rest = next_line(after.unwrap_or(rest));
        Some((offset, assignment))
    })
}

fn next_line(text: &str) -> &str {
    text.split_once('\n').map_or("", |(_, rest)| rest.trim_start())
}

/// Parses the assignment at the start of `text`, and also returns the remaining text.
fn assignment(text: &str) -> Option<(Assignment<'_>, &str)> {
    let exported = text.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
    let text = exported.unwrap_or(text).trim_start_matches([' ', '\t']);
    let (name, rest) = text.split_at(text.find(['=', '\n'])?);
    let (name, rest) = (name.trim(), rest.strip_prefix('=')?);
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if !is_name {
        return None;
    }

    let start = rest.trim_start_matches([' ', '\t']);
    let (from, written, value) = match start.chars().next() {
        Some(quote @ ('\'' | '`')) => {
            let (written, _) = start[1..].split_once(quote)?;
            (&start[1..], written, written.to_owned())
        }
        Some('"') => {
            let written = &start[1..=closing_quote(&start[1..])?];
            (&start[1..], written, written.replace("\\n", "\n").replace("\\\"", "\""))
        }
        _ => {
            let line = rest.lines().next().unwrap_or_default();
            let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
            let written = line[..comment.unwrap_or(line.len())].trim_start_matches([' ', '\t']);
            (start, written.trim_end(), written.trim().to_owned())
        }
    };
    let (text, after) = text.split_at(text.len() - from.len() + written.len());
    Some((Assignment { name, value: value.replace("\r\n", "\n"), written, text }, after))
}

/// Returns the offset of the first double quote that is not escaped.
fn closing_quote(text: &str) -> Option<usize> {
    let is_escaped = |at| text[..at].bytes().rev().take_while(|&it| it == b'\\').count() % 2 == 1;
    text.match_indices('"').map(|(at, _)| at).find(|&at| !is_escaped(at))
}
