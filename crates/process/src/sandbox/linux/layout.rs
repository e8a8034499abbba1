//! What a sandbox shows of the host.
//!
//! It starts from nothing. A read-only view of everything would still let a process connect to any
//! Unix socket, and read its user's keys.

use std::{
    env, fs, io,
    path::{self, Path, PathBuf},
};

use abide_core::{Session, sandbox::Sandbox};

use super::{environment::TOOLCHAINS, mounts::Mounts, placeholder::is_beyond_reach, search_path};
use crate::{
    git::{GitPaths, note_own_links},
    registry,
};

const SYSTEM: [&str; 9] =
    ["/usr", "/etc", "/opt", "/nix/store", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// What the programs in a folder on `PATH` need beside it.
const BESIDE_PROGRAMS: [&str; 5] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];
/// What we, and our git, start by name.
const OWN_PROGRAMS: [&str; 4] = ["bwrap", "git", "git-lfs", "ssh"];

/// The system's programs alone.
pub(super) fn bare() -> Mounts {
    let mut mounts = Mounts::default();
    SYSTEM.iter().for_each(|folder| mounts.read(Path::new(folder)));
    mounts.private(Path::new("/tmp"));
    mounts
}

/// The files of a process of `session`. It blocks.
pub(super) fn of(session: &Session) -> io::Result<Mounts> {
    let sandbox = session.sandbox.as_deref().cloned().unwrap_or_default();
    let workspace = session.workspace.canonicalize().map_err(|error| {
        let problem = format!("cannot enter {}: {error}", session.workspace.display());
        io::Error::new(error.kind(), problem)
    })?;
    if workspace.parent().is_none() {
        return Err(io::Error::other("a sandbox's workspace cannot be /"));
    }
    let git = GitPaths::of(&workspace).map_err(io::Error::other)?;
    let mut mounts = open(&sandbox, &path::absolute(&session.workspace)?, git.as_ref());

    // Or else a process could make a repository of its own there, for our git to find.
    let dot_git = workspace.join(".git");
    if git.as_ref().is_none_or(|git| git.common_dir != dot_git) {
        mounts.protect(&dot_git)?;
    }
    close(&mut mounts, session, &workspace, git.as_ref())?;
    Ok(mounts)
}

/// The same for our own git, which writes nothing in the checkout but its own directory.
pub(super) fn for_git(session: &Session, git: &GitPaths) -> io::Result<Mounts> {
    let sandbox = session.sandbox.as_deref().cloned().unwrap_or_default();
    // It counts as writable at first, so that no link in it decides what is shown.
    let mut mounts = open(&sandbox, &git.top, Some(git));
    mounts.freeze(&git.top);
    close(&mut mounts, session, &git.top, Some(git))?;
    Ok(mounts)
}

fn open(sandbox: &Sandbox, workspace: &Path, git: Option<&GitPaths>) -> Mounts {
    let mut mounts = bare();
    mounts.work_in(workspace);
    if let Some(git) = git {
        mounts.write(&git.common_dir);
    }
    env::home_dir().iter().for_each(|home| mounts.private(home));
    let mut readable = toolchains();
    readable.extend_from_slice(&sandbox.readable);
    if let Some(git) = git {
        readable.push(git.top.clone());
        readable.extend(git.settings.iter().chain(&git.patterns).chain(&git.borrowed).cloned());
    }
    readable.iter().for_each(|path| mounts.read(path));
    mounts
}

fn close(
    mounts: &mut Mounts,
    session: &Session,
    workspace: &Path,
    git: Option<&GitPaths>,
) -> io::Result<()> {
    let sandbox = session.sandbox.as_deref().cloned().unwrap_or_default();
    if let Some(git) = git {
        guard_repository(mounts, git)?;
    }
    guard_programs(mounts, workspace)?;
    sandbox.protected.iter().try_for_each(|path| mounts.protect(path))?;
    let hidden = sandbox.hidden.iter().map(PathBuf::as_path).chain(session.secrets.files());
    hidden.chain([&*registry::folder()?]).try_for_each(|path| mounts.hide(path))?;
    if let Some(git) = git {
        // Git would take the files that it tracks in an empty folder for deleted, and commit that.
        let hidden = sandbox.hidden.iter().filter_map(|path| path.canonicalize().ok());
        let in_checkout = hidden.filter(|it| it.starts_with(&git.top));
        in_checkout.filter(|it| !it.starts_with(&git.common_dir)).for_each(|it| mounts.bar(&it));
    }
    Ok(())
}

/// Programs that are installed outside the system's folders.
fn toolchains() -> Vec<PathBuf> {
    let mut folders = search_path();
    let beside =
        folders.iter().flat_map(|bin| BESIDE_PROGRAMS.map(|name| bin.with_file_name(name)));
    folders.extend(beside.collect::<Vec<_>>());
    folders.extend(TOOLCHAINS.iter().filter_map(env::var_os).map(PathBuf::from));
    folders.extend(env::home_dir().map(|home| home.join(".rustup")));
    folders
}

/// Keeps a process from putting a program where we would look for one, outside the sandbox.
fn guard_programs(mounts: &mut Mounts, workspace: &Path) -> io::Result<()> {
    for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
        let folder = workspace.join(folder);
        if folder.canonicalize().is_ok_and(|real| workspace.starts_with(real)) {
            // The workspace has to stay writable.
            OWN_PROGRAMS.iter().try_for_each(|name| mounts.protect(&folder.join(name)))?;
        } else {
            mounts.protect(&folder)?;
        }
    }
    Ok(())
}

/// Leaves enough of git's directory to commit with, and nothing that makes git run a program.
fn guard_repository(mounts: &mut Mounts, git: &GitPaths) -> io::Result<()> {
    let GitPaths { git_dir, common_dir, .. } = git;
    // Git takes its settings from the folder that `commondir` names, and fails if that is a folder.
    mounts.supply(&common_dir.join("commondir"), "./\n")?;
    if git.has_worktree_config {
        mounts.supply(&git_dir.join("config.worktree"), "")?;
        mounts.protect(&git_dir.join("config.worktree"))?;
    }
    // `objects/info` lists the folders that the repository borrows from, which are then shown.
    // What is in `info` is copied to workers' checkouts, so a link there would show any file.
    for name in ["commondir", "config", "hooks", "info", "objects/info"] {
        mounts.protect(&common_dir.join(name))?;
    }
    // Submodules and other checkouts have settings of their own.
    for folder in ["modules", "worktrees"].map(|name| common_dir.join(name)) {
        if folder.exists() {
            mounts.protect(&folder)?;
        }
    }
    if git_dir != common_dir {
        mounts.write(git_dir);
        ["commondir", "gitdir"].iter().try_for_each(|name| mounts.protect(&git_dir.join(name)))?;
    }
    for path in &git.settings {
        // Git also fails on a folder in place of a file that its settings include.
        if *path != git.hooks_dir && mounts.could_create(path) {
            mounts.supply(path, "")?;
        }
        mounts.protect(path)?;
    }
    for ours in [common_dir.join("abide"), git_dir.join("abide")] {
        unless_beyond_reach(fs::create_dir_all(&ours), &ours)?;
        mounts.hide(&ours)?;
    }
    unless_beyond_reach(note_own_links(common_dir), &common_dir.join("abide"))
}

fn unless_beyond_reach(made: io::Result<()>, path: &Path) -> io::Result<()> {
    made.or_else(|error| if is_beyond_reach(&error, path) { Ok(()) } else { Err(error) })
}
