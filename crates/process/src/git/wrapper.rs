//! Hides a store that is inside the checkout from the git commands of a session's processes.
//!
//! The processes find `wrapper.sh` on their `PATH` under the name `git`. An ignore file or a flag
//! in the index would be simpler, but either would also hide the store from the user's own git.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use abide_core::Session;
use rustix::fs::{Access, access};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::registry;

const SCRIPT: &str = include_str!("wrapper.sh");
const STORES_VARIABLE: &str = "ABIDE_GIT_STORES";
#[cfg(target_os = "linux")]
const PLACEHOLDERS_VARIABLE: &str = "ABIDE_GIT_PLACEHOLDERS";

/// The installed script, and the stores that it hides.
pub(crate) struct Wrapper {
    /// The folder that contains the script.
    pub(crate) folder: PathBuf,
    /// The real paths of the stores.
    pub(crate) stores: Vec<PathBuf>,
}

impl Wrapper {
    /// Installs the script if `session` needs it. This function blocks.
    pub(crate) fn of(session: &Session) -> io::Result<Option<Self>> {
        let Ok(workspace) = session.workspace.canonicalize() else { return Ok(None) };
        // A command can create a repository in the workspace, so the workspace always counts.
        let top = workspace.ancestors().find(|it| it.join(".git").exists()).unwrap_or(&workspace);
        let stores = session.stores.iter().filter_map(|path| path.canonicalize().ok());
        let stores: Vec<_> = stores.filter(|it| it.is_dir() && it.starts_with(top)).collect();
        if stores.is_empty() {
            return Ok(None);
        }
        let folders = env::var_os("PATH").unwrap_or_default();
        let mut programs = env::split_paths(&folders).map(|folder| folder.join("git"));
        let Some(git) = programs.find(|it| it.is_absolute() && is_executable(it)) else {
            return Ok(None);
        };
        let folder =
            install(Path::new("/tmp"), &git).or_else(|_| install(&env::temp_dir(), &git))?;
        Ok(Some(Self { folder, stores }))
    }

    /// Makes `command` and its descendants use the script.
    pub(crate) fn apply(&self, command: &mut Command) {
        let given = command.get_envs().find(|(name, _)| *name == "PATH");
        let path = given.map_or_else(|| env::var_os("PATH"), |(_, it)| it.map(OsString::from));
        let path: Vec<_> = [self.folder.clone().into()].into_iter().chain(path).collect();
        let stores: Vec<_> = self.stores.iter().map(|store| store.as_os_str()).collect();
        command.env("PATH", path.join(OsStr::new(":")));
        command.env(STORES_VARIABLE, stores.join(OsStr::new("\n")));
    }

    /// Makes the script ignore a sandbox's placeholder folders, if a process with `variables` uses
    /// the script. `git clean` and `git stash -u` would fail when they tried to remove one.
    #[cfg(target_os = "linux")]
    pub(crate) fn ignore_placeholders(
        variables: &mut std::collections::BTreeMap<OsString, OsString>,
        folders: &[&OsStr],
    ) {
        if variables.contains_key(OsStr::new(STORES_VARIABLE)) {
            variables.insert(PLACEHOLDERS_VARIABLE.into(), folders.join(OsStr::new("\n")));
        }
    }

    /// Returns the sparse-checkout patterns for the checkout at `top`, as the script writes them.
    /// Returns `None` if no store is in that checkout.
    #[cfg(target_os = "linux")]
    pub(crate) fn sparse_patterns(&self, top: &Path) -> Option<String> {
        let mut patterns = String::new();
        for folder in self.stores.iter().filter_map(|store| store.strip_prefix(top).ok()) {
            patterns.push_str("!/");
            for c in folder.to_string_lossy().chars() {
                patterns.extend("[]*?\\".contains(c).then_some('\\').into_iter().chain([c]));
            }
            patterns.push_str("/\n");
        }
        (!patterns.is_empty()).then(|| format!("# abide\n/*\n{patterns}"))
    }
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Writes the script that wraps `git` to a private folder under `parent`, and returns that folder.
fn install(parent: &Path, git: &Path) -> io::Result<PathBuf> {
    let git = git.to_string_lossy().replace('\'', r"'\''");
    let script = format!("#!/bin/sh\ngit='{git}'\n{SCRIPT}");
    let version = hex::encode(&Sha256::digest(&script)[..8]);
    let folder = registry::private_folder(parent, "-git")?.join(version);
    let program = folder.join("git");
    if !fs::read(&program).is_ok_and(|found| found == script.as_bytes()) {
        fs::create_dir_all(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(script.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o700))?;
        file.into_temp_path().persist(&program)?;
    }
    if !is_executable(&program) {
        return Err(io::Error::other(format!(
            "cannot hide the store from git, because {} does not allow programs to run; set TMPDIR",
            parent.display()
        )));
    }
    Ok(folder)
}
