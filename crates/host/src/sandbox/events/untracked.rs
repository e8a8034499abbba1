//! Finds the operator's own files in the project's folder, such as an ignored `.npmrc`.
//!
//! A sandbox can read that folder, because hooks and tools run the project's scripts. All functions
//! in this module block.

use std::{
    collections::HashSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use abide_process::git::{Git, records};
use abide_project::{McpTransport, Project};

/// The names that stay readable at any depth: git's directory, and installed packages.
const ALWAYS_READABLE: [&str; 4] = [".git", "__pypackages__", "node_modules", "vendor"];
/// The files in which other tools store credentials.
const CREDENTIAL_FILES: [&str; 4] = [".claude/settings.local.json", ".netrc", ".npmrc", ".pypirc"];

/// The files in a project's folder that an event's run must not read. All paths are real.
pub(super) struct Untracked {
    /// The paths that git does not track and that the project's programs do not need. A folder
    /// stands for everything in it.
    pub(super) paths: Vec<PathBuf>,
    /// The untracked files that usually contain credentials.
    pub(super) credentials: Vec<PathBuf>,
}

impl Untracked {
    pub(super) fn of(project: &Project) -> Self {
        let dir = project.dir.canonicalize().unwrap_or_else(|_| project.dir.clone());
        let listing = Git::new(&dir).call(&["ls-files", "-z", "--recurse-submodules"]).run();
        let listing = listing.unwrap_or_default();
        let mut kept: HashSet<PathBuf> =
            records(&listing).map(|path| dir.join(OsStr::from_bytes(path))).collect();
        let credentials = CREDENTIAL_FILES.iter().map(|name| dir.join(name));
        let credentials = credentials.filter(|it| it.is_file() && !kept.contains(it)).collect();

        if kept.is_empty() && !dir.join(".git").exists() {
            // Without git, only a name's leading dot distinguishes the operator's files.
            kept.extend(entries(&dir).into_iter().filter(|path| !is_dotted(path)));
        }
        let mut parents = parents_of(&kept);
        for program in programs(project) {
            // A script in a folder of its own, such as `dist`, probably loads its neighbours.
            let folder = program.parent().filter(|it| !dir.starts_with(it) && !is_dotted(it));
            kept.extend(folder.filter(|it| !parents.contains(*it)).map(Path::to_owned));
            kept.insert(program);
        }
        let folders = project.protected_paths().into_iter().chain([dir.join("bot")]);
        kept.extend(folders.filter(|it| it.is_dir()).filter_map(|it| it.canonicalize().ok()));
        parents.extend(parents_of(&kept));

        let (mut paths, mut pending) = (Vec::new(), vec![dir]);
        while let Some(folder) = pending.pop() {
            let mut found = entries(&folder);
            found.retain(|path| !kept.contains(path) && !is_dependency(path));
            let (deeper, mut own): (Vec<_>, Vec<_>) =
                found.into_iter().partition(|path| parents.contains(path));
            pending.extend(deeper.into_iter().filter(|path| !path.is_symlink()));
            // Every Python package has a cache, and each hidden path costs a mount. The cache of
            // tracked modules reveals nothing.
            if own.iter().all(|path| path.extension().is_none_or(|it| it != "py")) {
                own.retain(|path| !path.ends_with("__pycache__"));
            }
            paths.extend(own);
        }
        Self { paths, credentials }
    }
}

/// Returns the real paths of the files that hooks, tools and MCP servers run.
fn programs(project: &Project) -> Vec<PathBuf> {
    let mut paths: Vec<_> = project.scripts().map(|script| project.dir.join(script)).collect();
    for server in &project.mcp_servers {
        if let McpTransport::Stdio { command, args, cwd, .. } = &server.transport {
            // A later argument may name a key file.
            let script = args.first();
            paths.extend(script.into_iter().chain([command]).map(|word| cwd.join(word)));
        }
    }
    paths.iter().filter(|path| path.is_file()).filter_map(|path| path.canonicalize().ok()).collect()
}

fn parents_of(paths: &HashSet<PathBuf>) -> HashSet<PathBuf> {
    let parents: HashSet<&Path> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    parents.into_iter().map(Path::to_owned).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn is_dotted(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"."))
}

fn is_dependency(path: &Path) -> bool {
    ALWAYS_READABLE.iter().any(|name| path.ends_with(name)) || path.join("pyvenv.cfg").is_file()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn outside_git_only_dotted_names_that_are_not_needed_are_withheld() {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().canonicalize().unwrap();
        for file in
            [".aws/keys", ".claude/hooks/a", ".claude/b", ".npmrc", ".venv/pyvenv.cfg", "lib/c"]
        {
            fs::create_dir_all(dir.join(file).parent().unwrap()).unwrap();
            fs::write(dir.join(file), "").unwrap();
        }
        let mut found = Untracked::of(&Project::load(&dir, &|_| None).unwrap());
        found.paths.sort();
        assert_eq!(found.paths, [".aws", ".claude/b", ".npmrc"].map(|name| dir.join(name)));
        assert_eq!(found.credentials, [dir.join(".npmrc")]);
    }
}
