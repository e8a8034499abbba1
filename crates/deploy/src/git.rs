//! Runs `git` so that a repository's contents cannot make it run programs or contact other hosts.

use std::{env, path::Path, time::Duration};

use abide_process::git::{self, Git};
use abide_runner::Secrets;

use crate::{Error, Repository, Result, repository::PROTOCOLS};

const TIME_LIMIT: Duration = Duration::from_secs(600);

const SETTINGS: [&str; 4] = [
    // A redirect could lead to a repository that is not allowed.
    "http.followRedirects=false",
    // A fetch may repack the clone. Checkouts borrow the clone's objects, so none may be pruned.
    "gc.pruneExpire=never",
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
];

/// Runs git in `folder`, with the credentials of `repository`, and returns its output.
pub(crate) async fn git(repository: &Repository, folder: &Path, args: &[&str]) -> Result<Vec<u8>> {
    let mut git = (Git::new(folder).settings(&SETTINGS))
        .env("GIT_ALLOW_PROTOCOL", PROTOCOLS.join(":"))
        .env("GIT_LFS_SKIP_SMUDGE", "1");
    // Pass credentials in the environment, because other users can read a command's arguments.
    if let Some(secret_address) = repository.address_with_credentials() {
        let count = env::var("GIT_CONFIG_COUNT").ok().and_then(|it| it.parse::<u16>().ok());
        let index = u32::from(count.unwrap_or_default());
        git = git
            .env(&format!("GIT_CONFIG_KEY_{index}"), format!("url.{secret_address}.insteadOf"))
            .env(&format!("GIT_CONFIG_VALUE_{index}"), repository.address())
            .env("GIT_CONFIG_COUNT", (index + 1).to_string());
    }
    let credential = repository.credential();
    let secrets = credential.iter().fold(Secrets::default(), |all, it| all.with("credential", *it));
    git.call(args).run_unconfined(TIME_LIMIT, &secrets).await.map_err(|error| {
        let message = match error {
            git::Error::Failed { message, .. } => message,
            other => other.to_string(),
        };
        // `Secrets` does not redact a short value.
        let message = credential.iter().fold(message, |message, it| message.replace(it, "***"));
        Error::Git { command: args[0].to_owned(), message }
    })
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_command_times_out_after_ten_minutes() {
        let folder = tempfile::tempdir().unwrap();
        // Nothing writes to the pipe, so git blocks when it opens it.
        let made = rustix::fs::mkfifoat(rustix::fs::CWD, folder.path().join("pipe"), 0o600.into());
        made.unwrap();
        let (repository, started) = ("/unused".parse().unwrap(), Instant::now());
        let error = git(&repository, folder.path(), &["hash-object", "pipe"]).await.unwrap_err();
        assert!(error.to_string().contains("it took longer"), "{error}");
        assert_eq!(started.elapsed(), Duration::from_secs(600));
    }
}
