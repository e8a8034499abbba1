//! Resolves symbolic links in paths that need not exist.

use std::{
    fs, io,
    path::{Component, Path, PathBuf},
};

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

/// A symbolic link's real path, and its unresolved target.
type Link = (PathBuf, PathBuf);

/// Resolves `path` like [`resolve`], and also returns the links that were followed.
pub(crate) fn resolve_noting_links(path: &Path) -> io::Result<(PathBuf, Vec<Link>)> {
    fn follow(real: &mut PathBuf, path: &Path, links: &mut Vec<Link>) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = real.pop(),
                Component::RootDir | Component::Prefix(_) => real.push(component),
                Component::Normal(name) => {
                    real.push(name);
                    if let Ok(target) = fs::read_link(&real) {
                        if links.len() == MAX_SYMLINKS {
                            return Err(rustix::io::Errno::LOOP.into());
                        }
                        links.push((real.clone(), target.clone()));
                        real.pop();
                        follow(real, &target, links)?;
                    }
                }
            }
        }
        Ok(())
    }

    let (mut real, mut links) = (PathBuf::new(), Vec::new());
    follow(&mut real, path, &mut links)?;
    Ok((real, links))
}
