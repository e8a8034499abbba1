//! Computes the environment of a sandboxed process.

use std::{collections::BTreeMap, env, ffi::OsString, process::Command};

use abide_core::sandbox::Sandbox;

/// Variables that name a toolchain's folder. A sandbox can read these folders.
pub(super) const TOOLCHAINS: [&str; 7] =
    ["CONDA_PREFIX", "GOROOT", "JAVA_HOME", "NVM_DIR", "PYENV_ROOT", "RUSTUP_HOME", "VIRTUAL_ENV"];

/// The variables that a clean environment keeps in addition to [`TOOLCHAINS`].
const BASIC: [&str; 14] = [
    "GIT_AUTHOR_EMAIL",
    "GIT_AUTHOR_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_COMMITTER_NAME",
    "HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TZ",
    "USER",
];

/// The prefixes of the variables that locate git's configuration.
const GIT_SETTINGS: [&str; 2] = ["GIT_CONFIG_", "XDG_CONFIG_HOME"];

/// Variables that are removed because they refer to something that is unavailable in the sandbox.
/// They are matched case-insensitively.
const UNAVAILABLE: [&str; 10] = [
    "ALL_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "SSH_AUTH_SOCK",
    "TEMP",
    "TMP",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_RUNTIME_DIR",
];

/// Returns the variables that `command` inherits in `sandbox`, with the command's own changes
/// applied.
pub(super) fn of(command: &Command, sandbox: &Sandbox) -> BTreeMap<OsString, OsString> {
    let is_inherited = |name: &OsString| {
        if sandbox.has_clean_environment {
            BASIC.iter().chain(&TOOLCHAINS).any(|kept| name == kept)
        } else {
            !UNAVAILABLE.iter().any(|dropped| name.eq_ignore_ascii_case(dropped))
        }
    };
    let mut variables: BTreeMap<_, _> =
        env::vars_os().filter(|(name, _)| is_inherited(name)).collect();
    if let Some(domains) = &sandbox.egress {
        // The sandbox has its own loopback interface. `localhost` goes through the proxy to the
        // host only if it is an allowed domain.
        let is_listed = domains.iter().any(|domain| domain.name() == "localhost");
        let direct = if is_listed { "127.0.0.1,::1" } else { "127.0.0.1,::1,localhost" };
        variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), direct.into())));
    }
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => variables.insert(name.to_owned(), value.to_owned()),
            None => variables.remove(name),
        };
    }
    variables
}

/// Works like [`of`], but for abide's own git commands, which must find the same configuration as
/// they would outside the sandbox.
pub(super) fn of_git(command: &Command, sandbox: &Sandbox) -> BTreeMap<OsString, OsString> {
    let is_setting = |name: &OsString| {
        let is_named = command.get_envs().any(|(named, _)| named == name);
        !is_named
            && GIT_SETTINGS.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    env::vars_os().filter(|(name, _)| is_setting(name)).chain(of(command, sandbox)).collect()
}
