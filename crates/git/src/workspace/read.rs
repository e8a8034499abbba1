//! Reads files as git would store them.
//!
//! Most files are stored exactly as they are on disk, so they are read and hashed in this process.
//! Git reads any file to which a filter or a line-ending conversion might apply.

use std::{
    collections::{BTreeSet, HashMap},
    fs, io,
    sync::Arc,
};

use memchr::memmem;

use super::{Workspace, disk::Stamp};
use crate::{
    error::{Result, garbled},
    names::{Entry, Oid, RepoPath, path_list, records},
    scratch::{SET_ENTRIES, Scratch, parse_entries},
    stored::snapshot::Content,
};

const MAX_ATTRIBUTES_BYTES: u64 = 1 << 20;

/// The conversions that git might apply to a file. A false positive only costs time.
#[derive(Clone, Copy, Default)]
pub(crate) struct Conversions {
    /// Whether git might change any file.
    all: bool,
    /// Whether git might change a file that contains a carriage return.
    line_endings: bool,
}

impl Conversions {
    /// Adds whatever an attributes file might ask for, for `path` or else for any path.
    fn add(&mut self, attributes: &[u8], path: Option<&RepoPath>) {
        for line in attributes.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
            if !line.starts_with(b"#") && path.is_none_or(|path| may_match(line, path)) {
                let mentions = |word: &&str| memmem::find(line, word.as_bytes()).is_some();
                self.all |= ["filter", "ident", "working-tree-encoding"].iter().any(mentions);
                self.line_endings |= ["text", "eol", "crlf"].iter().any(mentions);
            }
        }
    }
}

/// Returns false if `path` lacks the literal ending of the pattern in a line of attributes.
fn may_match(line: &[u8], path: &RepoPath) -> bool {
    let pattern = line.split(u8::is_ascii_whitespace).next().unwrap_or_default();
    let is_literal = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    let ending = pattern.rsplit(|byte| !is_literal(byte)).next().unwrap_or_default();
    let is_macro_or_quoted =
        line.starts_with(b"[attr]") || !line.first().is_some_and(|it| it.is_ascii() && *it != b'"');
    is_macro_or_quoted || path.0.to_ascii_lowercase().ends_with(&ending.to_ascii_lowercase())
}

/// The result of reading one file. It is `Ok(None)` if the file has just been deleted.
pub(crate) type ReadFile = io::Result<Option<(Entry, Content)>>;

impl Workspace {
    /// Returns the conversions that settings outside the working tree might ask for.
    pub(crate) fn conversions(&self) -> Result<Conversions> {
        let names = r"^core\.(autocrlf|filemode|symlinks|attributesfile)$";
        let listed = self.repo.git.call(&["config", "-z", "--get-regexp", names]).ask()?;
        let mut conversions = Conversions::default();
        let mut files = vec![self.repo.common_dir.join("info/attributes")];
        files.push("/etc/gitattributes".into());
        files.extend(
            std::env::var_os("XDG_CONFIG_HOME")
                .map(std::path::PathBuf::from)
                .map(|config| config.join("git/attributes")),
        );
        files.extend(std::env::home_dir().map(|home| home.join(".config/git/attributes")));
        for setting in records(&listed.unwrap_or_default()) {
            match setting {
                b"core.filemode\ntrue" | b"core.symlinks\ntrue" | b"core.autocrlf\nfalse" => {}
                _ if setting.starts_with(b"core.autocrlf") => conversions.line_endings = true,
                _ if setting.starts_with(b"core.attributesfile") => {
                    files.extend(self.repo.settings()?.patterns);
                }
                // The mode on disk is not to be trusted, and git knows which to use instead.
                _ => conversions.all = true,
            }
        }
        files
            .iter()
            .filter_map(|file| fs::read(file).ok())
            .for_each(|it| conversions.add(&it, None));
        Ok(conversions)
    }

