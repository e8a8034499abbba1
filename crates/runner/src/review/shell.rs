//! Finds the commands in a shell script.
//!
//! There are two analyses. An allowlist must know everything that a script certainly does, and a
//! deny rule must see everything that it might do.

use std::{iter, mem};

use tree_sitter::{Node, Parser, Tree};

/// The longest script that is parsed.
const MAX_SCRIPT_BYTES: usize = 256 * 1024;
/// The greatest depth of nested scripts that is parsed.
const MAX_SCRIPT_DEPTH: usize = 8;
/// The placeholder for a part of a word that is known only at run time. It also parses as such a
/// part.
pub(super) const UNKNOWN: &str = "${_}";

/// Programs and keywords that run one of their arguments, with the arguments after it.
const WRAPPERS: &[&str] = &[
    "builtin",
    "bunx",
    "busybox",
    "caffeinate",
    "chroot",
    "chrt",
    "command",
    "coproc",
    "doas",
    "env",
    "exec",
    "fakeroot",
    "ionice",
    "ltrace",
    "nice",
    "nohup",
    "npx",
    "nsenter",
    "pkexec",
    "setsid",
    "stdbuf",
    "strace",
    "sudo",
    "taskset",
    "time",
    "timeout",
    "unbuffer",
    "unshare",
    "uvx",
    "xargs",
];
/// Programs that take a script as an argument.
const EVALUATORS: &[&str] =
    &["eval", "flock", "parallel", "runuser", "script", "ssh", "su", "trap", "watch"];
/// Programs that take a script after `-c`, and otherwise may read one from their input.
const SHELLS: &[&str] = &["ash", "bash", "dash", "fish", "ksh", "sh", "zsh"];
/// The options after which `find` runs a command.
const FIND_ACTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir"];
/// The redirections that cannot change a file, without their spaces.
const HARMLESS_REDIRECTIONS: &[&str] = &["2>&1", ">&2", ">/dev/null", "2>/dev/null"];

/// Returns the commands of `script`, if it contains only literal words joined by `;`, `&&`,
/// `||`, `|` and line breaks, and redirections that cannot change a file.
pub(super) fn plain_commands(script: &str) -> Option<Vec<Vec<String>>> {
    let tree = parse(script)?;
    let mut commands = Vec::new();
    let (mut read_to, mut redirected_to) = (0, 0);
    for node in nodes(&tree) {
        if node.start_byte() < redirected_to {
            continue;
        }
        let text = text(node, script);
        let is_plain = match node.kind() {
            "redirected_statement" => true,
            "file_redirect" => {
                redirected_to = node.end_byte();
                is_harmless_redirection(node, script)
            }
            "program" | "list" | "pipeline" | ";" | "&&" | "||" | "|" => true,
            "command_name" | "concatenation" | "raw_string" | "string_content" | "\"" => true,
            "string" => !text.contains(['$', '`', '\\']),
            "word" | "number" => is_literal(text),
            "command" => {
                commands.push(words(node, script));
                !is_split_wrongly(node, script)
            }
            _ => false,
        };
        // The grammar skips more kinds of white space than a shell does.
        let mut skipped = "";
        if node.child_count() == 0 || node.kind() == "file_redirect" {
            skipped = script.get(read_to..node.start_byte())?;
            read_to = node.end_byte();
        }
        if !is_plain || !is_blank(skipped) {
            return None;
        }
    }
    (is_blank(script.get(read_to..)?) && !commands.is_empty()).then_some(commands)
}

fn is_harmless_redirection(node: Node<'_>, script: &str) -> bool {
    let (before, after) = (script.get(..node.start_byte()), script.get(node.end_byte()..));
    HARMLESS_REDIRECTIONS.contains(&&*text(node, script).replacen("> /", ">/", 1))
        && before.is_some_and(|it| it.ends_with(' '))
        && after.is_some_and(|it| it.is_empty() || it.starts_with([' ', '\n', ';', '|', '&']))
}

fn is_blank(text: &str) -> bool {
    text.chars().all(|c| matches!(c, ' ' | '\t' | '\n'))
}

/// Returns whether every shell treats the unquoted `word` literally.
fn is_literal(word: &str) -> bool {
    !word.starts_with(['~', '='])
        && !word.contains("=~")
        && word.chars().all(|c| c.is_alphanumeric() || "%+,-./:=@^_~".contains(c))
}

/// Returns whether `command` has words with no space between them, or on separate lines. Before a
/// backslash, the grammar can split a word or miss the end of a line.
fn is_split_wrongly(command: Node<'_>, script: &str) -> bool {
    children(command).windows(2).any(|pair| {
        let gap = script.get(pair[0].end_byte()..pair[1].start_byte()).unwrap_or_default();
        gap.is_empty() || gap.replace("\\\n", "").contains('\n')
    })
}

