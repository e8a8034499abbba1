//! Workers' checkouts.

use std::path::Path;

use abide_git::{Error, Worktree};

use crate::support::{SECRET, Tree, World, files, sh, state};

fn head(repository: &Path) -> String {
    sh(repository, "git rev-parse HEAD")
}

#[tokio::test]
async fn a_missing_commit_is_fetched_from_the_named_remote_by_many_concurrently() {
    let world = World::new();
    let repository = world.checkout_with("repository", "--depth 1");
    sh(&repository, "git remote set-url origin ../origin");
    sh(&world.origin(), "echo later > later; git add later; git commit -qm later");
    let (commit, before) = (head(&world.origin()), state(&repository));

    let mut workers = tokio::task::JoinSet::new();
    for name in ["one", "one", "one", "two"] {
        let folder = world.root.join("trees").join(name);
        let (repository, commit) = (repository.clone(), commit.clone());
        workers
            .spawn(async move { Worktree::ensure(&repository, &folder, &commit, "origin").await });
    }
    for worktree in workers.join_all().await {
        assert_eq!(files(worktree.unwrap().path()), files(&world.origin()));
    }
    assert_eq!(state(&repository), before);

    let folder = world.root.join("trees/three");
    for (commit, remote) in
        [(&*commit, "--upload-pack=x"), (&commit, "../origin"), ("main", "origin")]
    {
        let refused = Worktree::ensure(&repository, &folder, commit, remote).await;
        assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
    }
    let unknown = Worktree::ensure(&repository, &folder, &"1".repeat(40), "origin").await;
    assert!(matches!(unknown, Err(Error::MissingCommit(_))));
    assert!(!folder.exists());
}

#[tokio::test]
async fn agents_get_the_repositorys_settings_and_branches_of_their_own() {
    let world = World::new();
    let bare = world.checkout_with("bare", "--bare -c my.setting=kept");
    for name in ["one", "two"] {
        let folder = world.root.join(name);
        Worktree::ensure(&bare, &folder, &head(&bare), "origin").await.unwrap();
        let script = "git checkout -qb fix; echo x >> a; git commit -qam x; git config my.setting";
        assert_eq!(sh(&folder, script), "kept");
    }
    assert_eq!(sh(&bare, "git branch --list fix"), "");
}

#[tokio::test]
async fn only_a_workers_own_checkout_is_reused_replaced_or_removed() {
    let world = World::new();
    let (origin, folder, users) =
        (world.origin(), world.root.join("tree"), world.checkout("users"));
    for _ in 0..2 {
        Worktree::ensure(&origin, &folder, &head(&origin), "origin").await.unwrap();
        sh(&folder, "echo x >> visits");
    }
    assert_eq!(sh(&folder, "cat visits"), "x\nx");
    sh(&origin, "git commit -qm next --allow-empty");
    Worktree::ensure(&origin, &folder, &head(&origin), "origin").await.unwrap();
    assert_eq!((head(&folder), files(&folder)), (head(&origin), files(&origin)));
    for _ in 0..2 {
        Worktree::remove(&folder).await.unwrap();
    }
    assert!(!folder.exists());

    assert!(Worktree::ensure(&origin, &users, &head(&origin), "origin").await.is_err());
    assert!(Worktree::remove(&users).await.is_err());
    assert_eq!(files(&users), files(&origin));
}

#[tokio::test]
async fn what_an_earlier_owner_left_behind_is_replaced_by_the_checkpoint() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (origin, one, two) = (world.origin(), world.root.join("one"), world.root.join("two"));
    for folder in [&one, &two] {
        Worktree::ensure(&origin, folder, &head(&origin), "origin").await.unwrap();
    }
    tree.start(&one).await;
    tree.step("git checkout -qb fix; echo 1 > n").await;
    sh(&one, "echo unsaved | tee n > stray; git add -A; git commit -qm unsaved");
    tree.resume(&two).await;
    tree.step("echo 2 > n; git add n; git commit -qm saved").await;
    tree.resume(&one).await;
    assert_eq!(state(&one), state(&two));
    assert_eq!(sh(&one, "git status -s"), "");
}

#[tokio::test]
async fn a_checkout_with_unsaved_work_fails_its_run_and_is_kept() {
    let (world, mut tree) = (World::new(), Tree::new());
    let (origin, folder) = (world.origin(), world.root.join("tree"));
    Worktree::ensure(&origin, &folder, &head(&origin), "origin").await.unwrap();
    tree.options.max_bytes = 10_000;
    tree.start(&folder).await;
    let failure = |tree: &Tree| tree.saved.last().unwrap().report.failure.clone();

    assert_ne!(tree.step("mkdir venv; seq 9000 > venv/bulk").await, "");
    assert_eq!(failure(&tree), None);
    for (script, fix) in [("seq 9000 > a", "git checkout -q a"), ("true", "echo fine > made")] {
        tree.step(script).await;
        if script == "true" {
            tree.write("made", SECRET).await;
        }
        assert!(failure(&tree).unwrap().ends_with(&format!("checkout in {}", folder.display())));
        assert!(matches!(Worktree::remove(&folder).await, Err(Error::Unsaved(_))));
        tree.step(fix).await;
        assert_eq!(failure(&tree), None);
    }
    Worktree::remove(&folder).await.unwrap();
}

#[tokio::test]
async fn a_checkout_has_the_repositorys_submodules_and_lfs_content() {
    let add = "for it in dep deep; do git init -q ../$it; echo $it > ../$it/file
            git -C ../$it add .; git -C ../$it commit -qm $it; done
        git='git -c protocol.file.allow=always'
        $git -C ../dep submodule -q add \"$PWD/../deep\" deep; git -C ../dep commit -qm deep
        $git submodule -q add \"$PWD/../dep\" vendor/dep
        $git submodule -q add \"$PWD/../deep\" unused
        $git submodule -q update --init --recursive
        git lfs install --local; git lfs track '*.bin'; echo weights > model.bin";
    let (world, mut tree) = (World::with("", add), Tree::new());
    let (origin, folder) = (world.origin(), world.root.join("tree"));
    sh(&origin, "git submodule -q deinit -f unused; rm -rf ../dep ../deep");
    // A repository that a tool could have put in a submodule's place is not used.
    sh(&origin, "git clone -q vendor/dep/deep unused");
    Worktree::ensure(&origin, &folder, &head(&origin), "origin").await.unwrap();
    let script = "cat model.bin vendor/dep/file vendor/dep/deep/file; ls unused; git status -s";
    assert_eq!(sh(&folder, script), "weights\ndep\ndeep");
    tree.start(&folder).await;
    assert_eq!(tree.step("echo x >> a").await, "");
}
