//! Repositories that have no `name`, on one store.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

/// A sandbox whose model answers with the number of the request.
fn counting(store: Store) -> Sandbox {
    Sandbox::new(store, |request| say(request.number.to_string()))
}

/// Creates a repository of two commits beside the project, with `remote` as its origin if given.
fn repository(sandbox: &Sandbox, name: &str, remote: &str) -> PathBuf {
    let script = format!(
        "git init -qb main ../{name}; cd ../{name}
         for n in 1 2; do echo {name} $n > file; git add -A; git commit -qm $n; done
         [ -z '{remote}' ] || git remote add origin '{remote}'"
    );
    sandbox.sh(&script).succeeds();
    sandbox.root.join(name)
}

/// Runs `script` in the folder that contains the repositories, and returns the folder `name`.
fn made(sandbox: &Sandbox, name: &str, script: &str) -> PathBuf {
    sandbox.sh(script).in_dir(&sandbox.root).succeeds();
    sandbox.root.join(name)
}

/// Clones `source`, and then makes the clone look as if it had come from `remote`.
fn clone(sandbox: &Sandbox, source: &str, name: &str, flags: &str, remote: &str) -> PathBuf {
    let clone = format!("git clone -q {flags} file://$PWD/{source} {name}");
    made(sandbox, name, &format!("{clone}; git -C {name} remote set-url origin '{remote}'"))
}

fn review(sandbox: &Sandbox, folder: &Path) -> Invocation {
    sandbox.abide(["run", "Review", "--key", "pr-12"]).in_dir(folder)
}

#[track_caller]
fn answer(sandbox: &Sandbox, folder: &Path) -> String {
    review(sandbox, folder).succeeds().stdout.trim().to_owned()
}

fn two_repositories_keep_their_own_keys_queues_and_history(store: Store) {
    let sandbox = counting(store);
    let shop = repository(&sandbox, "shop", "https://git.test/acme/shop");
    let bank = repository(&sandbox, "bank", "https://git.test/acme/bank");
    let abide = |folder: &Path, line: &str| sandbox.abide(line.split(' ')).in_dir(folder);
    let listed = |folder| abide(folder, "ls --json").succeeds().json();
    assert_eq!([&shop, &bank, &shop, &bank].map(|it| answer(&sandbox, it)), ["1", "2", "1", "2"]);

    let queued = abide(&shop, "submit Later").succeeds().stdout.trim().to_owned();
    abide(&bank, "worker --drain").succeeds();
    assert_contains(&abide(&bank, "resume").succeeds().stderr, "nothing to resume");
    for line in [format!("resume {queued}"), format!("run More --agent {queued}")] {
        abide(&bank, &line).is_refused("belongs to project \"default\"");
    }
    assert_eq!(sandbox.requests().len(), 2);

    let shown = abide(&bank, "show --key pr-12 --json").succeeds().json();
    let own = listed(&bank);
    assert_eq!((own.len(), &own[0]["agentId"]), (1, &shown[0]["agentId"]));
    assert!(text(&own[0], "project").starts_with("bank-"), "{own:?}");
    abide(&bank, "store prune --older-than 0s").succeeds();
    assert_eq!((listed(&shop).len(), listed(&bank).len()), (2, 0));
}
on_every_store!(two_repositories_keep_their_own_keys_queues_and_history);

#[test]
fn two_repositories_stay_apart_behind_a_server() {
    let sandbox = counting(Store::Remote);
    let [shop, bank] = ["shop", "bank"].map(|name| repository(&sandbox, name, ""));
    assert_eq!([&shop, &bank, &shop, &bank].map(|it| answer(&sandbox, it)), ["1", "2", "1", "2"]);
}

#[test]
fn every_kind_of_clone_shares_its_repositorys_keys() {
    let sandbox = counting(Store::Jsonl);
    let first = repository(&sandbox, "first", "git@git.test:acme/first.git");
    sandbox.abide(["run", "Review", "--key", "pr-1"]).in_dir(first).succeeds();
    let job = "https://gitlab-ci-token:sesame@git.test/Acme/app.git";
    repository(&sandbox, "app", "git@git.test:acme/app.git");
    assert_eq!(answer(&sandbox, &clone(&sandbox, "app", "job", "--depth 1", job)), "2");
    let alias = clone(&sandbox, "app", "alias", "", "work:acme/app");
    // The later clones have none of the commits that the first job had.
    made(&sandbox, "app", "git -C app commit -q --allow-empty -m 3");
    for folder in [
        alias,
        sandbox.root.join("app"),
        clone(&sandbox, "app", "later", "--depth 1", "ssh://git@git.test:2222/acme/app"),
        made(&sandbox, "local", "git clone -q --depth 1 file://$PWD/app local"),
        made(&sandbox, "twice", "git clone -q local twice"),
        made(&sandbox, "tree", "git -C app worktree add -q ../tree"),
        made(&sandbox, "app/sub", "mkdir app/sub"),
    ] {
        assert_eq!(answer(&sandbox, &folder), "2", "{}", folder.display());
    }
    let stored = files_under(&sandbox.root.join("store"));
    assert!(
        stored.iter().all(|it| !String::from_utf8_lossy(&fs::read(it).unwrap()).contains("sesame"))
    );
}