/// The words of a command that a script may run.
pub(super) struct Command {
    words: Vec<String>,
    /// The first word is a program, and so may be any word from this index on.
    wrapped_from: usize,
    /// Whether the words come from a whole script that could not be analysed.
    is_guess: bool,
}

impl Command {
    fn new(words: Vec<String>) -> Self {
        let after = |found: Option<usize>| found.map_or(words.len(), |at| at + 1);
        let wrapped_from = match words.first().map_or("", |word| program(word)) {
            "command" if words.get(1).is_some_and(|w| w.eq_ignore_ascii_case("-v")) => words.len(),
            "find" => after(words.iter().position(|word| FIND_ACTIONS.contains(&word.as_str()))),
            name if [WRAPPERS, EVALUATORS, SHELLS].iter().any(|list| list.contains(&name)) => 1,
            _ => words.len(),
        };
        Self { words, wrapped_from, is_guess: false }
    }

    /// Returns every word of a script that cannot be analysed. Any of them may be a program.
    fn guess(script: &str) -> Self {
        let bare = script.replace("\\n", " ").replace(['"', '\'', '\\'], "");
        let words = bare.split(|c: char| c.is_whitespace() || ";&|()<>`${},=".contains(c));
        let words = words.filter(|word| !word.is_empty()).map(str::to_owned).collect();
        Self { words, wrapped_from: 1, is_guess: true }
    }

    /// Returns the words after the first program whose name, without its directory, is `wanted`.
    pub(super) fn arguments_of(&self, wanted: impl Fn(&str) -> bool) -> Option<&[String]> {
        let mut programs = iter::once(0).chain(self.wrapped_from..self.words.len());
        let at = programs.find(|&at| self.words.get(at).is_some_and(|w| wanted(program(w))))?;
        Some(&self.words[at + 1..])
    }

    /// Returns whether only options and their values may come between `program` and `subcommand`.
    pub(super) fn may_have_subcommand(&self, program: &str, subcommand: &str) -> bool {
        let arguments = self.arguments_of(|name| name.eq_ignore_ascii_case(program));
        let mut before =
            arguments.unwrap_or_default().iter().take_while(|word| *word != subcommand);
        let mut may_be_value = false;
        self.is_guess
            || before.all(|word| {
                let is_option = word.starts_with(['-', '+', '$']);
                mem::replace(&mut may_be_value, is_option) || is_option
            })
    }

    pub(super) fn words(&self) -> &[String] {
        &self.words
    }

    /// Returns the command line from each possible program whose name starts with `prefix`. The
    /// program's directory is left out, and an empty prefix selects only the first word.
    pub(super) fn lines_starting_with(&self, prefix: &str) -> impl Iterator<Item = String> {
        let wrapped = (self.wrapped_from..self.words.len()).filter(|_| !prefix.is_empty());
        iter::once(0).chain(wrapped).filter_map(move |at| {
            let name = program(self.words.get(at)?);
            let arguments = self.words[at + 1..].iter().map(String::as_str);
            let line = || iter::once(name).chain(arguments).collect::<Vec<_>>().join(" ");
            name.starts_with(prefix).then(line)
        })
    }

    /// Returns the arguments that may be scripts themselves.
    fn scripts(&self) -> &[String] {
        let splits = |arguments: &&[String]| {
            arguments.iter().any(|word| word.starts_with("-S") || word.starts_with("--split"))
        };
        self.arguments_of(|name| EVALUATORS.contains(&name) || SHELLS.contains(&name))
            .or_else(|| self.arguments_of(|name| name == "env").filter(splits))
            .unwrap_or_default()
    }

