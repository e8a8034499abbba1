//! A repository with clones, and an agent that changes it in every way that has to travel.

use std::path::{Path, PathBuf};

use crate::support::*;

/// Two commands, the first of which commits on a branch.
pub(crate) const EDITS: [&str; 2] = [
    "echo 1 >> $MARKS/ran; git checkout -qb fix; echo fixed > edited; git commit -qam Fix",
    "echo 2 >> $MARKS/ran; rm deleted; mkdir new; printf 'a\\0b' > new/added; chmod +x new/added
     ln -s edited link; echo built > ignored",
];

/// Prints the files that [`EDITS`] touch, but for the ignored one.
pub(crate) const FILES: &str = "ls | grep -vx -e ignored -e abide.toml; cat edited; readlink link
    find new -perm -100 -type f";
pub(crate) const EDITED: &str = "edited\nlink\nnew\nfixed\nedited\nnew/added";

/// Makes the [`EDITS`], and answers with the [`FILES`] that it then finds.
pub(crate) fn editor(request: &Request) -> Action {
    match request.turns {
        turn @ (0 | 1) => shell(EDITS[turn]),
        2 => shell(FILES),
        _ => say(outputs(request)[2]),
    }
}

/// As [`editor`], but it never answers the first request that follows the edits.
pub(crate) fn stalling_editor(request: &Request) -> Action {
    if request.number == 3 { Gate::new().hold(say("unheard")) } else { editor(request) }
}

/// A sandbox whose project is a repository of two commits, with these settings.
pub(crate) fn repository(
    store: Store,
    settings: &str,
    model: impl Fn(&Request) -> Action + Send + Sync + 'static,
) -> Sandbox {
    let sandbox = Sandbox::new(store, model);
    sandbox.write("abide.toml", settings);
    sandbox.write(".gitignore", "ignored\n");
    sandbox.write("deleted", "old\n");
    sandbox.git_init();
    sandbox.sh("echo broken > edited; git add -A; git commit -qm Break").succeeds();
    sandbox
}

/// A clone of the project's `main`, beside it.
pub(crate) fn clone(sandbox: &Sandbox, name: &str, flags: &str) -> PathBuf {
    sandbox.sh(&format!("git clone -qb main {flags} file://$PWD ../{name}")).succeeds();
    sandbox.root.join(name)
}

/// What a script prints in `folder`, without the last line break.
#[track_caller]
pub(crate) fn printed_in(sandbox: &Sandbox, folder: &Path, script: &str) -> String {
    sandbox.sh(script).in_dir(folder).succeeds().stdout.trim_end().to_owned()
}
