//! A credential is not stored wherever a command took it from, but the agent's fixtures are.

use crate::support::{Tree, World, sh};

fn key() -> String {
    format!("ghp_{}", "aB3d".repeat(9))
}

#[tokio::test]
async fn a_copy_is_withheld_whatever_its_source_and_even_if_it_is_edited() {
    let (world, mut tree) = (World::with("", "echo vault >> .gitignore"), Tree::new());
    let first = world.checkout("first");
    let files = "mkdir -p vault/prod hr; printf 'HOST=h\\nPASS=PRIVATE-1\\n' > vault/prod/.env
        echo PRIVATE-2 > creds.json; { echo PRIVATE-3; seq 1300000; } > hr/pay
        echo PRIVATE-4 > ../.netrc";
    sh(&first, &format!("{files}; echo PRIVATE-5 {} > ../outside", key()));
    tree.options.permissions.tool_denylist = vec!["read:hr".to_owned()];
    tree.start(&first).await;
    for (script, name) in [
        ("cp vault/prod/.env one", "one"),
        ("sed s/HOST=h/HOST=i/ vault/prod/.env > two", "two"),
        ("cat vault/prod/.env >> b", "b"),
        ("mv creds.json three; echo 1 >> three", "three"),
        ("cp hr/pay four", "four"),
        ("cp ../.netrc .", ".netrc"),
        ("cp ../outside five", "five"),
    ] {
        let warning = tree.step(script).await;
        assert!(warning.contains(&format!("checkpoint: {name:?} (")), "{script}: {warning}");
    }
    tree.write(".netrc", "PRIVATE-4, edited").await;
    tree.step("cp vault/prod/.env six.log").await;
    tree.write("six.log", "HOST=j\nPASS=PRIVATE-1\n").await;
    sh(&first, "cp vault/prod/.env seven");
    tree.recover(&first).await;
    tree.step("cp ../outside x; git add x; git commit -qm x; git rm -q x; git commit -qm y").await;
    assert_eq!(tree.changed(&first).await, [""; 0]);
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
