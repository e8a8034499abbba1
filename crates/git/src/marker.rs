//! What a checkout remembers of the trees that have worked in it.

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
    manifest::{Manifest, Manifests, VERSION, decode},
    names::{Branch, Oid},
    repo::{Repo, state_dir},
};

/// One tree's standing in one checkout. It is written when the tree attaches, not at each save.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Marker {
    version: u64,
    /// A random name, which the checkpoints that are saved here carry.
    pub(crate) site: String,
    /// The branch that the tree found here.
    pub(crate) home: Option<Branch>,
    /// The checkpoint that the checkout was last brought up to: its number from 1, and its site.
    pub(crate) reached: Option<(usize, String)>,
    /// While a restore is unfinished, the trees that each file is from one of.
    pub(crate) mixture: Vec<Oid>,
    pub(crate) needs_setup: bool,
}

impl Marker {
    pub(crate) fn new(home: Option<Branch>) -> Self {
        let site = format!("{:016x}", fastrand::u64(..));
        Self { version: VERSION, site, home, reached: None, mixture: vec![], needs_setup: false }
    }

    pub(crate) fn path(repo: &Repo, tree: &TreeId) -> PathBuf {
        let name = hex::encode(&Sha256::digest(tree.as_str())[..16]);
        state_dir(&repo.git_dir).join(format!("trees/{name}.json"))
    }

    /// The last checkpoint that was saved or restored here, and whether none has come after it.
    pub(crate) fn last_here<'m>(&self, all: &'m Manifests) -> Option<(&'m Manifest, bool)> {
        let is_ours = |(index, manifest): &(usize, &Manifest)| {
            let is_reached = |(number, site): &_| *number == index + 1 && *site == manifest.site;
            manifest.site == self.site || self.reached.as_ref().is_some_and(is_reached)
        };
        let (index, manifest) = all.0.iter().enumerate().rfind(is_ours)?;
        Some((manifest, index + 1 == all.0.len() && self.mixture.is_empty()))
    }
}

/// Reads one of our files in git's directory.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let damaged = || io::Error::other("it is damaged; delete it and try again");
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => match decode(&serde_json::from_slice(&read.at(path)?).unwrap_or_default()) {
            Err(Error::Corrupt(_)) => Err(damaged()).at(path),
            decoded => decoded.map(Some),
        },
    }
}

/// Replaces one of our files, atomically and durably.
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
