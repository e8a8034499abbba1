//! A copy of an owned tree, used to restore the tree when the agent's own `git stash`, `git clean`
//! or `git reset` removes its files.
//!
//! The mirror is on disk next to the locks, rather than in the owner's memory. It therefore
//! survives a kill, and any process that finds the log missing can restore it before appending, as
//! the owner would. Every writer appends to both the log and the mirror. The mirror is never
//! synced, so it is trusted only if it can be read without errors.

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
    engine::{Session, is_unreadable},
    layout::TreeName,
};

pub(crate) struct Mirror<'a> {
    session: &'a Session<'a>,
    name: TreeName,
    pub(crate) dir: PathBuf,
}

/// How the log in the store compares with the mirror. `Ahead` means that the log has more lines.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MirrorStatus {
    Same,
    Ahead,
    Behind,
    Different,
}

impl<'a> Mirror<'a> {
    pub(crate) fn new(session: &'a Session<'a>, name: TreeName) -> Self {
        Self { dir: session.local.mirrors().join(&name), session, name }
    }

    fn original(&self) -> PathBuf {
        self.session.layout().tree(&self.name)
    }

    /// Copies the tree's current files, replacing any earlier mirror.
    pub(crate) fn create(&self) -> Result<()> {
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

    /// Removes the mirror, and returns whether it existed.
    pub(crate) fn discard(&self) -> Result<bool> {
        disk::remove_dir(&self.dir)
    }

    /// Returns whether the mirror's segments have the same sizes as those in `stamp`.
    pub(crate) fn is_as_long_as(&self, stamp: &[FileStamp]) -> Result<bool> {
        let size = |stamp: &FileStamp| stamp.size_bytes;
        Ok(log::stamp(&self.dir)?.iter().map(size).eq(stamp.iter().map(size)))
    }

    /// Makes the log and the mirror equal while the tree has a live owner.
    ///
    /// Commits that were added to the log are kept, and commits that were removed from it are
    /// restored.
    pub(crate) fn reconcile(&self) -> Result<()> {
        let status = self.status()?;
        if status == MirrorStatus::Same {
            return Ok(());
        }
        let has_gained = status == MirrorStatus::Ahead && self.is_readable(self.original())?;
        if has_gained || !self.is_readable(self.dir.clone())? {
            self.restore_blobs()?;
            return self.create();
        }
        if status != MirrorStatus::Behind {
            let backup =
                self.session.local.back_up(log::segments(&self.original())?.into_values())?;
            tracing::warn!(
                "{} was changed while its tree had an owner; the changed log is saved in {}",
                self.original().display(),
                backup.display(),
            );
        }
        self.restore()
    }

    /// Restores what is needed and removes the mirror, after an owner stopped without releasing its
    /// lease.
    ///
    /// Lines that are simply missing are restored, because the owner may have been killed just
    /// after its tool removed them. Any other change, including a branch switch, is treated as
    /// deliberate: the log stays as it is, and the mirror becomes a backup.
    pub(crate) fn recover_abandoned(&self) -> Result<()> {
        let Some((_, newest)) = log::segments(&self.dir)?.pop_last() else {
            return self.discard().map(drop);
        };
        match self.status()? {
            MirrorStatus::Same | MirrorStatus::Ahead => self.restore_blobs()?,
            MirrorStatus::Behind
                if !self.session.local.switched_branch_since(&newest)
                    && self.is_readable(self.dir.clone())? =>
            {
                self.restore()?;
            }
            MirrorStatus::Behind | MirrorStatus::Different => {
                let backup = self.session.local.new_backup()?.join(&self.name);
                fs::rename(&self.dir, &backup).doing("move", &self.dir)?;
                tracing::warn!(
                    "{} differs from what its last owner wrote; the owner's version is saved in {}",
                    self.original().display(),
                    backup.display(),
                );
            }
        }
        self.discard().map(drop)
    }

    /// Restores the blobs that are missing or changed.
    pub(crate) fn restore_blobs(&self) -> Result<()> {
        let original = self.original();
        let blobs = Blobs::of(&original);
        if Blobs::of(&self.dir).share_all(&blobs)? {
            self.session.layout().prepare_trees()?;
            blobs.sync()?;
            disk::sync_dir(&original)?;
            disk::sync_parent(&original)?;
            tracing::warn!("restored blobs that {} lost while in use", original.display());
        }
        Ok(())
    }

    fn restore(&self) -> Result<()> {
        self.session.layout().prepare_trees()?;
        self.restore_blobs()?;
        let segments = log::segments(&self.dir)?;
        let contents = segments.values().map(|path| fs::read(path).doing("read", path));
        log::install(&self.original(), contents)?;
        tracing::warn!("restored lines that {} lost while in use", self.original().display());
        Ok(())
    }

    fn is_readable(&self, dir: PathBuf) -> Result<bool> {
        match Log::load(self.name.clone(), dir) {
            Err(error) if is_unreadable(&error) => Ok(false),
            log => Ok(log?.state.record.is_some()),
        }
    }

    fn status(&self) -> Result<MirrorStatus> {
        let original = self.original();
        let mut segments = log::segments(&original)?;
        segments.append(&mut log::segments(&self.dir)?);
        segments.into_keys().try_fold(MirrorStatus::Same, |so_far, index| {
            let read = |dir: &Path| disk::read(&log::segment_path(dir, index));
            let status = match (read(&original)?, read(&self.dir)?) {
                (log, copy) if log == copy => return Ok(so_far),
                (Some(log), Some(copy)) if log.starts_with(&copy) => MirrorStatus::Ahead,
                (Some(log), Some(copy)) if copy.starts_with(&log) => MirrorStatus::Behind,
                (Some(_), Some(_)) => MirrorStatus::Different,
                (Some(_), None) => MirrorStatus::Ahead,
                (None, _) => MirrorStatus::Behind,
            };
            let agrees = so_far == MirrorStatus::Same || so_far == status;
            Ok(if agrees { status } else { MirrorStatus::Different })
        })
    }
}
