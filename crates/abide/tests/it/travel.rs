//! An agent's files come back wherever it resumes, or it stops and says why they cannot.

use std::path::Path;

use crate::{clones::*, support::*};

const RUN: [&str; 4] = ["run", "--key", "job", "Fix it"];

fn run_in(sandbox: &Sandbox, folder: &Path) -> Invocation {
    sandbox.abide(RUN).in_dir(folder)
}

/// Its agent has made the edits in the project, and was then killed.
fn killed_after_edits(store: Store, settings: &str) -> Sandbox {
    let sandbox = repository(store, settings, stalling_editor);
    let running = sandbox.abide(RUN).spawn();
    sandbox.provider.wait_for(3);
    running.kill();
    sandbox
}

fn files_commits_and_branch_come_back_in_a_fresh_or_shallow_clone(store: Store) {
    let sandbox = killed_after_edits(store, "");
    let state =
        "git symbolic-ref HEAD; git rev-parse HEAD; git status --porcelain; cksum new/added";
    let left = printed_in(&sandbox, &sandbox.project, state);

    let fresh = clone(&sandbox, "fresh", "--single-branch");
    run_in(&sandbox, &fresh).args(["--max-steps", "2"]).exits(75);
    assert_eq!(printed_in(&sandbox, &fresh, state), left);

    let shallow = clone(&sandbox, "shallow", "--depth 1");
    assert_eq!(run_in(&sandbox, &shallow).succeeds().stdout.trim_end(), EDITED);
    assert_eq!(printed_in(&sandbox, &shallow, state), left);
    assert!(!shallow.join("ignored").exists());
    assert_eq!(sandbox.marks("ran"), ["1", "2"]);
}

fn a_checkout_left_at_an_earlier_checkpoint_is_rolled_forward(store: Store) {
    let sandbox = repository(store, "", editor);
    let other = clone(&sandbox, "other", "");
    sandbox.abide(RUN).args(["--max-steps", "1"]).exits(75);
    run_in(&sandbox, &other).args(["--max-steps", "2"]).exits(75);
    assert_eq!(sandbox.read("deleted"), "old\n");
    assert_eq!(sandbox.abide(RUN).succeeds().stdout.trim_end(), EDITED);
    assert_eq!(sandbox.marks("ran"), ["1", "2"]);
}

fn other_changes_are_named_and_kept_and_no_restore_goes_on_with_them(store: Store) {
    let sandbox = killed_after_edits(store, "");
    let other = clone(&sandbox, "other", "");
    printed_in(&sandbox, &other, "echo mine > edited");
    let refused = run_in(&sandbox, &other).exits(2);
    assert_contains(&refused.stderr, "other changes, to \"edited\"");
    assert_contains(&refused.stderr, "--no-restore");
    assert_eq!(
        printed_in(&sandbox, &other, "git status --porcelain; cat edited"),
        " M edited\nmine"
    );

    printed_in(&sandbox, &other, "git commit -qam Mine");
    assert_contains(&run_in(&sandbox, &other).exits(2).stderr, "but the run began on commit");
    assert_eq!(sandbox.requests().len(), 3);
    assert_contains(&run_in(&sandbox, &other).args(["--no-restore"]).succeeds().stdout, "mine");
}

on_every_store!(
    files_commits_and_branch_come_back_in_a_fresh_or_shallow_clone,
    a_checkout_left_at_an_earlier_checkpoint_is_rolled_forward,
    other_changes_are_named_and_kept_and_no_restore_goes_on_with_them,
);

#[test]
fn changes_made_where_the_agent_last_worked_are_left_as_they_are() {
    let sandbox = killed_after_edits(Store::Default, "");
    sandbox.write("edited", "mine\n");
    assert_eq!(sandbox.abide(RUN).succeeds().stdout.trim_end(), EDITED.replace("fixed", "mine"));
}

