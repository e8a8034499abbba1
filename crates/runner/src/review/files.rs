//! Finds the files that a shell script names in redirections and in common file commands.

use super::shell::Command;

/// Commands that read each of their operands. `<` stands for a redirection.
const READERS: &str = "< . base64 bat cat cmp comm cut diff head hexdump less more nl od paste rev \
    sort source strings tac tail tar uniq wc xxd zip";
/// Commands that read each operand after the first, which is a pattern or a program.
const FILTERS: &str = "ag awk egrep fgrep gawk grep jq rg sed yq";
/// Commands that read each operand before the last, and write the last.
const COPIERS: &str = "cp install ln mv rsync scp";
/// Commands that change each of their operands. `>` stands for a redirection.
const WRITERS: &str = "> chmod chown mv rm rmdir shred tee touch truncate unlink";
/// The number of `cd` commands whose directories are tried.
const MAX_DIRECTORIES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// The path is deleted or moved away, with everything in it.
    Remove,
}

/// Returns each path that `commands` may read or write, as far as their words show.
pub(super) fn named_by(commands: &[Command]) -> Vec<(Access, String)> {
    // A `cd` may be conditional or inside a subshell, so a path is tried in every directory.
    let mut directories = vec![String::new()];
    let targets = commands.iter().filter_map(|it| operands(it, "cd pushd").first().copied());
    let mut nested = String::new();
    for target in targets.take(MAX_DIRECTORIES) {
        nested = format!("{nested}{target}/");
        directories.extend([format!("{target}/"), nested.clone()]);
    }
    directories.dedup();

    let mut files = Vec::new();
    for (access, word) in commands.iter().flat_map(accesses) {
        if word.starts_with("/dev/") {
            continue;
        }
        // A glob is tried with the shortest names that it can match.
        let mut spellings = vec![word.replace('*', ""), word.replace('*', "x")];
        spellings.dedup();
        let places = if word.starts_with(['/', '~']) { &directories[..1] } else { &directories };
        for path in &spellings {
            files.extend(places.iter().map(|directory| (access, format!("{directory}{path}"))));
        }
    }
    files
}

fn accesses(command: &Command) -> Vec<(Access, String)> {
    let (mut read, mut written) = (operands(command, READERS), operands(command, WRITERS));

    let has_option = |programs, options: &[&str]| {
        let is_one = |word: &String| options.iter().any(|option| word.starts_with(option));
        arguments(command, programs).iter().any(is_one)
    };
    let has_pattern = !has_option(FILTERS, &["-e", "-f", "--regexp", "--file="]);
    let filtered = operands(command, FILTERS).into_iter().skip(usize::from(has_pattern));
    if has_option("sed yq", &["-i", "-Ei", "--in-place"]) {
        written.extend(filtered.clone());
    }
    read.extend(filtered);

    let mut others = Vec::new();
    let moved = operands(command, "mv").into_iter().rev().skip(1);
    let removed = operands(command, "rm").into_iter().chain(moved);
    others.extend(removed.map(|path| (Access::Remove, path.to_owned())));

    if let Some((target, sources)) = operands(command, COPIERS).split_last() {
        if target.ends_with('/') {
            let names = sources.iter().filter_map(|source| source.rsplit('/').next());
            others.extend(names.map(|name| (Access::Write, format!("{target}{name}"))));
        }
        written.push(target);
        read.extend(sources);
    }
    for word in operands(command, "dd") {
        read.extend(word.strip_prefix("if="));
        written.extend(word.strip_prefix("of="));
    }
    let read = read.into_iter().map(|path| (Access::Read, path));
    let named = read.chain(written.into_iter().map(|path| (Access::Write, path)));
    named.map(|(access, path)| (access, path.to_owned())).chain(others).collect()
}

/// Returns the arguments of `command`, if it runs one of the space-separated `programs`.
fn arguments<'c>(command: &'c Command, programs: &str) -> &'c [String] {
    command.arguments_of(|name| programs.split(' ').any(|it| it == name)).unwrap_or_default()
}

fn operands<'c>(command: &'c Command, programs: &str) -> Vec<&'c str> {
    let words = arguments(command, programs).iter().map(String::as_str);
    words.filter(|word| !word.starts_with('-')).collect()
}
