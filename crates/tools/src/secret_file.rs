//! Secrets that are kept on this machine.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
const FILE: &str = "secrets.json";
/// The next version of the file, while it is being written.
const DRAFT: &str = "secrets.json.new";
/// The permission bits of the group and of others.
const SHARED: u32 = 0o077;

/// Named secrets, in a folder of their own that only its user can open. Every method blocks.
///
/// A change is atomic and synced, and changes by several processes at once are all kept. The
/// values are not encrypted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretFile {
    folder: PathBuf,
}

/// Why a [`SecretFile`] could not be used. It never holds a value, or a name that is not valid.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecretFileError {
    /// The name is not one of a variable.
    #[error("a secret's name is up to 128 letters, digits and _, and does not begin with a digit")]
    Name,
    /// The value is blank, is too long, or could not be a variable's.
    #[error("a secret's value is text of up to 64 KiB, which is not blank and has no NUL")]
    Value,
    /// Other users can open the file.
    #[error("other users can open {0}: run chmod 600 on it")]
    Exposed(PathBuf),
    /// The file is not in our format.
    #[error("{0} is damaged: mend it, or delete it and set the secrets again")]
    Damaged(PathBuf),
    /// The file is in a later format.
    #[error("{0} was written by a newer abide: upgrade")]
    Newer(PathBuf),
    /// The system refused.
    #[error("cannot use {path}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        #[source]
        cause: io::Error,
    },
}

type Result<T> = std::result::Result<T, SecretFileError>;

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u64,
    secrets: BTreeMap<String, String>,
}

impl SecretFile {
    /// The longest value. The system allows a variable little more.
    pub const MAX_VALUE_BYTES: usize = 64 << 10;
    const MAX_NAME_BYTES: usize = 128;

    /// The secrets in `folder`, which is made when one is first set.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// The folder, which is to be [kept from tools](abide_runner::Secrets::with_file).
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Fails unless a secret can be called `name`.
    pub fn check_name(name: &str) -> Result<()> {
        let is_valid = name.len() <= Self::MAX_NAME_BYTES
            && name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_valid.then_some(()).ok_or(SecretFileError::Name)
    }

    /// Every value, by name. There are none in a folder that this user cannot even find.
    pub fn read(&self) -> Result<BTreeMap<String, String>> {
        let path = self.folder.join(FILE);
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound || !self.folder.is_dir() => {
                return Ok(BTreeMap::new());
            }
            opened => opened.map_err(|cause| self.failed(cause))?,
        };
        let mut bytes = Vec::new();
        let found = file.read_to_end(&mut bytes).and_then(|_| file.metadata());
        if found.map_err(|cause| self.failed(cause))?.permissions().mode() & SHARED != 0 {
            return Err(SecretFileError::Exposed(path));
        }
        // The parser's own errors are dropped, since they quote the file.
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if json["version"].as_u64().is_some_and(|version| version > VERSION) {
            return Err(SecretFileError::Newer(path));
        }
        Contents::deserialize(json).map(|it| it.secrets).map_err(|_| SecretFileError::Damaged(path))
    }

    /// Adds or replaces a secret.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        Self::check_name(name)?;
        if value.trim().is_empty() || value.len() > Self::MAX_VALUE_BYTES || value.contains('\0') {
            return Err(SecretFileError::Value);
        }
        self.change(|secrets| _ = secrets.insert(name.to_owned(), value.to_owned()))
    }

    /// Removes a secret, and says whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        Self::check_name(name)?;
        Ok(self.read()?.contains_key(name) && self.change(|it| it.remove(name).is_some())?)
    }

    fn change<T>(&self, edit: impl FnOnce(&mut BTreeMap<String, String>) -> T) -> Result<T> {
        let folder = self.lock().map_err(|cause| self.failed(cause))?;
        let mut contents = Contents { version: VERSION, secrets: self.read()? };
        let outcome = edit(&mut contents.secrets);
        let saved = self.save(&contents).and_then(|()| folder.sync_all());
        saved.map(|()| outcome).map_err(|cause| self.failed(cause))
    }

    /// Opens the folder, which is ours to change until it is closed.
    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let folder = File::open(&self.folder)?;
        if folder.metadata()?.permissions().mode() & SHARED != 0 {
            // Closing a folder that is there for something else could lock others out of it.
            if fs::read_dir(&self.folder)?.flatten().any(|entry| entry.file_name() != FILE) {
                return Err(io::Error::other("secrets need a folder of their own, with mode 700"));
            }
            folder.set_permissions(fs::Permissions::from_mode(0o700))?;
        }
        folder.lock()?;
        Ok(folder)
    }

    fn save(&self, contents: &Contents) -> io::Result<()> {
        let draft = self.folder.join(DRAFT);
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&serde_json::to_vec_pretty(contents)?)?;
        file.sync_all()?;
        fs::rename(draft, self.folder.join(FILE))
    }

    fn failed(&self, cause: io::Error) -> SecretFileError {
        SecretFileError::Io { path: self.folder.join(FILE), cause }
    }
}
