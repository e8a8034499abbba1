//! Resolves symbolic links in paths that need not exist, and tests what a path leads to.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

use rustix::fs::{Access, access};

/// The number of links that Linux follows in one path.
const MAX_SYMLINKS: usize = 40;

/// Resolves an absolute path like [`fs::canonicalize`], except that the path and the targets of its
/// links need not exist.
///
/// # Errors
///
/// Fails if the path leads through more than 40 links.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    resolve_noting_links(path).map(|(real, _)| real)
}

/// Like [`resolve`], but quicker for a path inside `root`, which must contain no links. A relative
/// path starts at `root`.
///
/// # Errors
///
/// Fails like [`resolve`].
pub fn resolve_from(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut real = root.to_owned();
    follow(&mut real, path.strip_prefix(root).unwrap_or(path), &mut Vec::new())?;
    Ok(real)
}

/// Returns whether `path` leads to a file that this user may run.
pub(crate) fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// A symbolic link's real path, and its unresolved target.
type Link = (PathBuf, PathBuf);

/// Resolves `path` like [`resolve`], and also returns the links that were followed.
pub(crate) fn resolve_noting_links(path: &Path) -> io::Result<(PathBuf, Vec<Link>)> {
    let (mut real, mut links) = (PathBuf::new(), Vec::new());
    follow(&mut real, path, &mut links)?;
    Ok((real, links))
}

fn follow(real: &mut PathBuf, path: &Path, links: &mut Vec<Link>) -> io::Result<()> {
    // Nothing below a missing folder can be a link.
    let mut is_missing = false;
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => (_, is_missing) = (real.pop(), false),
            Component::RootDir | Component::Prefix(_) => real.push(component),
            Component::Normal(name) if is_missing => real.push(name),
            Component::Normal(name) => {
                real.push(name);
                match fs::read_link(&real) {
                    Ok(_) if links.len() == MAX_SYMLINKS => {
                        return Err(rustix::io::Errno::LOOP.into());
                    }
                    Ok(target) => {
                        links.push((real.clone(), target.clone()));
                        real.pop();
                        follow(real, &target, links)?;
                    }
                    Err(error) => is_missing = error.kind() == io::ErrorKind::NotFound,
                }
            }
        }
    }
    Ok(())
}
