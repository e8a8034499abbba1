//! Git's names for things. No value of these types can be mistaken for a command-line option.

use std::{ffi::OsStr, fmt, os::unix::ffi::OsStrExt, path::Path};

pub(crate) use abide_process::git::records;
use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};

/// An object's full id, in SHA-1 or SHA-256.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Oid(String);

impl Oid {
    pub(crate) fn parse(hex: &[u8]) -> Option<Self> {
        String::from_utf8_lossy(hex.trim_ascii()).into_owned().try_into().ok()
    }

    /// Returns the id that git gives a blob with this content.
    pub(crate) fn of_blob(content: &[u8], is_sha256: bool) -> Self {
        fn hash<D: Digest>(content: &[u8]) -> String {
            let header = format!("blob {}\0", content.len());
            hex::encode(D::new().chain_update(header).chain_update(content).finalize())
        }
        Self(if is_sha256 { hash::<Sha256>(content) } else { hash::<Sha1>(content) })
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Branch(pub(crate) String);

impl Branch {
    pub(crate) fn reference(&self) -> String {
        format!("refs/heads/{}", self.0)
    }
}

/// A path from the top of a checkout, in git's bytes. The default is the top itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "StoredPath", into = "StoredPath")]
pub(crate) struct RepoPath(pub(crate) Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<StoredPath> for RepoPath {
    fn from(path: StoredPath) -> Self {
        match path {
            StoredPath::Text(text) => Self(text.into_bytes()),
            StoredPath::Bytes(bytes) => Self(bytes),
        }
    }
}

impl From<RepoPath> for StoredPath {
    fn from(path: RepoPath) -> Self {
        String::from_utf8(path.0).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }
}

impl RepoPath {
    /// The longest path that a checkpoint can contain.
    pub(crate) const MAX_BYTES: usize = 4096;

    pub(crate) fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub(crate) fn join(&self, name: &[u8]) -> Self {
        Self(if self.0.is_empty() { name.to_vec() } else { [&self.0, &b"/"[..], name].concat() })
    }

    /// Returns the folders that contain this path, outermost first and without the top.
    pub(crate) fn folders(&self) -> impl DoubleEndedIterator<Item = Self> {
        memchr::memchr_iter(b'/', &self.0).map(|end| Self(self.0[..end].to_vec()))
    }

    /// Returns the folder that directly contains this path.
    pub(crate) fn parent(&self) -> Self {
        self.folders().next_back().unwrap_or_default()
    }

    /// Returns [`folders`](Self::folders), followed by the path itself.
    pub(crate) fn and_folders(&self) -> impl Iterator<Item = Self> {
        self.folders().chain([self.clone()])
    }

    /// Returns whether every file system places it inside the checkout and outside every `.git`.
    pub(crate) fn is_safe(&self) -> bool {
        let text = String::from_utf8_lossy(&self.0);
        let is_plain = text.split('/').all(|name| !matches!(name, "" | "." | ".."));
        self.0.len() <= Self::MAX_BYTES
            && is_plain
            && !text.contains('\0')
            && !text.split(['/', '\\']).any(could_mean_dot_git)
    }
}

fn could_mean_dot_git(name: &str) -> bool {
    // HFS+ ignores these characters, and NTFS ignores a stream's name and trailing dots.
    let is_unseen = |c| matches!(c, '\u{200c}'..='\u{206f}' | '\u{feff}');
    let name: String = name.chars().take_while(|&c| c != ':').filter(|&c| !is_unseen(c)).collect();
    [".git", "git~1"].iter().any(|git| name.trim_end_matches(['.', ' ']).eq_ignore_ascii_case(git))
}

impl From<&Path> for RepoPath {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().to_vec())
    }
}

/// Quotes and escapes the path, so that it is safe to print on a terminal.
impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.as_path())
    }
}

/// What a git tree contains at a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    pub(crate) mode: u32,
    pub(crate) oid: Oid,
}

impl Entry {
    pub(crate) const REGULAR: u32 = 0o100_644;
    pub(crate) const EXECUTABLE: u32 = 0o100_755;
    pub(crate) const LINK: u32 = 0o120_000;
    pub(crate) const SUBMODULE: u32 = 0o160_000;
    /// The modes that a saved file can have.
    pub(crate) const MODES: [u32; 3] = [Self::REGULAR, Self::EXECUTABLE, Self::LINK];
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

    /// Returns the path and its new entry.
    pub(crate) fn outcome(&self) -> (&RepoPath, Option<&Entry>) {
        (&self.path, self.new.as_ref())
    }
}

/// Returns the input for a command that reads paths with `-z`.
pub(crate) fn path_list<'p>(paths: impl IntoIterator<Item = &'p RepoPath>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| path.0.iter().copied().chain([0])).collect()
}

/// Names a commit, or the lack of one, in a message.
pub(crate) fn commit_name(commit: &Option<Oid>) -> String {
    commit.as_ref().map_or("no commit".to_owned(), |commit| format!("commit {}", commit.short()))
}
