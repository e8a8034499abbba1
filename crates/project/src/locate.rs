//! Finds the project that a folder belongs to.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{
    Project,
    folder::{Dialect, Folder},
    guards, mcp, permissions, project, settings, skills, subagents, tools,
};

impl Project {
    /// Returns the folder of the project that contains `start`, or `None` if there is no project.
    ///
    /// The search goes upwards from `start`, which must be canonical. It ends at `top`, the top of
    /// the git checkout, and never reaches the home folder or another user's folder. The nearest
    /// folder with one of abide's own files is the project. If there is none, the nearest folder
    /// with another tool's restrictions is, and then the nearest with any of that tool's files.
    pub fn locate(start: &Path, top: Option<&Path>) -> Option<PathBuf> {
        let home = env::home_dir().and_then(|home| home.canonicalize().ok());
        let is_searched = |dir: &&Path| match top {
            _ if *dir == start => true,
            _ if home.as_deref() == Some(dir) => false,
            Some(top) => dir.starts_with(top),
            // Anyone can write to a folder such as `/tmp`, so its files must not become settings.
            None => is_private(dir, start),
        };
        let folders = start.ancestors().take_while(is_searched).flat_map(Folder::open);
        let folders: Vec<_> = folders.collect();
        let [own, other] = [Dialect::Abide, Dialect::Other].map(|it| Vec::from_iter(markers(it)));
        let restrictions = [&guards::FILES[..], &permissions::FILES.map(|(path, _)| path)].concat();
        let found = [own, restrictions, other].into_iter().find_map(|paths| {
            folders.iter().find(|folder| paths.iter().any(|it| folder.find_file(it).is_some()))
        });
        found.map(|folder| folder.dir.clone())
    }
}

/// Returns the paths of the files in `dialect` that make a folder a project.
fn markers(dialect: Dialect) -> impl Iterator<Item = &'static str> {
    const SINGLE: [(&str, Dialect); 4] = [
        (settings::FILE, Dialect::Abide),
        (project::INSTRUCTIONS_FILE, Dialect::Abide),
        (tools::FOLDER, Dialect::Abide),
        (project::AGENTS_FILE, Dialect::Other),
    ];
    let all =
        [&SINGLE[..], &permissions::FILES, &mcp::FILES, &subagents::FOLDERS, &skills::FOLDERS];
    all.concat().into_iter().filter(move |(_, it)| *it == dialect).map(|(path, _)| path)
}

/// Returns whether `dir` has the same owner as `start`, and not everyone can write to it.
#[cfg(unix)]
fn is_private(dir: &Path, start: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    let (Ok(dir), Ok(start)) = (dir.metadata(), start.metadata()) else { return false };
    dir.uid() == start.uid() && dir.mode() & 0o002 == 0
}

#[cfg(not(unix))]
fn is_private(_: &Path, _: &Path) -> bool {
    true
}