#[test]
fn a_restore_that_is_killed_part_way_is_finished() {
    let sandbox = killed_after_edits(Store::Sqlite, "");
    // A git that kills its caller in place of running, once some of the files are there.
    let git = printed_in(&sandbox, &sandbox.project, "command -v git");
    let fatal = format!(
        "#!/bin/sh\n[ -e \"$CLONE/deleted\" ] || echo >> $CLONE.calls
         if [ -e $CLONE.calls ] && [ $(wc -l < $CLONE.calls) -ge $FATAL ]
         then kill -9 $PPID; exit 1; fi
         exec {git} \"$@\""
    );
    sandbox.write("../bin/git", fatal);
    sandbox.sh("chmod +x ../bin/git").succeeds();
    let path = format!("{}/bin:{}", sandbox.root.display(), sandbox.var("PATH"));

    for fatal in 1.. {
        let fresh = clone(&sandbox, &format!("clone-{fatal}"), "--single-branch");
        let restore = || run_in(&sandbox, &fresh).args(["--max-steps", "2"]);
        let doomed = restore().env("PATH", &path).env("CLONE", &fresh);
        let status = doomed.env("FATAL", fatal.to_string()).spawn().wait().status;
        restore().exits(75);
        let found = printed_in(&sandbox, &fresh, &format!("{FILES}; git log -1 --format=%s%d"));
        assert_eq!(found, format!("{EDITED}\nFix (HEAD -> fix)"), "killed at call {fatal}");
        if status.code().is_some() {
            assert!(fatal > 2, "it was hardly killed");
            break;
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_restore_on_a_full_disk_exits_75_and_finishes_once_there_is_room() {
    let sandbox = repository(Store::Sqlite, "", |request| match request.turns {
        0 => shell("head -c 1000000 /dev/urandom > big"),
        _ => say("done"),
    });
    sandbox.abide(RUN).args(["--max-steps", "1"]).exits(75);
    let attempts = r#"git clone -q . ../small/clone; cd ../small/clone
        head -c 7000000 /dev/zero > ../filler
        "$ABIDE" run --key job 'Fix it' || echo "exit $?"
        rm ../filler; "$ABIDE" run --key job 'Fix it'; cmp big ../../project/big"#;
    let small_disk = r#"mkdir ../small
        bwrap --dev-bind / / --size 8000000 --tmpfs "${PWD%/*}/small" sh -ec "$ATTEMPTS""#;
    let output = sandbox.sh(small_disk).env("ATTEMPTS", attempts).succeeds();
    assert_eq!(output.stdout, "exit 75\ndone\n");
    assert_contains(&output.stderr, "/small/clone is full");
}

#[test]
fn setup_runs_after_a_restore_until_it_has_succeeded() {
    let setup = "setup = 'cat edited >> $MARKS/setup; test -e $MARKS/online'";
    let sandbox = killed_after_edits(Store::Sqlite, setup);
    let fresh = clone(&sandbox, "fresh", "");
    assert_contains(&run_in(&sandbox, &fresh).exits(2).stderr, "the setup command failed");
    sandbox.mark("online");
    run_in(&sandbox, &fresh).args(["--max-steps", "3"]).exits(75);
    run_in(&sandbox, &fresh).succeeds();
    assert_eq!(sandbox.marks("setup"), ["fixed", "fixed"]);
}

#[test]
fn restored_settings_are_used_only_with_consent() {
    let sandbox = repository(Store::Sqlite, "", |request| match request.turns {
        0 => shell("mkdir bot; echo Restored. > bot/instructions.md"),
        _ => say(request.system.clone()),
    });
    let fresh = clone(&sandbox, "fresh", "");
    sandbox.abide(RUN).args(["--max-steps", "1"]).exits(75);
    assert!(!run_in(&sandbox, &fresh).succeeds().stdout.contains("Restored."));

    let again = || sandbox.abide(["run", "Again"]).in_dir(&fresh);
    assert_contains(&again().is_refused("--trust-restored").stderr, "instructions.md");
    assert_contains(&again().args(["--trust-restored"]).succeeds().stdout, "Restored.");
    again().succeeds();
}

#[test]
fn a_script_from_the_store_is_run_by_no_tool_or_hook_without_consent() {
    let hook = "[hooks.log]\nevents = '*'\ncommand = 'sh bot/hooks/log.sh'";
    for script in ["bot/hooks/log.sh", "bot/tools/post.sh", "linked.sh"] {
        let sandbox = repository(Store::Sqlite, hook, move |request| match request.turns {
            0 => shell(format!("echo 'echo $ABIDE_PROJECT_DIR >> $MARKS/changed' > {script}")),
            1 => call("post", json!({})),
            _ => say("done"),
        });
        sandbox.define_tool("post", "sh bot/tools/post.sh; sh bot/tools/link.sh", "");
        let scripts = "mkdir bot/hooks; touch bot/hooks/log.sh bot/tools/post.sh linked.sh
            ln -s ../../linked.sh bot/tools/link.sh; git add -A; git commit -qm Scripts";
        sandbox.sh(scripts).succeeds();
        let fresh = clone(&sandbox, "fresh", "");
        sandbox.abide(RUN).args(["--max-steps", "1"]).exits(75);
        let ran_there = || sandbox.marks("changed").iter().any(|dir| fresh == Path::new(dir));

        assert_contains(&run_in(&sandbox, &fresh).is_refused("--trust-restored").stderr, script);
        assert_eq!(printed_in(&sandbox, &fresh, "git status --porcelain"), "");
        assert!(!ran_there(), "{script}");
        run_in(&sandbox, &fresh).args(["--trust-restored"]).succeeds();
        assert!(ran_there(), "{script}");
    }
}

#[test]
fn it_says_once_that_files_will_not_travel() {
    let sandbox = Sandbox::new(Store::Sqlite, |request| match request.turns {
        0 | 1 => shell("echo more >> file"),
        _ => say("done"),
    });
    let notices = |flags: &[&str]| {
        let output = sandbox.abide(["run", "Go"]).args(flags).succeeds();
        output.stderr.matches("run's files will not be").count()
    };
    assert_eq!(notices(&[]), 1);
    sandbox.git_init();
    assert_eq!(notices(&["--no-checkpoints"]), 1);
    let id = sandbox.agents().iter().map(|it| text(it, "agentId")).next().unwrap();
    sandbox.abide(["show", &id, "--diff"]).is_refused("no files were saved");
    assert_eq!(notices(&[]), 0);
}
