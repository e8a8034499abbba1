//! Records what restores wrote, so that a forged checkpoint cannot change a project's settings.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    checkout::git_dir,
    error::{Error, Result, some_of},
    marker::{self, VERSION},
    names::Change,
    repo::{Repo, state_dir},
    restore::{files::Staged, lock},
    workspace::scope::resolution_steps,
};

const FILE: &str = "restored.json";

/// Returns those of `paths` whose content came from a restore and is not [confirmed](confirm).
///
/// A folder counts if anything in it does. So does a file that a restore deleted, and a path that
/// leads to or through a restored file by a symbolic link. If the record cannot be read, every path
/// in its checkout counts. It runs no process, and blocks only to read a few files.
pub fn restored_unconfirmed(paths: &[PathBuf]) -> Vec<PathBuf> {
    let mut records = BTreeMap::new();
    let mut is_restored = |place: &PathBuf| {
        checkouts(place).any(|(top, state)| {
            let record = records.entry(top.to_owned()).or_insert_with(|| Record::read(&state));
            let Ok(record) = record else { return true };
            record.files.iter().any(|(name, prints)| {
                let file = locate(top, name);
                affects(&file, place) && prints.contains(&fingerprint(&file))
            })
        })
    };
    paths
        .iter()
        .filter(|path| dependencies(path, is_recorded).iter().any(&mut is_restored))
        .cloned()
        .collect()
}

/// Records the user's consent to whatever restores have so far put at `paths`. This blocks.
///
/// # Errors
///
/// Fails if the record in git's directory cannot be read or written.
pub fn confirm(paths: &[PathBuf]) -> Result<()> {
    let places: BTreeSet<_> =
        paths.iter().flat_map(|path| dependencies(path, is_recorded)).collect();
    let found: BTreeMap<_, _> = places.iter().flat_map(|place| checkouts(place)).collect();
    for (top, state) in found {
        let _lock = lock(&state)?;
        let mut record = Record::read(&state)?;
        let is_confirmed = |file: PathBuf| places.iter().any(|place| affects(&file, place));
        record.files.retain(|name, _| !is_confirmed(locate(top, name)));
        marker::write(&state.join(FILE), &record)?;
    }
    Ok(())
}

/// Fails if any of `changes` would alter the content of `guarded`.
pub(crate) fn guard(repo: &Repo, guarded: &[PathBuf], changes: &[Change]) -> Result<()> {
    let places: BTreeSet<_> =
        guarded.iter().flat_map(|path| dependencies(path, |_| true)).collect();
    let is_guarded = |change: &&Change| {
        let file = repo.top.join(change.path.as_path());
        places.iter().any(|place| affects(&file, place))
    };
    let paths = some_of(changes.iter().filter(is_guarded).map(|change| &change.path));
    if paths.is_empty() { Ok(()) } else { Err(Error::NeedsConsent(paths)) }
}

/// Records what is about to be written or deleted. The checkout's lock must be held.
pub(crate) fn record(repo: &Repo, staged: &Staged<'_>) -> Result<()> {
    if staged.changes.is_empty() {
        return Ok(());
    }
    let mut record = Record::read(&state_dir(&repo.git_dir))?;
    for change in &staged.changes {
        let print = match change.new {
            Some(_) => fingerprint(&staged.folder.join(change.path.as_path())),
            None => ABSENT.to_owned(),
        };
        record.files.entry(hex::encode(&change.path.0)).or_default().insert(print);
    }
    marker::write(&state_dir(&repo.git_dir).join(FILE), &record)
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    /// For each path, in hex, the fingerprint of everything that a restore has put there.
    files: BTreeMap<String, BTreeSet<String>>,
}

impl Record {
    fn read(state_dir: &Path) -> Result<Self> {
        let empty = Self { version: VERSION, files: BTreeMap::new() };
        Ok(marker::read(&state_dir.join(FILE))?.unwrap_or(empty))
    }
}

const ABSENT: &str = "absent";

fn fingerprint(path: &Path) -> String {
    let hash = |content: &[u8]| hex::encode(Sha256::digest(content));
    match (path.symlink_metadata(), path.read_link()) {
        (_, Ok(target)) => format!("link {}", hash(target.as_os_str().as_bytes())),
        (Ok(found), _) if found.is_file() => hash(&fs::read(path).unwrap_or_default()),
        _ => ABSENT.to_owned(),
    }
}

fn locate(top: &Path, hex_path: &str) -> PathBuf {
    top.join(OsStr::from_bytes(&hex::decode(hex_path).unwrap_or_default()))
}

/// Returns whether `file` is at, under or above `place`. Case is ignored, as it is on some disks.
fn affects(file: &Path, place: &Path) -> bool {
    let fold = |name: &OsStr| name.to_string_lossy().to_uppercase().to_lowercase();
    file.iter().zip(place).all(|(one, other)| one == other || fold(one) == fold(other))
}

/// Returns every path that `matters` and that the content at or under `path` could depend on.
fn dependencies(path: &Path, matters: fn(&Path) -> bool) -> BTreeSet<PathBuf> {
    let (mut places, mut pending) = (BTreeSet::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop() {
        for place in resolution_steps(&path).into_iter().filter(|place| matters(place)) {
            let mut folders = Vec::from_iter((!place.is_symlink()).then(|| place.clone()));
            if !places.insert(place) {
                continue;
            }
            while let Some(folder) = folders.pop() {
                for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                    match entry.file_type() {
                        Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                        Ok(kind) if kind.is_symlink() => pending.push(entry.path()),
                        _ => {}
                    }
                }
            }
        }
    }
    places
}

/// Returns whether a checkout around `place` has had a restore. If none has, no walk is needed.
fn is_recorded(place: &Path) -> bool {
    checkouts(place).next().is_some()
}

/// Returns the top and the state folder of each checkout around `place` that has had a restore.
fn checkouts(place: &Path) -> impl Iterator<Item = (&Path, PathBuf)> {
    let candidates = place.ancestors().filter_map(|top| Some((top, state_dir(&git_dir(top)?))));
    candidates.filter(|(_, state)| state.join(FILE).exists())
}
