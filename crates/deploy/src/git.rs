//! Runs `git` so that a repository's contents can make it run nothing and reach nowhere else.

use std::{env, path::Path, process::Stdio, time::Duration};

use abide_tools::misleading_git_variables;
use tokio::{process::Command, time::timeout};

use crate::{Error, Repository, Result, repository::PROTOCOLS};

const TIME_LIMIT: Duration = Duration::from_secs(600);
const MAX_MESSAGE_BYTES: usize = 600;

const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    // It could lead to a repository that is not listed.
    "http.followRedirects=false",
    // A fetch may pack the clone, but checkouts borrow its objects, which must therefore all stay.
    "gc.pruneExpire=never",
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
];

/// Runs git in `folder`, with the credentials of `repository`, and returns its output.
pub(crate) async fn git(repository: &Repository, folder: &Path, words: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new("git");
    for name in misleading_git_variables() {
        command.env_remove(name);
    }
    // Other users can read a command's arguments, but not its environment.
    if let Some(secret_address) = repository.address_with_credentials() {
        let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|it| it.parse::<u16>().ok());
        let index = u32::from(count.unwrap_or_default());
        command.env(format!("GIT_CONFIG_KEY_{index}"), format!("url.{secret_address}.insteadOf"));
        command.env(format!("GIT_CONFIG_VALUE_{index}"), repository.address());
        command.env("GIT_CONFIG_COUNT", (index + 1).to_string());
    }
    command.env("GIT_ALLOW_PROTOCOL", PROTOCOLS.join(":"));
    command.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_LFS_SKIP_SMUDGE", "1")]);
    command.env("GIT_NO_REPLACE_OBJECTS", "1");
    command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(words);
    command.current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);

    let mut message = match timeout(TIME_LIMIT, command.output()).await {
        Ok(Ok(output)) if output.status.success() => return Ok(output.stdout),
        Ok(Ok(output)) if output.stderr.is_empty() => output.status.to_string(),
        Ok(Ok(output)) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("it took longer than {TIME_LIMIT:?}"),
    };
    if let Some(credential) = repository.credential() {
        message = message.replace(credential, "***");
    }
    let mut message = message.split_whitespace().collect::<Vec<_>>().join(" ");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    Err(Error::Git { command: words[0].to_owned(), message })
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_command_is_given_ten_minutes() {
        let folder = tempfile::tempdir().unwrap();
        // Nothing will ever write to it.
        let made = std::process::Command::new("mkfifo").arg(folder.path().join("pipe")).status();
        assert!(made.unwrap().success());
        let (repository, started) = ("/unused".parse().unwrap(), Instant::now());
        let error = git(&repository, folder.path(), &["hash-object", "pipe"]).await.unwrap_err();
        assert!(error.to_string().contains("it took longer"), "{error}");
        assert_eq!(started.elapsed(), Duration::from_secs(600));
    }
}