    /// Reads `files`, none of which may be longer than `max_bytes`, and returns them in order.
    pub(crate) fn read(
        &self,
        files: &[(&RepoPath, Stamp)],
        (conversions, base_tree): (Conversions, &Oid),
        max_bytes: u64,
    ) -> Result<Vec<ReadFile>> {
        let mut by_folder = HashMap::new();
        let (mut results, mut converted) = (Vec::new(), BTreeSet::new());
        for &(path, Stamp { mode, .. }) in files {
            let conversions = self.add_attributes(conversions, path, &mut by_folder);
            let content = self.disk.read(path, max_bytes);
            if let Ok(Some(content)) = &content
                && (conversions.all || conversions.line_endings && content.contains(&b'\r'))
            {
                converted.insert(path);
            }
            let with_entry = |content: Vec<u8>| {
                let oid = Oid::of_blob(&content, self.repo.is_sha256);
                (Entry { mode, oid }, Arc::new(content))
            };
            results.push(content.map(|content| content.map(with_entry)));
        }
        if converted.is_empty() {
            return Ok(results);
        }

        // A scratch space of its own is deleted straight away, so git's copies do not accumulate.
        let scratch = Scratch::new(&self.repo)?;
        let entries = stage(&scratch, &converted, base_tree, &[])?;
        let contents = scratch.read(entries.values().map(|entry| &entry.oid))?;
        for ((path, _), result) in files.iter().zip(&mut results) {
            if converted.contains(path) {
                *result = Ok(entries.get(*path).map(|it| (it.clone(), contents[&it.oid].clone())));
            }
        }
        Ok(results)
    }

    /// `by_folder` caches each folder's attributes, which are `None` if they cannot be read.
    fn add_attributes(
        &self,
        mut conversions: Conversions,
        path: &RepoPath,
        by_folder: &mut HashMap<RepoPath, Option<Vec<u8>>>,
    ) -> Conversions {
        let read = |folder: &RepoPath| {
            let read = self.disk.read(&folder.join(b".gitattributes"), MAX_ATTRIBUTES_BYTES);
            read.ok().map(Option::unwrap_or_default)
        };
        for folder in path.folders().chain([RepoPath::default()]) {
            match by_folder.entry(folder).or_insert_with_key(read) {
                Some(attributes) => conversions.add(attributes, Some(path)),
                None => conversions.all = true,
            }
        }
        conversions
    }

    /// Returns the entry that git would give each of `paths` that is a file, without storing it.
    pub(crate) fn measure<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p RepoPath>,
        head_tree: &Oid,
    ) -> Result<HashMap<RepoPath, Entry>> {
        let is_file = |path: &&RepoPath| self.disk.find(path).is_ok_and(|it| it.file().is_some());
        let files: BTreeSet<_> = paths.into_iter().filter(is_file).collect();
        if files.is_empty() {
            return Ok(HashMap::new());
        }
        stage(&Scratch::new(&self.repo)?, &files, head_tree, &["--info-only"])
    }
}

/// Adds `paths` to the empty index of `scratch`, and returns their entries.
fn stage(
    scratch: &Scratch,
    paths: &BTreeSet<&RepoPath>,
    tree: &Oid,
    options: &[&str],
) -> Result<HashMap<RepoPath, Entry>> {
    // Git consults a file's previous entry for its mode, and to see whether it had CRLF already.
    let mut previous = scratch.entries(tree, paths)?;
    previous.retain(|_, entry| entry.mode != Entry::SUBMODULE);
    if !previous.is_empty() {
        let entries = previous.iter().map(|(path, entry)| (path, Some(entry)));
        scratch.feed(&SET_ENTRIES, &scratch.index_info(entries))?;
    }
    let add = [&["update-index", "--add", "--remove", "--replace"], options, &["-z", "--stdin"]];
    scratch.feed(&add.concat(), &path_list(paths.iter().copied()))?;
    let listed = scratch.git.call(&["ls-files", "-s", "-z"]).run()?;
    parse_entries(&listed, 1).ok_or_else(|| garbled("ls-files"))
}
