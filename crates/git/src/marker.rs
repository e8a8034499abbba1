//! What a checkout remembers about each tree that has worked in it.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use abide_store_api::TreeId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::{
    error::{At, Error, Result},
    names::{Branch, Oid},
    repo::state_dir,
    stored::manifest::{Manifest, Manifests, decode},
};

/// The version of abide's records in git's directory.
pub(crate) const VERSION: u64 = 1;

/// One tree's relation to one checkout. It is written when the tree attaches, not at each save.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Marker {
    version: u64,
    /// A random name, which every checkpoint that is saved here records.
    pub(crate) site: String,
    /// The branch that was checked out when the tree arrived.
    pub(crate) home: Option<Branch>,
    /// The checkpoint that was last restored here: its number from 1, and its site.
    pub(crate) reached: Option<(usize, String)>,
    /// The git tree that an unfinished restore is writing. Otherwise it is empty.
    #[serde(rename = "mixture")]
    pub(crate) restoring: Vec<Oid>,
    pub(crate) needs_setup: bool,
}

impl Marker {
    pub(crate) fn new(home: Option<Branch>) -> Self {
        let site = format!("{:016x}", fastrand::u64(..));
        Self { version: VERSION, site, home, reached: None, restoring: vec![], needs_setup: false }
    }

    pub(crate) fn path(git_dir: &Path, tree: &TreeId) -> PathBuf {
        let name = hex::encode(&Sha256::digest(tree.as_str())[..16]);
        state_dir(git_dir).join(format!("trees/{name}.json"))
    }

    /// Returns the position of the last checkpoint that was saved or restored here.
    pub(crate) fn last_here(&self, all: &Manifests) -> Option<usize> {
        let is_ours = |(index, manifest): &(usize, &Manifest)| {
            let is_reached = |(number, site): &_| *number == index + 1 && *site == manifest.site;
            manifest.site == self.site || self.reached.as_ref().is_some_and(is_reached)
        };
        all.0.iter().enumerate().rfind(is_ours).map(|(index, _)| index)
    }

    /// Returns whether this is the checkout that has the tree's latest checkpoint.
    pub(crate) fn is_current(&self, all: &Manifests) -> bool {
        self.restoring.is_empty() && self.last_here(all).is_some_and(|it| it + 1 == all.0.len())
    }
}

/// Reads one of abide's records in git's directory.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let damaged = || io::Error::other("it is damaged; delete it and try again");
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => serde_json::from_slice(&read.at(path)?).unwrap_or_default(),
    };
    match decode(&json, VERSION) {
        Err(Error::Corrupt(_)) => Err(damaged()).at(path),
        decoded => decoded.map(Some),
    }
}

/// Replaces one of abide's records, atomically and durably.
pub(crate) fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let replace = || {
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    replace().at(path)
}
