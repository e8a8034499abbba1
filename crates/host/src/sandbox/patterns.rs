//! Finds the files that match path patterns, because a sandbox can restrict only literal paths.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use abide_runner::review::PathPattern;

/// Returns the existing paths that match `patterns`. A directory stands for everything in it.
///
/// `exposed` lists the directories that the sandbox shows. A pattern such as `~/**/.env` is
/// searched for only in those, because the rest of the home directory is invisible.
pub(super) fn expand<'p>(
    patterns: impl Iterator<Item = &'p PathPattern>,
    workspace: &Path,
    exposed: &[PathBuf],
) -> BTreeSet<PathBuf> {
    // Patterns with the same root share one search.
    let mut searches = BTreeMap::<_, Vec<_>>::new();
    for pattern in patterns {
        for base in BTreeSet::from_iter(pattern.bases(workspace)) {
            for (root, depth) in pattern.search_roots() {
                let root = base.join(root);
                let is_narrower = |it: &&PathBuf| {
                    depth.is_none() && !exposed.contains(&root) && it.starts_with(&root)
                };
                let narrower: Vec<_> = exposed.iter().filter(is_narrower).cloned().collect();
                for root in if narrower.is_empty() { vec![root] } else { narrower } {
                    searches.entry((root, depth)).or_default().push((base.to_owned(), pattern));
                }
            }
        }
    }

    let mut found = BTreeSet::new();
    for ((root, depth), patterns) in searches {
        let mut pending = vec![(root.is_dir(), root, depth)];
        while let Some((is_dir, path, depth)) = pending.pop() {
            let is_named = |(base, pattern): &(PathBuf, &PathPattern)| {
                path.strip_prefix(base)
                    .is_ok_and(|it| it != Path::new("") && pattern.names(it, is_dir))
            };
            if patterns.iter().any(is_named) {
                // A sandbox cannot mount over a link, so restrict its target.
                found.extend(path.canonicalize());
            } else if is_dir && depth != Some(0) && !path.ends_with(".git") {
                pending.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| {
                    let is_dir = entry.file_type().is_ok_and(|it| it.is_dir());
                    (is_dir, entry.path(), depth.map(|it| it - 1))
                }));
            }
        }
    }
    found
}
