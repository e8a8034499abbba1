//! Keeps the credentials in git's configuration out of a sandbox that has a clean environment.
//!
//! Git cannot work without its configuration, so the files cannot simply be hidden. The sandbox
//! gets a copy of each file without the credentials.

use std::{fs, io, path::PathBuf};

use abide_core::sandbox::Sandbox;

use super::mounts::Mounts;
use crate::git::GitPaths;

/// A setting is dropped if its name contains one of these words.
const SECRET_WORDS: [&str; 5] = ["extraheader", "helper", "pass", "secret", "token"];

/// Covers each configuration file that contains a credential. This function blocks.
pub(super) fn withhold(
    mounts: &mut Mounts,
    sandbox: &Sandbox,
    git: Option<&GitPaths>,
) -> io::Result<()> {
    // A readable folder, such as the project's, may be a checkout of another repository.
    let others = sandbox.readable.iter().map(|folder| folder.join(".git"));
    let git_dirs = others.chain(git.map(|git| git.common_dir.clone()));
    let own = git.into_iter().flat_map(|git| git.settings.clone());
    for file in own.chain(git_dirs.flat_map(settings_in)).filter(|file| file.is_file()) {
        let Ok(bytes) = fs::read(&file) else { continue };
        let text = String::from_utf8_lossy(&bytes);
        let kept = without_credentials(&text);
        if kept != text {
            mounts.cover(&file, &kept)?;
        }
    }
    Ok(())
}

/// Returns the configuration files of the repository in `git_dir` and of its submodules.
fn settings_in(git_dir: PathBuf) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![git_dir]);
    while let Some(folder) = pending.pop() {
        // A submodule's name can contain slashes, so its git directory can be at any depth.
        let is_git_dir = folder.join("config").is_file();
        let below = if is_git_dir { folder.join("modules") } else { folder.clone() };
        let entries = fs::read_dir(below).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        pending.extend(folders.map(|entry| entry.path()));
        files.extend(is_git_dir.then(|| folder.join("config")));
    }
    files
}

fn without_credentials(config: &str) -> String {
    let (mut kept, mut is_dropping) = (String::new(), false);
    for line in config.split_inclusive('\n') {
        let name = line.split_once('=').map_or(String::new(), |(name, _)| name.to_lowercase());
        is_dropping |= SECRET_WORDS.iter().any(|word| name.contains(word));
        if !is_dropping {
            kept += &without_logins(line);
        }
        // A backslash continues a value on the next line.
        is_dropping &= line.trim_end().ends_with('\\');
    }
    kept
}

/// Removes the user and password from each URL in `line`. A token is often written as the user.
fn without_logins(line: &str) -> String {
    let mut parts = line.split("://");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |line, rest| {
        let authority = rest.split(['/', ' ', '"']).next().unwrap_or_default();
        format!("{line}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_removed_and_other_settings_stay() {
        for (config, kept) in [
            ("[user]\r\n\temail = a@x.test\r\n", "[user]\r\n\temail = a@x.test\r\n"),
            ("[branch \"token\"]\n", "[branch \"token\"]\n"),
            ("url = git@x.test:a/b@c\n", "url = git@x.test:a/b@c\n"),
            ("url = https://u:p@w@x.test/a@b\n", "url = https://x.test/a@b\n"),
            ("[url \"https://t@x.test\"]\n", "[url \"https://x.test\"]\n"),
            ("[http]\n\textraHeader = AUTHORIZATION: basic eDp5\n\ta = b", "[http]\n\ta = b"),
            ("helper = \"!echo \\\n password=p\"\na = b\n", "a = b\n"),
        ] {
            assert_eq!(without_credentials(config), kept);
        }
    }
}
