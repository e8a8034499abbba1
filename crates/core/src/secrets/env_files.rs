//! Finds the `.env` files that a tool call may reveal, and reads their secrets.
//!
//! The cost does not grow with the repository. The search covers a fixed number of the directories
//! nearest to the workspace's root, and the paths that a call names.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    Inferred, Secrets, Source, Values,
    words::{is_among, looks_random, pieces},
};
use crate::env_file::{self, Assignment};

const MAX_FILE_BYTES: u64 = 256 << 10;
/// The limits on one search of the workspace.
const MAX_FOLDERS: usize = 128;
const MAX_ENTRIES: usize = 4096;
/// The limit on the words of a call that are tried as paths, unless they name a `.env` file.
const MAX_PATHS: usize = 64;
/// A file that changed this recently could change again and keep its timestamp.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);
/// The minimum length of a line of a value that is redacted without the other lines.
const MIN_LINE_BYTES: usize = 16;

const SKIPPED_FOLDERS: &str = ".cache .git .venv __pycache__ node_modules target vendor venv";
/// The parts of a file's name that make it a template.
const TEMPLATES: &str = "default defaults dist example examples sample schema template tmpl tpl";
/// The extensions of source code and prose, as in `.env.d.ts`.
const SOURCES: &str = "cjs go js json md mjs php py rb rs ts";

/// The files and directories that have been read.
#[derive(Clone, Default)]
pub(super) struct EnvFiles {
    files: BTreeSet<PathBuf>,
    /// The size and time of each path when it was last read, unless it had only just changed.
    stamps: BTreeMap<PathBuf, (u64, SystemTime)>,
    searched: BTreeSet<PathBuf>,
}

impl EnvFiles {
    /// Finds the files in `workspace` and at the paths that `words` name.
    pub(super) fn find<'w>(&mut self, workspace: &Path, words: impl Iterator<Item = &'w str>) {
        let is_tried = |&(index, word): &(_, &str)| index < MAX_PATHS || is_env_file(word.as_ref());
        let paths: BTreeSet<_> =
            words.enumerate().filter(is_tried).map(|(_, word)| workspace.join(word)).collect();
        // A command such as `cat */.env` can name a file that is new, without giving its path.
        let is_unresolved = |path: &PathBuf| is_env_file(path) && !path.exists();
        if self.searched.insert(workspace.to_owned()) || paths.iter().any(is_unresolved) {
            self.search(workspace);
        }
        self.list(workspace);
        for path in paths {
            match path.metadata() {
                Ok(found) if found.is_dir() => self.list(&path),
                Ok(_) => {
                    path.parent().into_iter().for_each(|folder| self.list(folder));
                    self.add(&path);
                }
                Err(_) => {}
            }
        }
    }

    /// Adds `path` to the files, if it has the name of a `.env` file.
    pub(super) fn add(&mut self, path: &Path) {
        if is_env_file(path) {
            // The same file can be named in many ways, and each would be checked on every call.
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            self.files.extend(folder.zip(path.file_name()).map(|(it, name)| it.join(name)));
        }
    }

    /// Adds the files that are directly in `folder`, unless the folder has not changed.
    pub(super) fn list(&mut self, folder: &Path) {
        if self.has_changed(folder) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES);
            let count = entries.inspect(|entry| self.add(&entry.path())).count();
            // A very long listing is truncated, so try the usual name too.
            if count == MAX_ENTRIES {
                self.add(&folder.join(".env"));
            }
        }
    }

    fn search(&mut self, workspace: &Path) {
        let mut folders = VecDeque::from([workspace.to_owned()]);
        let mut room = MAX_ENTRIES;
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = folders.pop_front() else { return };
            for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
                room -= 1;
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    self.add(&entry.path());
                } else if !is_among(&entry.file_name().to_string_lossy(), SKIPPED_FOLDERS) {
                    folders.push_back(entry.path());
                }
            }
        }
    }

    /// Returns the files in `folder` and in the directories nearest to it.
    pub(super) fn under(folder: &Path) -> Vec<PathBuf> {
        let mut found = Self::default();
        found.search(folder);
        found.list(folder);
        found.files.into_iter().filter(|path| path.is_file()).collect()
    }

    /// Returns the secrets in the files that are new or have changed.
    pub(super) fn read(&mut self, source: Source) -> Values {
        let mut values = Values::default();
        self.files.retain(|path| path.is_file());
        for path in self.files.clone() {
            if self.has_changed(&path) {
                add_secrets(&path, source, &mut values);
            }
        }
        values
    }

    /// Returns whether `path` exists and may have changed since the last call.
    fn has_changed(&mut self, path: &Path) -> bool {
        let stamp = path.metadata().and_then(|found| Ok((found.len(), found.modified()?)));
        let Ok(stamp) = stamp else { return false };
        if self.stamps.get(path) == Some(&stamp) {
            return false;
        }
        if stamp.1.elapsed().is_ok_and(|age| age > TIMESTAMP_RESOLUTION) {
            self.stamps.insert(path.to_owned(), stamp);
        }
        true
    }
}

