//! Finds the changes that the watcher cannot see, such as those made through a hard link.

use std::{collections::BTreeSet, time::Duration};

use super::{Saver, files::Author};
use crate::{error::Result, workspace::disk::Found};

impl Saver {
    /// Makes pending each file that last changed before `until` and may not be saved.
    ///
    /// `until` is when the agent's last command had ended, so a later change is not the agent's.
    pub(super) fn find_missed(&mut self, until: Duration) -> Result<()> {
        let Self { workspace, finder, files, .. } = self;
        let status = workspace.status()?;
        let mut paths: BTreeSet<_> = status.changed.into_iter().collect();
        paths.extend(files.snapshot.files().map(|(path, _)| path.clone()));
        let users = status.untracked.into_iter().filter(|it| !paths.contains(it));
        let users: BTreeSet<_> = users.filter(|path| files.users.had(path)).collect();
        for path in paths.iter().chain(&users) {
            let Ok(Found::File(stat)) = workspace.disk.find(path) else { continue };
            let is_users = users.contains(path) && files.users.is_untouched(workspace, path, stat);
            if stat.changed <= until && !is_users {
                finder.suspect(workspace, files, path.clone(), Author::Command);
            }
        }
        Ok(())
    }
}
