//! The names of the files that git tracks.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use abide_store_api::{Result, StoreError, TreeId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{disk, log_file};

/// The format that this release writes, and the latest that it reads.
pub(crate) const FORMAT: u32 = 1;

// Two branches may both create these files, and merge only if they wrote the same bytes.
const MARKER: (&str, &str) = ("abide-store.json", "{\"format\":1}\n");
const IGNORED: &str = "*.tmp\n";
// The encoding is reset with `!`: git also takes `-`, but gitoxide, and so `cargo package`, refuses it.
const TREE_ATTRIBUTES: &str = "* -text -ident !working-tree-encoding\n*.jsonl text eol=lf\n";
const ENTRY_ATTRIBUTES: &str =
    "* -text -ident !working-tree-encoding\n*.jsonl text eol=lf merge=union\n";

/// A store's folder.
#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) root: PathBuf,
    pub(crate) trees: PathBuf,
    pub(crate) entries: PathBuf,
}

impl Layout {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { trees: root.join("trees"), entries: root.join("entries"), root }
    }

    pub(crate) fn tree(&self, name: &TreeName) -> PathBuf {
        self.trees.join(name)
    }

    /// Refuses a store that a later release has written, and says whether any release has.
    pub(crate) fn check_format(&self) -> Result<bool> {
        let path = self.root.join(MARKER.0);
        let Some(marker) = disk::read(&path)? else { return Ok(false) };
        let Some(found) = format_of(log_file::trim(&marker)) else {
            let problem = format!("is damaged: it should hold {}", MARKER.1.trim_end());
            return Err(StoreError::corrupt(path.display(), problem));
        };
        require_supported(found, &path).map(|()| true)
    }

    /// Creates what must be there before a tree is.
    pub(crate) fn prepare_trees(&self) -> Result<()> {
        self.prepare(&self.trees, TREE_ATTRIBUTES)
    }

    /// Creates what must be there before an entry is.
    pub(crate) fn prepare_entries(&self) -> Result<()> {
        self.prepare(&self.entries, ENTRY_ATTRIBUTES)
    }

    fn prepare(&self, dir: &Path, attributes: &str) -> Result<()> {
        self.check_format()?;
        for (path, content) in [
            (dir.join(".gitignore"), IGNORED),
            (dir.join(".gitattributes"), attributes),
            (self.root.join(MARKER.0), MARKER.1),
        ] {
            if !path.exists() {
                disk::ensure_dir(dir)?;
                disk::replace(&path, content.as_bytes())?;
                disk::sync_parent(&path)?;
            }
        }
        Ok(())
    }
}

/// The format that a JSON object declares, whatever else it holds.
pub(crate) fn format_of(json: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    serde_json::from_slice(json).ok().map(|Versioned { format }| format)
}

pub(crate) fn require_supported(found: u32, path: &Path) -> Result<()> {
    if found <= FORMAT {
        return Ok(());
    }
    Err(StoreError::NewerFormat { place: path.display().to_string(), found, supported: FORMAT })
}

pub(crate) fn sha256_hex(data: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(data))
}

/// The name of a tree's folder: safe on every file system, whether or not it tells case apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct TreeName(Arc<str>);

impl TreeName {
    /// The id itself if it is plain, and otherwise a hint of it, `+` and its hash.
    pub(crate) fn of(id: &TreeId) -> Self {
        let id = id.as_str();
        if is_plain(id) {
            return Self(id.into());
        }
        let letters = id.chars().filter(char::is_ascii_alphanumeric).take(24);
        let hint = letters.collect::<String>().to_ascii_lowercase();
        Self(format!("{hint}+{}", &sha256_hex(id)[..32]).into())
    }

    /// The names in `dir` that could be a tree's.
    pub(crate) fn all_in(dir: &Path) -> Result<Vec<Self>> {
        Ok(disk::names(dir)?.into_iter().filter_map(|name| name.try_into().ok()).collect())
    }

    /// The tree's id, if the name spells it.
    pub(crate) fn plain_id(&self) -> Option<TreeId> {
        is_plain(&self.0).then(|| TreeId::from(&*self.0))
    }
}

impl TryFrom<String> for TreeName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let fits = !name.is_empty() && name.bytes().all(|byte| is_safe(byte) || byte == b'+');
        fits.then(|| Self(name.into())).ok_or("not a tree's name")
    }
}

impl AsRef<Path> for TreeName {
    fn as_ref(&self) -> &Path {
        Path::new(&*self.0)
    }
}

impl fmt::Display for TreeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn is_safe(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_')
}

fn is_plain(id: &str) -> bool {
    let is_windows_device = matches!(
        id.as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', _] | [b'l', b'p', b't', _]
    );
    (1..=64).contains(&id.len())
        && id.bytes().all(is_safe)
        && !id.starts_with('-')
        && !is_windows_device
}
