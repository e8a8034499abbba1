//! Saved secrets, the sandbox and the operator's allowlists.

#[cfg(target_os = "linux")]
mod caps;
#[cfg(target_os = "linux")]
mod commands;
#[cfg(target_os = "linux")]
mod egress;
#[cfg(target_os = "linux")]
mod files;
#[cfg(target_os = "linux")]
mod git;
#[cfg(target_os = "linux")]
mod git_credentials;
#[cfg(target_os = "linux")]
mod processes;
mod secrets;

use crate::support::*;

const VALUE: &str = "QQQQ-kept-QQQQ";

/// Returns a project whose agent runs its prompt as a command, and answers with the output.
fn project(store: Store) -> Sandbox {
    Sandbox::new(store, |request| match request.turns_since_prompt {
        0 => shell(request.prompt()),
        _ => report(request),
    })
}

fn save_secret(site: &Sandbox, name: &str, value: impl AsRef<[u8]>) {
    site.abide(["secret", "set", name]).stdin(value).succeeds();
}

fn tool(site: &Sandbox, name: &str, input: Value) -> Invocation {
    site.abide(["tool", "call", name, "--input", &input.to_string()])
}

/// Returns a command that runs `script` with the sandboxed `shell` tool, and stops at the first
/// failure.
#[cfg(target_os = "linux")]
fn sandboxed(site: &Sandbox, script: &str) -> Invocation {
    tool(site, "shell", json!({"command": format!("set -e; {script}")})).args(["--sandbox"])
}

/// Returns a script that prints each of `attempts` that succeeds.
#[cfg(target_os = "linux")]
fn try_each(attempts: &[&str]) -> String {
    let attempt = |it| format!("if ({it}) >/dev/null 2>&1; then echo 'worked: {it}'; fi\n");
    attempts.iter().map(attempt).collect::<String>() + "echo end"
}
