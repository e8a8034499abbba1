//! The user's credentials are not stored, and the agent's work is not mistaken for them.

use crate::support::{Tree, World, sh};

fn key() -> String {
    format!("ghp_{}", "aB3d".repeat(9))
}

#[tokio::test]
async fn a_withheld_file_fails_the_run_unless_it_is_only_an_untracked_copy() {
    let (world, mut tree) = (World::new(), Tree::new());
    let first = world.checkout("first");
    sh(&first, &format!("echo PRIVATE > .env; echo PRIVATE {} > ../outside", key()));
    tree.start(&first).await;
    let commit = "cp ../outside x; git add x; git commit -qm x; git rm -q x; git commit -qm y";
    for (script, name, fix) in [
        ("cp .env b", "\"b\"", "git checkout -q b"),
        ("cp ../outside new", "\"new\"", "rm new"),
        (commit, "they change \"x\"", "git reset -q @~2"),
    ] {
        tree.step(script).await;
        assert!(tree.failure().contains(name), "{script}: {}", tree.failure());
        tree.resume(&first).await;
        assert!(tree.failure().contains(name), "{script}: {}", tree.failure());
        tree.step(fix).await;
        assert_eq!(tree.failure(), "", "{fix}");
    }
    assert!(tree.step("cp .env copy").await.contains("\"copy\" (it may contain a credential"));
    assert!(tree.told().contains("a commit that contains them: \"copy\""), "{}", tree.told());
    assert_eq!(tree.failure(), "");
    assert_eq!(tree.changed(&first).await, [""; 0]);
    assert!(!tree.stored(&world).contains("PRIVATE"));
}

#[tokio::test]
async fn a_shared_line_or_a_name_withholds_nothing() {
    let base =
        format!("printf '.env\\ndist\\n' >> .gitignore; echo A=1 > .env.test; echo {} > k", key());
    let (world, mut tree) = (World::with("", &base), Tree::new());
    let first = world.checkout("first");
    let users = "printf 'PORT=3000\\nPASS=PRIVATE\\n' > .env; echo {} > design-tokens.json
        mkdir dist; echo 'a{}' > dist/tokens.css; cp .env.test .env.local";
    sh(&first, users);
    tree.start(&first).await;
    tree.step("cp .env .env.template").await;
    for script in [
        "sed -i s/PRIVATE// .env.template",
        "echo PORT=3000 >> b; cp dist/tokens.css theme.css; echo 1 >> design-tokens.json",
        "echo save-exact=true > .npmrc; echo use flake > .envrc; cp .env.test same",
        "git mv .env.test k src; echo B=2 | tee -a src/k >> src/.env.test",
        "echo psql postgres://dev:devpass1@localhost/a > dev.sh",
        &format!("mkdir tests; echo {} > tests/key.pem", key().replace('B', "C")),
        "git add -A; git commit -qm all",
    ] {
        assert_eq!(tree.step(script).await, "", "{script}");
    }
    let names = ".env.template .envrc .npmrc b design-tokens.json dev.sh same src/.env.test src/k \
        tests/key.pem theme.css";
    let changed = tree.changed(&first).await;
    assert!(names.split(' ').all(|name| changed.iter().any(|it| it == name)), "{changed:?}");
    assert!(!tree.stored(&world).contains("PRIVATE"));
}

#[tokio::test]
async fn the_agents_own_files_and_the_repositorys_are_saved_whatever_they_look_like() {
    let base = format!("echo {} > old.key; echo PORT=3000 > .env.sample", key());
    let (world, mut tree) = (World::with("", &base), Tree::new());
    let upstream = "git checkout -qb next; echo a=b > .npmrc; git add -A; git commit -qm next";
    sh(&world.origin(), &format!("{upstream}; git checkout -q main"));
    let first = world.checkout("first");
    sh(&first, "cp .env.sample .env");
    tree.start(&first).await;
    assert_eq!(tree.write(".env.example", "PORT=3000\nKEY=\n").await, "");
    assert_eq!(tree.write("test.key", format!("made up {}", key())).await, "");
    for script in [
        "git merge -q origin/next",
        "git mv old.key new.key; git commit -qm move",
        "cp test.key copy.key; echo 1 | tee -a .env.sample .env.example >> test.key",
        &format!("echo {} > test.py; echo 1 > tokens.json", key()),
    ] {
        assert_eq!(tree.step(script).await, "", "{script}");
    }
    let names = ".env.example .env.sample .npmrc copy.key new.key test.key test.py tokens.json";
    assert_eq!(tree.changed(&first).await.join(" "), names);
}
