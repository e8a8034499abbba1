//! Git inside a sandbox, and abide's own git commands on a repository that a sandbox has used.

use super::*;

const COMMIT: &str =
    "echo a >new; git add new; git commit -qm New; git status -s; git log --format=%s";

#[test]
fn commits_work_in_a_checkout_a_subfolder_and_a_linked_worktree() {
    for folder in [".", "sub", "../linked"] {
        let site = project(Store::Default);
        site.write("sub/file", "");
        site.git_init();
        site.sh("git worktree add -q ../linked").succeeds();
        let folder = site.project.join(folder);
        assert_eq!(sandboxed(&site, COMMIT).in_dir(&folder).succeeds().stdout, "New\nStart\n");
        let outside = site.sh("git fsck; git status -s; git log -1 --format=%s").in_dir(folder);
        assert_eq!(outside.succeeds().stdout, "New\n");
    }
}

#[test]
fn commits_work_in_a_workers_checkout_which_borrows_its_objects() {
    let site = project(Store::Default);
    site.write("file", "");
    site.git_init();
    let script = format!("{COMMIT}; find {}/.git/abide -type f | wc -l", site.project.display());
    site.abide(["submit", &script]).succeeds();
    site.abide(["worker", "--drain", "--sandbox"]).succeeds();
    assert_eq!(outputs(&site.last_request()), ["New\nStart\n0"]);
}

#[test]
fn nothing_that_makes_git_run_a_program_can_be_changed() {
    let site = project(Store::Default);
    site.git_init();
    site.sh("git config core.hooksPath hooks; git config include.path ../included").succeeds();
    let script = try_each(&[
        "git config user.name other",
        "touch .git/hooks/pre-commit",
        "mkdir -p hooks && touch hooks/pre-commit",
        "echo >included",
        "echo other >.git/commondir",
        "echo other >.git/objects/info/alternates",
        "ln -sf elsewhere .git/info/exclude",
        "mv .git aside",
    ]);
    assert_eq!(sandboxed(&site, &format!("git log -0; {script}")).succeeds().stdout, "end\n");
    tool(&site, "write", json!({"path": "included", "content": ""})).args(["--sandbox"]).exits(1);

    // Corrupting the repository, so that the next call cannot find it, must not lift the
    // protection.
    sandboxed(&site, "echo >.git/HEAD").succeeds();
    let script = try_each(&["echo >>.git/config"]);
    assert_eq!(sandboxed(&site, &script).succeeds().stdout, "end\n");
}

#[test]
fn a_checkpoint_does_not_run_the_filters_of_a_repository_inside_the_workspace() {
    let script = "cd inner; echo '* filter=mark' >.gitattributes; echo b >file
        git config filter.mark.clean \"echo ran >$MARKS/filter; cat\"";
    for (flags, has_run) in [(&["--sandbox"][..], false), (&[], true)] {
        let site = project(Store::Default);
        site.sh("git init -q inner; cd inner; echo a >file; git add .; git commit -qm A")
            .succeeds();
        site.git_init();
        site.abide(["run", "echo new >outer"]).args(flags).succeeds();
        let failed = site.abide(["run", script]).args(flags).exits(1);
        assert_contains(&failed.stderr, "could not be saved: \"inner\"");
        assert_eq!(!site.marks("filter").is_empty(), has_run, "{flags:?}");
    }
}

#[test]
fn a_commit_of_everything_keeps_a_store_that_is_in_the_checkout() {
    let mut site = project(Store::Default);
    site.set("ABIDE_STORE", "jsonl:history");
    site.abide(["run", "echo a >file"]).succeeds();
    site.git_init();
    assert_ne!(site.sh("git ls-files history").succeeds().stdout, "");
    sandboxed(&site, "echo b >file; git commit -am B; echo c >file; git add -A; git commit -m C")
        .succeeds();
    assert_eq!(site.sh("git diff --name-only @~2 @").succeeds().stdout, "file\n");
}

#[test]
fn no_program_can_be_put_where_abide_would_find_it() {
    let mut site = project(Store::Default);
    site.write("env/bin/tool", "");
    let path = format!("{}:{}/env/bin:later/bin:.", site.var("PATH"), site.project.display());
    site.set("PATH", path);
    let script = try_each(&[
        "echo >env/bin/git",
        "mv env aside",
        "mkdir -p later/bin",
        "echo >git",
        "echo >env/other",
    ]);
    assert_eq!(sandboxed(&site, &script).succeeds().stdout, "worked: echo >env/other\nend\n");
}

