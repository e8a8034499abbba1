//! Checking, mending and measuring the store.

mod rename;
mod repair;
mod sides;

use std::{collections::HashMap, fs, path::Path};

use abide_store_api::{Damage, Result, StoreError, TreeId};

use crate::{
    disk::{self, FileStamp, IoContext, TEMP_SUFFIX},
    engine::{Session, is_refusal},
    entries::{self, EntryState},
    index::RecordId,
    layout::TreeName,
    lock::{Lock, PATIENCE},
    log_file::LogFile,
    tree::Tree,
};

impl Session<'_> {
    pub(crate) fn check(&self) -> Result<Vec<Damage>> {
        let mut found = Vec::new();
        found.extend(damage(None, self.layout().check_format().map(drop))?);
        let mut homes = HashMap::new();
        for name in self.tree_names()? {
            self.with_lock(&self.engine.passing_slot(&name), PATIENCE, |tree| {
                found.extend(damage(name.plain_id(), tree.refresh())?);
                check_contents(tree, &mut homes, &mut found)
            })?;
        }
        let _lock = Lock::acquire(self.local.entries_lock(), PATIENCE)?;
        for path in entries::logs(&self.layout().entries)? {
            found.extend(damage(None, read_entries(&path))?);
        }
        Ok(found)
    }

    /// Removes the files that nothing names. Logs are history, and are never rewritten.
    pub(crate) fn reclaim(&self) -> Result<()> {
        for name in self.tree_names()? {
            self.with_lock(&self.engine.passing_slot(&name), PATIENCE, |tree| {
                match tree.refresh() {
                    // Repair may need any of its files.
                    Err(error) if is_refusal(&error) => return Ok(()),
                    read => read?,
                }
                tree.sweep_blobs()?;
                remove_temps(&tree.log().dir)
            })?;
        }
        // What a killed process left of a tree that it was deleting.
        for dir in [&self.layout().trees, &self.local.held()] {
            for temp in disk::names(dir)?.iter().filter(|name| name.ends_with(TEMP_SUFFIX)) {
                let owner = temp.split('.').next().map(|name| TreeName::try_from(name.to_owned()));
                let Some(Ok(name)) = owner else { continue };
                let (_lock, temp) =
                    (Lock::acquire(self.local.tree_lock(&name), PATIENCE)?, dir.join(temp));
                fs::remove_dir_all(&temp).if_present("remove", &temp)?;
            }
        }
        Ok(())
    }

    /// The size of the logs and blobs.
    pub(crate) fn size_bytes(&self) -> Result<u64> {
        let mut unvisited = vec![self.layout().trees.clone(), self.layout().entries.clone()];
        let mut total_bytes = 0;
        while let Some(path) = unvisited.pop() {
            match fs::symlink_metadata(&path).if_present("inspect", &path)? {
                Some(metadata) if metadata.is_dir() => {
                    unvisited.extend(disk::names(&path)?.iter().map(|name| path.join(name)));
                }
                metadata => total_bytes += metadata.map_or(0, |metadata| metadata.len()),
            }
        }
        Ok(total_bytes)
    }
}

/// Looks for damaged blobs, and for ids that a merge has left in two trees.
fn check_contents(
    tree: &Tree<'_>,
    homes: &mut HashMap<RecordId, TreeId>,
    found: &mut Vec<Damage>,
) -> Result<()> {
    let state = tree.state();
    let Some(record) = &state.record else { return Ok(()) };
    for blob in state.blobs.values() {
        found.extend(damage(Some(record.id.clone()), tree.blobs().read(blob).map(drop))?);
    }
    let agents = state.agents.keys().cloned().map(RecordId::Agent);
    for id in agents.chain(state.runs.keys().cloned().map(RecordId::Run)) {
        if let Some(other) = homes.insert(id.clone(), record.id.clone()) {
            found.push(Damage::new(
                Some(record.id.clone()),
                tree.log().dir.display().to_string(),
                format!(
                    "the id {:?} is in tree {:?} too; remove one of the trees",
                    id.as_str(),
                    other.as_str()
                ),
            ));
        }
    }
    Ok(())
}

fn read_entries(path: &Path) -> Result<()> {
    let Some(stamp) = FileStamp::of(path)? else { return Ok(()) };
    let mut state = EntryState::default();
    LogFile::new(path.to_owned()).catch_up(stamp, |line| state.apply(0, line))
}

/// The damage that a read ran into. Any other error stays one.
fn damage(tree: Option<TreeId>, read: Result<()>) -> Result<Option<Damage>> {
    match read {
        Ok(()) => Ok(None),
        Err(StoreError::Corrupt { place, problem }) => Ok(Some(Damage::new(tree, place, problem))),
        Err(StoreError::NewerFormat { place, found, .. }) => {
            let problem = format!("has the newer format {found}: upgrade abide");
            Ok(Some(Damage::new(tree, place, problem)))
        }
        Err(error) => Err(error),
    }
}

fn remove_temps(dir: &Path) -> Result<()> {
    let mut temps = disk::names(dir)?.into_iter().filter(|name| name.ends_with(TEMP_SUFFIX));
    temps.try_for_each(|name| disk::remove_file(&dir.join(name)))
}