/// Splits a command line or a program's output into the words that could be paths.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`;&|()<>=:,".contains(c);
    text.split(is_separator).filter(|word| !word.is_empty() && !word.starts_with('-'))
}

/// Returns whether `path` is named like `.env`, `.env.local` or `prod.env`, and is no template.
pub(super) fn is_env_file(path: &Path) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    if !name.contains("env") && !name.ends_with("vars") {
        return false;
    }
    let suffix = name.strip_prefix(".env");
    let is_named = suffix.is_some_and(|it| it.starts_with(['.', '-', '_', '*']))
        || name.ends_with(".env") && !is_among(name, "import.meta.env process.env")
        || is_among(name, ".dev.vars .envrc .flaskenv");
    is_named
        && !pieces(name).any(|piece| is_among(piece, TEMPLATES))
        && !pieces(name).last().is_some_and(|extension| is_among(extension, SOURCES))
}

/// Returns a file's text with LF line endings, and whether the file is in UTF-16.
fn read_text(path: &Path) -> Option<(String, bool)> {
    path.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)?;
    let bytes = fs::read(path).ok()?;
    let (text, encoding, _) = encoding_rs::UTF_8.decode(&bytes);
    Some((text.replace("\r\n", "\n").replace('\r', "\n"), encoding != encoding_rs::UTF_8))
}

fn add_secrets(path: &Path, source: Source, values: &mut Values) {
    let Some((text, is_utf16)) = read_text(path) else { return };
    let templates = [".env.example", ".env.sample", ".env.template", ".env.dist"];
    let templates = templates.iter().filter_map(|name| read_text(&path.with_file_name(name)));
    let templates: String = templates.map(|(text, _)| text).collect();

    let mut add = |Assignment { name, value, written, text }: Assignment<'_>| {
        let mut inferred = Inferred::of(name, &value);
        let separator = text.strip_prefix(name).and_then(|rest| rest.strip_suffix(written));
        inferred.add_form(separator.as_slice(), written);
        // A value that was copied from the template is public, unless it is a real key.
        if templates.lines().any(|line| line.trim_end_matches(['"', '\'']).ends_with(text)) {
            inferred.in_context.clear();
        }
        let secrets = &mut inferred.anywhere;
        secrets.retain(|secret| !templates.contains(secret) || looks_random(secret));
        if secrets.iter().any(|secret| secret == value.trim()) {
            // `grep` and `cat -n` print other text between the lines of a value.
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
            secrets.extend(lines.filter(|line| looks_random(line)).map(str::to_owned));
            secrets.push(written.to_owned());
        }
        if is_utf16 {
            // `cat` prints a zero byte between the characters.
            for secret in secrets.iter().filter(|it| it.len() >= Secrets::MIN_VALUE_BYTES) {
                let spaced: Vec<_> = secret.chars().map(String::from).collect();
                values.add(name, &spaced.join("\0"), source);
            }
        }
        inferred.add_to(values, source);
    };
    let mut add_all =
        |text: &str| env_file::parse(text).filter_map(|(_, it)| it).for_each(&mut add);
    add_all(&text);
    // People comment out old passwords, and an unclosed quote hides the lines after it.
    text.lines().for_each(|line| add_all(line.trim_start_matches(['#', ' ', '\t'])));
    // Some loaders accept `NAME: value`, or a quote that is never closed.
    for (offset, _) in env_file::parse(&text).filter(|(_, assignment)| assignment.is_none()) {
        let line = text[offset..].lines().next().unwrap_or_default();
        if let Some((name, value)) = line.split_once(['=', ':']) {
            add_all(&format!("{name}={}", value.trim().trim_matches(['"', '\''])));
        }
    }
}