#[test]
fn a_repository_without_a_remote_keeps_its_keys_when_it_is_cloned_moved_or_published() {
    let sandbox = counting(Store::Sqlite);
    answer(&sandbox, &repository(&sandbox, "first", ""));
    assert_eq!(answer(&sandbox, &repository(&sandbox, "app", "")), "2");
    for (name, script) in [
        (
            "shallow",
            "git -C app commit -qm 3 --allow-empty; git clone -q --depth 1 file://$PWD/app shallow",
        ),
        ("moved", "mv app moved"),
        ("moved", "git -C moved remote add origin https://git.test/acme/app"),
        ("app", "mkdir app"),
    ] {
        assert_eq!(answer(&sandbox, &made(&sandbox, name, script)), "2", "{script}");
    }
    let job = clone(&sandbox, "moved", "job", "--depth 1", "git@git.test:acme/app");
    assert_eq!(answer(&sandbox, &job), "2");
}

#[test]
fn an_unclear_identity_is_refused_until_the_project_is_named() {
    let sandbox = counting(Store::Sqlite);
    let app = repository(&sandbox, "app", "https://git.test/acme/app");
    answer(&sandbox, &app);
    let fork = clone(&sandbox, "app", "fork", "", "https://git.test/ada/app");
    made(&sandbox, "app", "git -C app commit -q --allow-empty -m 3");
    let mirror = clone(&sandbox, "app", "mirror", "--depth 1", "https://mirror.test/acme/app");
    let cut = "git clone -q --depth 1 file://$PWD/app cut; git -C cut remote remove origin";
    for folder in [&fork, &mirror, &made(&sandbox, "cut", cut), &sandbox.project] {
        let refusal = review(&sandbox, folder).is_refused("set name = \"default\"");
        assert_contains(&refusal.stderr, "git.test/acme/app");
        let prune = sandbox.abide(["store", "prune", "--older-than", "0s"]);
        prune.in_dir(folder).is_refused("has no name");
        sandbox.abide(["ls", "--all"]).in_dir(folder).succeeds();
    }
    fs::write(mirror.join("abide.toml"), "name = 'default'").unwrap();
    fs::write(fork.join("abide.toml"), "name = 'fork'").unwrap();
    made(&sandbox, "app", "git -C app remote set-url origin https://git.test/acme/renamed");
    assert_eq!([&mirror, &fork, &app].map(|it| answer(&sandbox, it)), ["1", "2", "1"]);
}

#[test]
fn a_store_inside_the_repository_follows_it_into_a_fork() {
    let mut sandbox = counting(Store::Default);
    sandbox.set("ABIDE_STORE", "jsonl:history");
    answer(&sandbox, &repository(&sandbox, "app", "https://git.test/acme/app"));
    made(&sandbox, "app", "cd app; git add history; git commit -qm History");
    let fork = clone(&sandbox, "app", "fork", "--depth 1", "https://git.test/ada/other");
    assert_eq!(answer(&sandbox, &fork), "1");
}

#[test]
fn pruning_keeps_the_blobs_of_another_repository_that_used_the_same_key() {
    let mut sandbox = Sandbox::new(Store::Default, |request| match request.turns {
        0 => shell("basename $PWD > edited"),
        _ => say("done"),
    });
    let blobs = sandbox.store_url(Store::Sqlite, "blobs");
    sandbox.set("ABIDE_STORE", "jsonl:history").set("ABIDE_BLOBS", &blobs);
    let [shop, bank] = ["shop", "bank"].map(|name| repository(&sandbox, name, ""));
    assert_eq!([&shop, &bank].map(|it| answer(&sandbox, it)), ["done"; 2]);
    let prune = |folder| sandbox.abide(["store", "prune", "--older-than=0s"]).in_dir(folder);

    prune(&bank).succeeds();
    let diff = sandbox.abide(["show", "--key=pr-12", "--diff"]).in_dir(&shop).succeeds();
    assert_contains(&diff.stdout, "+shop");
    prune(&shop).succeeds();
    let stats = sandbox.abide(["store", "stats", "--json", "--store", &blobs]);
    assert_eq!(stats.env("ABIDE_BLOBS", "").succeeds().json()[0]["blobs"], 0);
}

