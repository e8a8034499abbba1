//! Finds and runs external programs.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Once},
};

/// Folders that contain a subfolder for each installed version, each with the subfolders' prefix.
const VERSIONED: [(&str, &str); 3] = [
    ("/usr/lib/postgresql", ""),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// The user and group to run servers as if this process is root, because they refuse to run as
/// root.
static UNPRIVILEGED: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let id =
        |args: &[&str]| run(Command::new("id").args(args)).parse().expect("id prints a number");
    (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])))
});

/// Returns the path of a program, searching the same places as `scripts/install-postgres`.
pub(crate) fn find(name: &str) -> PathBuf {
    let mut versions: Vec<_> = (VERSIONED.iter())
        .flat_map(|(parent, prefix)| {
            let entries = fs::read_dir(parent).into_iter().flatten().flatten();
            entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
        })
        .map(|entry| entry.path().join("bin"))
        .collect();
    versions.sort();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(env::var_os("CONDA_PREFIX").map(|prefix| Path::new(&prefix).join("bin")))
        .chain([PathBuf::from("/usr/sbin")])
        .chain(versions.into_iter().rev())
        .find_map(|dir| dir.join(name).canonicalize().ok())
        .unwrap_or_else(|| panic!("{name} is not installed: run scripts/install-postgres"))
}

/// Returns the path of a PostgreSQL program. All such programs come from the same installation.
pub(crate) fn postgres(name: &str) -> PathBuf {
    find("initdb").with_file_name(name)
}

/// Returns a command that runs `program` in `dir` as the servers' user.
pub(crate) fn as_server(program: impl AsRef<Path>, dir: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(dir).env("LC_ALL", "C");
    if let Some((user, group)) = *UNPRIVILEGED {
        command.uid(user).gid(group);
    }
    command
}

/// Makes the servers' user the owner of `path`.
pub(crate) fn chown_to_server(path: &Path) {
    if let Some((user, group)) = *UNPRIVILEGED {
        std::os::unix::fs::chown(path, Some(user), Some(group)).expect("root can change owners");
    }
}

/// Runs a command and returns its trimmed standard output. Panics if the command fails.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Removes the `PG*` environment variables, which could redirect a test to the developer's server.
#[allow(unsafe_code)]
pub(crate) fn clear_variables() {
    static CLEARED: Once = Once::new();
    CLEARED.call_once(|| {
        for (name, _) in env::vars_os().filter(|(it, _)| it.as_encoded_bytes().starts_with(b"PG")) {
            // SAFETY: Rust's standard library locks the environment, so only C code could race with
            // this. It runs before any server exists, so C code has no address to resolve.
            unsafe { env::remove_var(name) };
        }
    });
}
