//! What git calls things. No value of these types can be taken for an option.

use std::{ffi::OsStr, fmt, os::unix::ffi::OsStrExt, path::Path};

pub(crate) use abide_process::git::records;
use serde::{Deserialize, Serialize};

/// An object's full id, in SHA-1 or SHA-256.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Oid(String);

impl Oid {
    pub(crate) fn parse(hex: &[u8]) -> Option<Self> {
        String::from_utf8_lossy(hex.trim_ascii()).into_owned().try_into().ok()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn short(&self) -> &str {
        &self.0[..12]
    }
}

impl TryFrom<String> for Oid {
    type Error = &'static str;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        let is_hex = hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && matches!(hex.len(), 40 | 64)).then_some(Self(hex)).ok_or("not an object id")
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A local branch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Branch(pub(super) String);

impl Branch {
    pub(crate) fn reference(&self) -> String {
        format!("refs/heads/{}", self.0)
    }
}

/// A path from the top of a checkout, in git's bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RepoPath(pub(super) Vec<u8>);

impl RepoPath {
    pub(crate) fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    /// Whether it stays in the checkout and out of every `.git`, as any file system reads it.
    pub(crate) fn is_safe(&self) -> bool {
        let text = String::from_utf8_lossy(&self.0);
        let is_plain = text.split('/').all(|name| !matches!(name, "" | "." | ".."));
        is_plain && !text.split(['/', '\\']).any(could_mean_dot_git)
    }
}

fn could_mean_dot_git(name: &str) -> bool {
    // HFS+ passes over these characters, and NTFS over a stream's name and trailing dots.
    let is_unseen = |c| matches!(c, '\u{200c}'..='\u{206f}' | '\u{feff}');
    let name: String = name.chars().take_while(|&c| c != ':').filter(|&c| !is_unseen(c)).collect();
    [".git", "git~1"].iter().any(|git| name.trim_end_matches(['.', ' ']).eq_ignore_ascii_case(git))
}

impl From<&Path> for RepoPath {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }
}

/// Quoted, so that it is safe on a terminal.
impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.as_path())
    }
}

/// What a tree holds at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) mode: u32,
    pub(crate) oid: Oid,
}

impl Entry {
    pub(crate) const SUBMODULE: u32 = 0o160_000;
}

/// How two trees differ at a path.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) path: RepoPath,
    pub(crate) old: Option<Entry>,
    pub(crate) new: Option<Entry>,
}

impl Change {
    pub(crate) fn involves_submodule(&self) -> bool {
        self.old.iter().chain(&self.new).any(|entry| entry.mode == Entry::SUBMODULE)
    }
}

/// Input for a command that reads paths with `-z`.
pub(crate) fn path_list<'p>(paths: impl IntoIterator<Item = &'p RepoPath>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| path.0.iter().copied().chain([0])).collect()
}