#[test]
fn runs_from_before_the_store_knew_repositories_stay_with_their_repository() {
    let sandbox = counting(Store::Sqlite);
    let [shop, bank, other] = ["shop", "bank", "other"]
        .map(|name| repository(&sandbox, name, &format!("https://git.test/acme/{name}")));
    // A project that is named `default` stores its runs as 0.1.0 stored an unnamed project's.
    for (folder, key) in [(&shop, "pr-12"), (&bank, "pr-13")] {
        fs::write(folder.join("abide.toml"), "name = 'default'").unwrap();
        sandbox.abide(["run", "Review", "--key", key]).in_dir(folder).succeeds();
        fs::remove_file(folder.join("abide.toml")).unwrap();
    }
    review(&sandbox, &other).is_refused("commits that this clone lacks");
    let job = clone(&sandbox, "shop", "job", "--depth 1", "git@git.test:acme/shop");
    assert_eq!([&job, &shop, &other].map(|it| answer(&sandbox, it)), ["1", "1", "3"]);
    review(&sandbox, &bank).is_refused("also has earlier runs of this one");

    let in_shop = |line: &str| sandbox.abide(line.split(' ')).in_dir(&shop);
    for line in ["run Review --key pr-13", "submit Review --key pr-13"] {
        in_shop(line).is_refused("began on a commit that this clone lacks");
    }
    let pruned = in_shop("store prune --older-than=0s --json").succeeds();
    assert_contains(&pruned.stderr, "skipped 1 tree");
    assert_eq!(pruned.json().len(), 1);
    fs::write(bank.join("abide.toml"), "name = 'default'").unwrap();
    let again = sandbox.abide(["run", "Review", "--key", "pr-13"]).in_dir(&bank);
    assert_eq!(again.succeeds().stdout, "2\n");
}

#[test]
fn a_directory_outside_git_does_not_share_its_keys() {
    let sandbox = counting(Store::Sqlite);
    let [first, second] = ["n1", "n2"].map(|it| made(&sandbox, it, &format!("mkdir {it}")));
    assert_eq!([&first, &first].map(|it| answer(&sandbox, it)), ["1", "1"]);
    for folder in [&second, &repository(&sandbox, "n3", "https://git.test/acme/n3")] {
        review(&sandbox, folder).is_refused("set name = \"default\"");
    }
    fs::write(second.join("abide.toml"), "name = 'default'").unwrap();
    made(&sandbox, "n1", "git init -q n1; git -C n1 commit -q --allow-empty -m 1");
    assert_eq!([&first, &second].map(|it| answer(&sandbox, it)), ["1", "1"]);
}

#[test]
fn another_repository_in_a_reused_folder_is_refused() {
    let sandbox = counting(Store::Sqlite);
    let scratch = repository(&sandbox, "scratch", "");
    answer(&sandbox, &scratch);
    repository(&sandbox, "other", "");
    made(&sandbox, "scratch", "mv scratch old; mv other scratch");
    review(&sandbox, &scratch).is_refused("set name = \"default\"");
}

#[test]
fn a_shallow_clone_of_a_renamed_repository_does_not_repeat_a_key() {
    let sandbox = counting(Store::Sqlite);
    let app = repository(&sandbox, "app", "https://git.test/acme/app");
    answer(&sandbox, &app);
    made(&sandbox, "app", "git -C app commit -q --allow-empty -m 3");
    let job = clone(&sandbox, "app", "job", "--depth 1", "https://git.test/acme/renamed");
    review(&sandbox, &job).is_refused("set name = \"default\"");

    // Neither a run under the new name nor pruning the old run makes the key new.
    sandbox.abide(["run", "Review", "--key", "pr-13"]).in_dir(&job).succeeds();
    sandbox.abide(["store", "prune", "--all", "--older-than=0s"]).in_dir(&app).succeeds();
    let submit = sandbox.abide(["submit", "Review", "--key", "pr-12"]);
    submit.in_dir(&job).is_refused("has run the key \"pr-12\"");
    assert_eq!(sandbox.requests().len(), 2);
}

#[test]
fn repositories_that_start_together_get_one_name_each() {
    let sandbox = counting(Store::Postgres);
    let folders =
        ["a", "b", "c"].map(|it| repository(&sandbox, it, &format!("git.test:acme/{it}")));
    for run in folders.each_ref().map(|folder| review(&sandbox, folder).spawn()) {
        run.exits(0);
    }
    let mut answers = folders.each_ref().map(|folder| answer(&sandbox, folder));
    answers.sort();
    assert_eq!(answers, ["1", "2", "3"]);
}

#[test]
fn a_deployment_has_the_name_of_its_repositorys_clones() {
    let sandbox = counting(Store::Sqlite);
    let [shop, bank] = ["shop", "bank"].map(|name| repository(&sandbox, name, ""));
    answer(&sandbox, &shop);
    let script =
        "cd bank; mkdir bot; echo Help > bot/instructions.md; git add -A; git commit -qm Bot";
    made(&sandbox, "bank", script);
    let deploy = sandbox.abide(["deploy", "--ref=main", "--slug=prod", "--json", "--repo"]);
    let deployed = deploy.args([&bank]).succeeds().json();
    answer(&sandbox, &bank);
    let listed = sandbox.abide(["ls", "--json"]).in_dir(&bank).succeeds().json();
    assert_eq!(deployed[0]["project"], listed[0]["project"]);
    assert_ne!(deployed[0]["project"], "default");
}
