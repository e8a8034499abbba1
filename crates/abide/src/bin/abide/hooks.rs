//! The project's hooks, and how long a command that is done waits for them.

use std::time::Duration;

use abide::{
    hooks::{Hook, Hooks},
    tools::CommandHook,
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{context::Context, equipment::command_line};

/// How long a command that has done its work goes on starting hooks.
const GRACE: Duration = Duration::from_secs(10);
/// How long it waits for them before it says so.
const SILENCE: Duration = Duration::from_secs(1);
/// How long hooks get after a signal.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// The hooks of `abide.toml`, which see none of `secrets` unless they ask.
pub(crate) fn defined(
    context: &Context,
    secrets: &abide::Secrets,
    sandbox: &Option<std::sync::Arc<abide::sandbox::Sandbox>>,
) -> Vec<Hook> {
    let hooks = context.settings.hooks.iter().map(|hook| {
        let mut command =
            CommandHook::new(command_line(&hook.command), &context.dir, secrets.clone());
        command.sandbox.clone_from(sandbox);
        command.timeout = hook.timeout.unwrap_or(command.timeout);
        command.wanted_secrets = hook.secrets.clone();
        Hook::new(&hook.name, &hook.events, command)
    });
    hooks.collect()
}

/// Delivers what can be before the process exits.
pub(crate) async fn wind_down(hooks: &Hooks, stop: &CancellationToken) {
    let mut finishing = std::pin::pin!(hooks.finish(GRACE));
    let explained = async {
        sleep(SILENCE).await;
        tracing::info!("waiting for hooks; Ctrl-C leaves their events to the next command");
        stop.cancelled().await;
    };
    tokio::select! {
        () = &mut finishing => return,
        _ = stop.run_until_cancelled(explained) => {}
    }
    timeout(LAST_CHANCE, finishing).await.ok();
    hooks.abandon().await;
}
