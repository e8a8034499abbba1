//! A copy of an owned tree, from which it is put back when the agent's own `git stash`, `clean` or
//! `reset` takes it away.
//!
//! The copy is on disk, beside the locks, rather than in the owner's memory. So it outlives a kill,
//! and an outsider that finds the log gone restores it before adding to it, as the owner would.
//! Every writer appends to both. The copy is never synced, so it is trusted only if it reads well.

use std::{
    fs,
    path::{Path, PathBuf},
};

use abide_store_api::Result;

use super::{
    blobs::Blobs,
    log::{self, Log},
};
use crate::{
    disk::{self, FileStamp, IoContext, TEMP_SUFFIX},
    engine::{Session, is_refusal},
    layout::TreeName,
};

pub(crate) struct Mirror<'a> {
    session: &'a Session<'a>,
    name: TreeName,
    pub(crate) dir: PathBuf,
}

/// How the log in the store stands to the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Same,
    Ahead,
    Behind,
    Different,
}

impl<'a> Mirror<'a> {
    pub(crate) fn new(session: &'a Session<'a>, name: TreeName) -> Self {
        Self { dir: session.local.held().join(&name), session, name }
    }

    fn original(&self) -> PathBuf {
        self.session.layout().tree(&self.name)
    }

    /// Copies the tree as it is now, in place of any earlier copy.
    pub(crate) fn take(&self) -> Result<()> {
        let original = self.original();
        let temp = self.dir.with_file_name(format!("{}{TEMP_SUFFIX}", self.name));
        fs::remove_dir_all(&temp).if_present("remove", &temp)?;
        fs::create_dir(&temp).doing("create", &temp)?;
        let copied = log::segments(&original)?.into_iter().try_for_each(|(index, path)| {
            fs::copy(&path, log::segment_path(&temp, index)).map(drop).doing("copy", &path)
        });
        copied
            .and_then(|()| Blobs::of(&original).share_all(&Blobs::of(&temp)))
            .and_then(|_| self.discard())
            .and_then(|_| fs::rename(&temp, &self.dir).doing("create", &self.dir))
            .inspect_err(|_| drop(fs::remove_dir_all(&temp)))
    }

    /// Removes the copy, and says whether there was one.
    pub(crate) fn discard(&self) -> Result<bool> {
        disk::remove_dir(&self.dir)
    }

    /// Whether the copy's segments are as long as those in `stamp`.
    pub(crate) fn is_as_long_as(&self, stamp: &[FileStamp]) -> Result<bool> {
        let size = |stamp: &FileStamp| stamp.size_bytes;
        Ok(log::stamp(&self.dir)?.iter().map(size).eq(stamp.iter().map(size)))
    }

    /// Makes log and copy equal for a live owner. The log may gain commits, and lose none.
    pub(crate) fn defend(&self) -> Result<()> {
        let standing = self.standing()?;
        if standing == Standing::Same {
            return Ok(());
        }
        let has_gained = standing == Standing::Ahead && self.reads_well(self.original())?;
        if has_gained || !self.reads_well(self.dir.clone())? {
            self.restore_blobs()?;
            return self.take();
        }
        if standing != Standing::Behind {
            let backup =
                self.session.local.back_up(log::segments(&self.original())?.into_values())?;
            tracing::warn!(
                "{} was changed while its tree had an owner; the changed log is kept in {}",
                self.original().display(),
                backup.display(),
            );
        }
        self.restore()
    }

    /// Ends the protection of an owner that never released its lease.
    ///
    /// Lines that are simply gone are put back, as the owner may have been killed just after its
    /// tool removed them. Any other change is someone's decision, and so is a switch of branch.
    pub(crate) fn wind_up(&self) -> Result<()> {
        let Some((_, newest)) = log::segments(&self.dir)?.pop_last() else {
            return self.discard().map(drop);
        };
        match self.standing()? {
            Standing::Same | Standing::Ahead => self.restore_blobs()?,
            Standing::Behind
                if !self.session.local.switched_branch_since(&newest)
                    && self.reads_well(self.dir.clone())? =>
            {
                self.restore()?;
            }
            Standing::Behind | Standing::Different => {
                let backup = self.session.local.new_backup()?.join(&self.name);
                fs::rename(&self.dir, &backup).doing("move", &self.dir)?;
                tracing::warn!(
                    "{} is not as its last owner left it; what that owner wrote is kept in {}",
                    self.original().display(),
                    backup.display(),
                );
            }
        }
        self.discard().map(drop)
    }

    /// Puts back the blobs that are missing or changed.
    pub(crate) fn restore_blobs(&self) -> Result<()> {
        let original = self.original();
        let blobs = Blobs::of(&original);
        if Blobs::of(&self.dir).share_all(&blobs)? {
            self.session.layout().prepare_trees()?;
            blobs.sync()?;
            disk::sync_dir(&original)?;
            disk::sync_parent(&original)?;
            tracing::warn!("{} lost blobs while in use, and they are back", original.display());
        }
        Ok(())
    }

    fn restore(&self) -> Result<()> {
        self.session.layout().prepare_trees()?;
        self.restore_blobs()?;
        let segments = log::segments(&self.dir)?;
        let contents = segments.values().map(|path| fs::read(path).doing("read", path));
        log::install(&self.original(), contents)?;
        tracing::warn!("{} lost lines while in use, and they are back", self.original().display());
        Ok(())
    }

    fn reads_well(&self, dir: PathBuf) -> Result<bool> {
        match Log::load(self.name.clone(), dir) {
            Err(error) if is_refusal(&error) => Ok(false),
            log => Ok(log?.state.record.is_some()),
        }
    }

    fn standing(&self) -> Result<Standing> {
        let original = self.original();
        let mut segments = log::segments(&original)?;
        segments.append(&mut log::segments(&self.dir)?);
        segments.into_keys().try_fold(Standing::Same, |so_far, index| {
            let read = |dir: &Path| disk::read(&log::segment_path(dir, index));
            let standing = match (read(&original)?, read(&self.dir)?) {
                (log, copy) if log == copy => return Ok(so_far),
                (Some(log), Some(copy)) if log.starts_with(&copy) => Standing::Ahead,
                (Some(log), Some(copy)) if copy.starts_with(&log) => Standing::Behind,
                (Some(_), Some(_)) => Standing::Different,
                (Some(_), None) => Standing::Ahead,
                (None, _) => Standing::Behind,
            };
            let agrees = so_far == Standing::Same || so_far == standing;
            Ok(if agrees { standing } else { Standing::Different })
        })
    }
}