    /// Returns whether the command to run comes from a variable, a pipe or a here-document.
    fn is_indirect(&self) -> bool {
        let reads_input = |arguments: &[String]| {
            arguments.iter().all(|word| word.starts_with('-'))
                || arguments.iter().any(|word| matches!(word.as_str(), "-s" | "/dev/stdin"))
        };
        let is_unknown = |word: &String| program(word).contains(['$', '{']);
        let is_operand = |word: &&String| {
            !word.contains('=') && !word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
        };
        self.words.first().is_some_and(is_unknown)
            || self.words.iter().skip(self.wrapped_from).find(is_operand).is_some_and(is_unknown)
            || self.arguments_of(|name| SHELLS.contains(&name)).is_some_and(reads_input)
    }
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Returns every command that `script` may run, as far as its text shows.
///
/// A redirection is returned as a command named `<` or `>`, whose argument is the file.
pub(super) fn possible_commands(script: &str) -> Vec<Command> {
    // A backslash joins two lines, even within a word, but not after a comment, so try both
    // readings.
    let mut readings = vec![script.to_owned(), script.replace("\\\n", "")];
    readings.dedup();
    let mut commands = Vec::new();
    let mut followed = !script.contains('\r');
    let mut pending = readings.iter().map(|script| (script.clone(), 0)).collect::<Vec<_>>();
    while let Some((script, depth)) = pending.pop() {
        let Some(tree) = parse(&script).filter(|_| depth < MAX_SCRIPT_DEPTH) else {
            followed = false;
            continue;
        };
        for node in nodes(&tree) {
            followed &= !hides_words(node, &script);
            if matches!(node.kind(), "command" | "declaration_command" | "unset_command") {
                let command = Command::new(words(node, &script));
                followed &= !command.is_indirect();
                let scripts = command.scripts().iter().filter(|word| !is_literal(word));
                pending.extend(scripts.map(|script| (script.clone(), depth + 1)));
                commands.push(command);
            } else if node.kind() == "file_redirect"
                && let Some(file) = node.child_by_field_name("destination")
                && file.kind() != "number"
            {
                let operator = script.get(node.start_byte()..file.start_byte());
                let name = if operator.is_some_and(|it| it.contains('>')) { ">" } else { "<" };
                commands.push(Command::new(vec![name.to_owned(), unquote(file, &script)]));
            }
        }
    }
    if !followed {
        commands.extend(readings.iter().map(|script| Command::guess(script)));
    }
    commands
}

/// Returns whether `node` contains commands or arguments that the grammar does not identify.
fn hides_words(node: Node<'_>, script: &str) -> bool {
    let substitutes = |node| ["`", "$("].iter().any(|start| text(node, script).contains(start));
    let count = |field| node.children_by_field_name(field, &mut node.walk()).count();
    match node.kind() {
        "command" => is_split_wrongly(node, script),
        "word" | "regex" => substitutes(node) || text(node, script).contains('\n'),
        "command_substitution" => {
            let text = text(node, script);
            text.starts_with('`') && text.contains("\\`")
        }
        "``" => true,
        "file_redirect" => count("destination") > 1,
        "heredoc_redirect" => {
            let children = children(node);
            let child = |kind| children.iter().copied().find(|child| child.kind() == kind);
            let is_quoted = child("heredoc_start")
                .is_some_and(|start| text(start, script).contains(['\'', '"', '\\']));
            count("argument") > 0 || !is_quoted && child("heredoc_body").is_some_and(substitutes)
        }
        _ => false,
    }
}

/// Parses a script. Returns `None` if it is too long or has a syntax error.
fn parse(script: &str) -> Option<Tree> {
    if script.len() > MAX_SCRIPT_BYTES || script.contains('\0') {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    parser.parse(script, None).filter(|tree| !tree.root_node().has_error())
}

/// Visits every node, parents first, without recursion, so that a deep tree cannot overflow the
/// stack.
fn nodes(tree: &Tree) -> impl Iterator<Item = Node<'_>> {
    let mut cursor = tree.walk();
    iter::successors(Some(tree.root_node()), move |_| {
        if !cursor.goto_first_child() {
            while !cursor.goto_next_sibling() {
                cursor.goto_parent().then_some(())?;
            }
        }
        Some(cursor.node())
    })
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

fn text<'s>(node: Node<'_>, script: &'s str) -> &'s str {
    script.get(node.byte_range()).unwrap_or_default()
}

/// Returns a command's program and arguments, unquoted.
fn words(command: Node<'_>, script: &str) -> Vec<String> {
    let is_word = |node: &Node<'_>| {
        !matches!(node.kind(), "variable_assignment" | "file_redirect" | "herestring_redirect")
    };
    children(command).into_iter().filter(is_word).map(|word| unquote(word, script)).collect()
}

fn unquote(word: Node<'_>, script: &str) -> String {
    let mut value = String::new();
    let mut parts = vec![word];
    while let Some(part) = parts.pop() {
        let text = text(part, script);
        match part.kind() {
            "command_name" | "concatenation" | "translated_string" => {
                parts.extend(children(part).into_iter().rev());
            }
            "string" => {
                // Line breaks are not part of any child, so the text between expansions is copied.
                let mut from = part.start_byte() + 1;
                let is_expansion = |n: &Node<'_>| n.is_named() && n.kind() != "string_content";
                let mut copy = |range, then| {
                    let text = script.get(range).unwrap_or_default();
                    unescape(text, |c| "\"$\\`".contains(c), &mut value);
                    value.push_str(then);
                };
                for expansion in children(part).into_iter().filter(is_expansion) {
                    copy(from..expansion.start_byte(), UNKNOWN);
                    from = expansion.end_byte();
                }
                copy(from..part.end_byte() - 1, "");
            }
            "raw_string" => value.push_str(text.trim_matches('\'')),
            "ansi_c_string" => value.push_str(&text.replace("\\n", "\n").replace(['$', '\''], "")),
            "$" => {}
            _ if part.child_count() == 0 => unescape(text, |_| true, &mut value),
            _ => value.push_str(UNKNOWN),
        }
    }
    value
}

fn unescape(text: &str, escapes: impl Fn(char) -> bool, value: &mut String) {
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        value.push(chars.next_if(|&next| c == '\\' && escapes(next)).unwrap_or(c));
    }
}
