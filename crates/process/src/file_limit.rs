//! Keeps abide within the system's limit on open files.

use std::{
    os::unix::process::CommandExt,
    process::Command,
    sync::{LazyLock, OnceLock},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// The soft limits to try, in order. macOS refuses more than the second, whatever its hard limit.
const TARGETS: [u64; 2] = [1 << 16, 10_240];

/// One command may run for each this many files of the limit. A command needs about 6 files, or 16
/// in a sandbox, which leaves at least half of the limit for stores and connections.
const FILES_PER_COMMAND: usize = 32;

/// The limit that this process started with, if it has been raised since.
static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises this process's soft limit on open files, as far as its hard limit allows.
///
/// Call this at the start of `main`. The processes that abide starts get the original limit,
/// because some programs fail or slow down with a high one. abide's own git commands keep the
/// raised limit, because setting it would need a `fork`, which is slower than `posix_spawn`.
pub fn raise() {
    let original = getrlimit(Resource::Nofile);
    let is_raised = TARGETS.into_iter().any(|target| {
        let current = Some(target.min(original.maximum.unwrap_or(target)));
        original.current.is_some()
            && current > original.current
            && setrlimit(Resource::Nofile, Rlimit { current, ..original }).is_ok()
    });
    if is_raised {
        ORIGINAL.get_or_init(|| original);
    }
}

/// Returns how many files this process may have open.
pub fn current() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// The right to run one command. Dropping it lets the next command start.
#[must_use]
pub struct Room {
    _permit: SemaphorePermit<'static>,
}

/// Waits until there are enough free files to run another command.
///
/// Call this before creating the command's pipes. A long-lived process, such as an MCP server, must
/// not keep a `Room`, because the commands that it would block could be the ones it is waiting for.
pub async fn wait_for_room() -> Room {
    static COMMANDS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new((current() / FILES_PER_COMMAND).max(1)));
    Room { _permit: COMMANDS.acquire().await.expect("the semaphore is never closed") }
}

/// Makes `command` start with the limit that this process started with.
pub(crate) fn restore_in(command: &mut Command) {
    let Some(&original) = ORIGINAL.get() else { return };
    #[expect(unsafe_code, reason = "std has no way to set a child's limits")]
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || Ok(setrlimit(Resource::Nofile, original)?));
    }
}