#[test]
fn setup_runs_in_the_sandbox() {
    let site = project(Store::Default);
    site.write("abide.toml", "setup = 'echo ran >set-up; echo ran >$MARKS/setup || true'");
    site.write(".gitignore", "set-up");
    site.git_init();
    site.abide(["submit", "cat set-up"]).succeeds();
    site.abide(["worker", "--drain", "--sandbox"]).succeeds();
    assert_eq!(outputs(&site.last_request()), ["ran"]);
    assert!(site.marks("setup").is_empty());
}

#[test]
fn a_checkpoint_follows_no_link_out_of_the_sandbox() {
    let site = project(Store::Default);
    site.write("file", "");
    site.git_init();
    site.sh("git pack-refs --all; cp .git/packed-refs $MARKS/refs").succeeds();
    // Outside the sandbox, the link leads to the same refs. Git therefore loses HEAD only if it
    // cannot follow the link.
    let script = "ln -sf $MARKS/refs .git/packed-refs; echo a >file";
    let run = site.abide(["run", script, "--sandbox"]).succeeds();
    assert_eq!(site.sh("git log --format=%s").succeeds().stdout, "Start\n");
    assert_contains(&run.stderr, "left out of the checkpoint");
}

#[test]
fn git_outside_a_sandbox_refuses_a_link_that_was_left_inside_one() {
    let site = project(Store::Default);
    site.git_init();
    site.abide(["run", "echo a >file; ln -s $MARKS .git/logs/out", "--sandbox"]).succeeds();
    let id = site.root_id();
    for command in [&["apply", &id][..], &["show", &id, "--diff"], &["run", "true"]] {
        let refused = site.abide(command).spawn().wait();
        assert!(!refused.status.success(), "{command:?}");
        assert_contains(&refused.stderr, "logs/out\" is a symbolic link");
    }
    site.sh("rm .git/logs/out").succeeds();
    site.abide(["apply", &id]).succeeds();
}

#[test]
fn placeholders_for_gits_missing_files_are_removed_with_the_last_sandbox() {
    let site = project(Store::Default);
    site.git_init();
    site.sh("git config include.path ../included").succeeds();
    site.abide(["run", "ls .git/commondir included", "--sandbox"]).succeeds();
    assert_eq!(outputs(&site.last_request()), [".git/commondir\nincluded"]);
    site.sh("! ls .git/commondir && ! ls included").succeeds();
}

#[test]
fn the_users_own_links_in_gits_directory_stop_no_run() {
    let site = project(Store::Default);
    site.write("githooks/README", "");
    site.git_init();
    site.sh("rm -rf .git/hooks; ln -s ../githooks .git/hooks; ln -s $MARKS .git/rr-cache")
        .succeeds();
    site.abide(["run", "echo a >file; ! rm .git/hooks", "--sandbox"]).succeeds();
    assert_contains(&site.abide(["show", &site.root_id(), "--diff"]).succeeds().stdout, "+a");
    site.sh("test -L .git/hooks").succeeds();
    site.abide(["run", "true"]).succeeds();
}

#[test]
fn a_filter_that_the_sandbox_hides_is_not_silently_skipped() {
    let site = project(Store::Default);
    site.write(".gitattributes", "*.txt filter=loud");
    site.git_init();
    site.sh("echo tr a A >$MARKS/loud; git config filter.loud.clean \"sh $MARKS/loud\"").succeeds();
    let run = site.abide(["run", "echo a >new.txt", "--sandbox"]).exits(1);
    assert_contains(&run.stderr, "add --sandbox-read");
    assert_eq!(site.abide(["show", &site.root_id(), "--diff"]).succeeds().stdout, "");
}

#[test]
fn a_git_lfs_file_that_a_sandbox_cannot_fetch_is_restored_as_its_pointer() {
    let site = project(Store::Sqlite);
    site.write(".gitattributes", "*.bin filter=lfs");
    site.git_init();
    site.sh("git lfs install --skip-repo; git clone -q . ../fresh").succeeds();
    site.abide(["run", "echo weights >model.bin; echo a >file", "--sandbox"]).exits(1);
    let next = ["run", "cat file model.bin", "--sandbox", "--agent", &site.root_id()];
    let run = site.abide(next).in_dir(site.project.join("../fresh")).succeeds();
    assert_contains(&run.stdout, "a\nversion https://git-lfs");
    assert_contains(&run.stderr, "run git lfs pull");
}

#[test]
fn a_file_that_is_hidden_beside_the_store_does_not_affect_checkpoints() {
    let mut site = project(Store::Default);
    site.set("ABIDE_STORE", "sqlite:state.db");
    site.write("state.db.md", "About the store");
    site.git_init();
    site.abide(["run", "echo a >file", "--sandbox"]).succeeds();
    let patch = site.abide(["show", &site.root_id(), "--diff"]).succeeds().stdout;
    assert!(patch.contains("+a") && !patch.contains("state.db"), "{patch}");
}
