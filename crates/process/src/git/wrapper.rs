//! Hides a store that is inside the checkout from the git commands of a session's processes.
//!
//! The processes find `wrapper.sh` on their `PATH` under the name `git`. An ignore file or a flag
//! in the index would be simpler, but either would also hide the store from the user's own git.
//! A git that is started without the script gets only the ignore file, through its environment.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use abide_core::Session;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::variables;
use crate::{path::is_executable, path::resolve_noting_links, registry};

const SCRIPT: &str = include_str!("wrapper.sh");
const GLOB_CHARACTERS: &str = "[]*?\\";
const STORES_VARIABLE: &str = "ABIDE_GIT_STORES";
#[cfg(target_os = "linux")]
const PLACEHOLDERS_VARIABLE: &str = "ABIDE_GIT_PLACEHOLDERS";

/// The installed script, and the stores that it hides.
pub(crate) struct Wrapper {
    /// The folder that contains the script.
    pub(crate) folder: PathBuf,
    /// The real paths of the stores.
    pub(crate) stores: Vec<PathBuf>,
    /// The name and value of the git setting that makes the checkout ignore the stores.
    setting: (String, PathBuf),
    inherits_settings: bool,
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
        let Some(git) = find_git() else { return Ok(None) };
        let folder =
            install(Path::new("/tmp"), &git).or_else(|_| install(&env::temp_dir(), &git))?;

        let mut patterns = users_excludes(&git, top).unwrap_or_default();
        patterns.extend(format!("\n{}", patterns_for(&stores, top, "")).into_bytes());
        let excludes = write_once(&folder, &patterns)?;
        let excludes = escape(&excludes, "\"\\");
        let config = format!("[core]\nexcludesFile = \"{excludes}\"\n");
        // The condition leaves other repositories unaffected.
        let name = format!("includeIf.gitdir:{}.path", escape(&git_dir_of(top), GLOB_CHARACTERS));
        let setting = (name, write_once(&folder, config.as_bytes())?);
        let inherits_settings = session.sandbox.as_ref().is_none_or(|it| !it.has_clean_environment);
        Ok(Some(Self { folder, stores, setting, inherits_settings }))
    }

    /// Makes `command` and its descendants use the script.
    pub(crate) fn apply(&self, command: &mut Command) {
        let variable = |name: &str, is_inherited: bool| {
            let given = command.get_envs().find(|(given, _)| *given == name);
            let inherited = || env::var_os(name).filter(|_| is_inherited);
            given.map_or_else(inherited, |(_, it)| it.map(OsString::from))
        };
        let path = variable("PATH", true);
        let count = variable("GIT_CONFIG_COUNT", self.inherits_settings);
        let count = count.and_then(|it| it.to_str()?.parse::<u16>().ok()).map_or(0, u32::from);
        command.env(format!("GIT_CONFIG_KEY_{count}"), &self.setting.0);
        command.env(format!("GIT_CONFIG_VALUE_{count}"), &self.setting.1);
        command.env("GIT_CONFIG_COUNT", (count + 1).to_string());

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
        let patterns = patterns_for(&self.stores, top, "!");
        (!patterns.is_empty()).then(|| format!("# abide\n/*\n{patterns}"))
    }
}

/// Repairs what an agent's git commands left when they were killed in the current directory's
/// checkout: files that are missing from `store`, and an index that is behind `HEAD`. Call this
/// before you open a store that is inside the checkout. This function blocks.
///
/// A repair that fails is tried again by the next call, or by the agent's next git command.
pub fn repair_after_kill(store: &Path) {
    let Ok(current) = env::current_dir() else { return };
    let Some(top) = current.ancestors().find(|it| it.join(".git").exists()) else { return };
    let git_dir = git_dir_of(top);
    let folders = [git_dir.join("abide"), git_dir].into_iter();
    let mut entries = folders.flat_map(fs::read_dir).flatten().flatten();
    if !entries.any(|entry| entry.file_name().as_encoded_bytes().starts_with(b"abide-git.")) {
        return;
    }
    // Git may have deleted the store's folder.
    let (Some(git), Ok((store, _))) = (find_git(), resolve_noting_links(&current.join(store)))
    else {
        return;
    };
    let mut command = Command::new("/bin/sh");
    for name in variables::misleading() {
        command.env_remove(name);
    }
    command.args(["-c", &script_for(&git), "git", "abide-repair"]).env(STORES_VARIABLE, store);
    _ = command.stdin(Stdio::null()).output();
}

/// Returns the git directory of the checkout at `top`, which need not exist yet.
fn git_dir_of(top: &Path) -> PathBuf {
    let link = fs::read_to_string(top.join(".git")).unwrap_or_default();
    let path = top.join(link.strip_prefix("gitdir: ").map_or(".git", str::trim_end));
    path.canonicalize().unwrap_or(path)
}

/// Returns the contents of the user's `core.excludesFile`, which our own setting replaces.
fn users_excludes(git: &Path, top: &Path) -> Option<Vec<u8>> {
    let mut command = Command::new(git);
    for name in variables::misleading() {
        command.env_remove(name);
    }
    command.args(["config", "--path", "core.excludesFile"]).current_dir(top).stdin(Stdio::null());
    let output = command.output().ok()?;
    let path = if output.status.success() {
        top.join(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n'))
    } else {
        let base = env::var_os("XDG_CONFIG_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
        base.or_else(|| Some(env::home_dir()?.join(".config")))?.join("git/ignore")
    };
    // A sandboxed process can read the copy, and could have pointed a link at any file.
    let (real, links) = resolve_noting_links(&path).ok()?;
    let is_trusted = links.into_iter().all(|(link, _)| !link.starts_with(top));
    (is_trusted && real.is_file()).then(|| fs::read(real).ok())?
}

/// Returns an ignore pattern, after `prefix`, for each of the `stores` that is inside `top`.
fn patterns_for(stores: &[PathBuf], top: &Path, prefix: &str) -> String {
    let folders = stores.iter().filter_map(|store| store.strip_prefix(top).ok());
    let patterns = folders.map(|it| format!("{prefix}/{}/\n", escape(it, GLOB_CHARACTERS)));
    patterns.collect::<Vec<_>>().concat()
}

/// Returns `path` with a backslash before each of the `special` characters.
fn escape(path: &Path, special: &str) -> String {
    let escaped = |c: char| special.contains(c).then_some('\\').into_iter().chain([c]);
    path.to_string_lossy().chars().flat_map(escaped).collect()
}

/// Writes `content` to a file in `folder` that is named by its digest, and returns the file's path.
fn write_once(folder: &Path, content: &[u8]) -> io::Result<PathBuf> {
    let path = folder.join(hex::encode(&Sha256::digest(content)[..8]));
    if !fs::read(&path).is_ok_and(|found| found == content) {
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(content)?;
        file.into_temp_path().persist(&path)?;
    }
    Ok(path)
}

fn find_git() -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    let mut programs = env::split_paths(&folders).map(|folder| folder.join("git"));
    programs.find(|it| it.is_absolute() && is_executable(it))
}

fn script_for(git: &Path) -> String {
    let git = git.to_string_lossy().replace('\'', r"'\''");
    format!("#!/bin/sh\ngit='{git}'\n{SCRIPT}")
}

/// Writes the script that wraps `git` to a private folder under `parent`, and returns that folder.
fn install(parent: &Path, git: &Path) -> io::Result<PathBuf> {
    let script = script_for(git);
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
