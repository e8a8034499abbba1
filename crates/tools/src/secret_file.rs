//! Stores secrets in a file on this machine.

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
/// The temporary file that new contents are written to before it is renamed.
const TEMP_FILE: &str = "secrets.json.new";
/// The permission bits of the group and of others.
const SHARED: u32 = 0o077;

/// A file of named secrets, in a dedicated folder that only its owner can open.
///
/// Every change is atomic and synced to disk, and concurrent changes by several processes are all
/// preserved. The values are not encrypted. The methods perform blocking I/O.
///
/// # Examples
///
/// ```
/// # let home = tempfile::tempdir()?;
/// let file = abide_tools::SecretFile::new(home.path().join("secrets"));
/// file.set("DEPLOY_TOKEN", "example-value")?;
/// assert_eq!(file.read()?["DEPLOY_TOKEN"], "example-value");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecretFile {
    folder: PathBuf,
}

/// The reason that a [`SecretFile`] could not be used.
///
/// An error never contains a secret's value or an invalid name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SecretFileError {
    /// The name is not a valid environment variable name.
    #[error("a secret's name is up to 128 letters, digits and _, and does not begin with a digit")]
    Name,
    /// The value is blank, is too long, or contains a NUL.
    #[error("a secret's value is text of up to 64 KiB, which is not blank and has no NUL")]
    Value,
    /// Other users can open the file.
    #[error("other users can open {0}: run chmod 600 on it")]
    Exposed(PathBuf),
    /// The file cannot be parsed.
    #[error("{0} is damaged: fix it, or delete it and set the secrets again")]
    Damaged(PathBuf),
    /// The file has a newer format than this version of abide supports.
    #[error("{0} was written by a newer abide: upgrade")]
    Newer(PathBuf),
    /// An I/O operation io_error.
    #[error("cannot use {path}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The path of the secrets file.
        path: PathBuf,
        /// The underlying error.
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
    /// The size limit for a value. Operating systems do not allow much larger environment
    /// variables.
    pub const MAX_VALUE_BYTES: usize = 64 << 10;
    const MAX_NAME_BYTES: usize = 128;

    /// Creates a handle to the secrets in `folder`. The folder is created when the first secret is
    /// set.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Returns the folder. Pass it to [`Secrets::with_file`](abide_runner::Secrets::with_file) to
    /// hide it from tools.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Checks that `name` is a valid name for a secret.
    ///
    /// # Errors
    ///
    /// Returns [`SecretFileError::Name`] unless `name` has 1 to 128 ASCII letters, digits and
    /// underscores, and does not begin with a digit.
    pub fn check_name(name: &str) -> Result<()> {
        let is_valid = name.len() <= Self::MAX_NAME_BYTES
            && name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        is_valid.then_some(()).ok_or(SecretFileError::Name)
    }

    /// Returns all secrets by name.
    ///
    /// The result is empty if the file does not exist, or if this user cannot reach the folder.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be read, is accessible to other users, is damaged, or was written
    /// by a newer version of abide.
    pub fn read(&self) -> Result<BTreeMap<String, String>> {
        let path = self.folder.join(FILE);
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound || !self.folder.is_dir() => {
                return Ok(BTreeMap::new());
            }
            opened => opened.map_err(|cause| self.io_error(cause))?,
        };
        let mut bytes = Vec::new();
        let found = file.read_to_end(&mut bytes).and_then(|_| file.metadata());
        if found.map_err(|cause| self.io_error(cause))?.permissions().mode() & SHARED != 0 {
            return Err(SecretFileError::Exposed(path));
        }
        // Discard the parser's errors, because they can quote secrets from the file.
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if json["version"].as_u64().is_some_and(|version| version > VERSION) {
            return Err(SecretFileError::Newer(path));
        }
        Contents::deserialize(json).map(|it| it.secrets).map_err(|_| SecretFileError::Damaged(path))
    }

    /// Adds or replaces a secret.
    ///
    /// # Errors
    ///
    /// Fails if the name or the value is invalid, if [`read`](Self::read) fails, or if the file
    /// cannot be written.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        Self::check_name(name)?;
        if value.trim().is_empty() || value.len() > Self::MAX_VALUE_BYTES || value.contains('\0') {
            return Err(SecretFileError::Value);
        }
        self.change(|secrets| _ = secrets.insert(name.to_owned(), value.to_owned()))
    }

    /// Removes a secret. Returns whether the secret existed.
    ///
    /// # Errors
    ///
    /// Fails if the name is invalid, if [`read`](Self::read) fails, or if the file cannot be
    /// written.
    pub fn remove(&self, name: &str) -> Result<bool> {
        Self::check_name(name)?;
        Ok(self.read()?.contains_key(name) && self.change(|it| it.remove(name).is_some())?)
    }

    fn change<T>(&self, edit: impl FnOnce(&mut BTreeMap<String, String>) -> T) -> Result<T> {
        let folder = self.lock().map_err(|cause| self.io_error(cause))?;
        let mut contents = Contents { version: VERSION, secrets: self.read()? };
        let outcome = edit(&mut contents.secrets);
        let saved = self.save(&contents).and_then(|()| folder.sync_all());
        saved.map(|()| outcome).map_err(|cause| self.io_error(cause))
    }

    /// Opens and locks the folder, creating it if necessary. Closing the file releases the lock.
    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let folder = File::open(&self.folder)?;
        if folder.metadata()?.permissions().mode() & SHARED != 0 {
            // Do not restrict a folder that has other contents, because other users may need them.
            if fs::read_dir(&self.folder)?.flatten().any(|entry| entry.file_name() != FILE) {
                return Err(io::Error::other("secrets need a folder of their own, with mode 700"));
            }
            folder.set_permissions(fs::Permissions::from_mode(0o700))?;
        }
        folder.lock()?;
        Ok(folder)
    }

    fn save(&self, contents: &Contents) -> io::Result<()> {
        let temp = self.folder.join(TEMP_FILE);
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&temp)?;
        file.write_all(&serde_json::to_vec_pretty(contents)?)?;
        file.sync_all()?;
        fs::rename(temp, self.folder.join(FILE))
    }

    fn io_error(&self, cause: io::Error) -> SecretFileError {
        SecretFileError::Io { path: self.folder.join(FILE), cause }
    }
}
