//! Every checkpoint of a random history equals what a full scan by git finds.

use std::{fs, path::Path};

use abide_runner::checkpoint::Occasion;

use crate::support::{Tree, World, sh};

const FOLDERS: [&str; 6] = [".", "src", "src/in", "d", "d/e", "deps"];
const NAMES: [&str; 8] = ["a", "b", "lib", "in", "e", "x.log", "x.txt", "d"];

fn path(rng: &mut fastrand::Rng) -> String {
    format!("{}/{}", rng.choice(FOLDERS).unwrap(), rng.choice(NAMES).unwrap())
}

/// Returns a random command. Many fail, as when a path is a folder, and that does not matter.
fn command(rng: &mut fastrand::Rng) -> String {
    let (one, other, folder, number) =
        (path(rng), path(rng), rng.choice(&FOLDERS[1..]).unwrap(), rng.u32(..));
    match rng.u8(..24) {
        0..=4 => format!("mkdir -p $(dirname {one}); echo {number} >> {one}"),
        5 => format!(r"printf '{number}\r\n' > {one}"),
        6 => format!("rm -f {one}"),
        7 => format!("rm -rf {folder}"),
        8 => format!("mv {one} {other}"),
        9 => format!("mv {folder} {}", rng.choice(&FOLDERS[1..]).unwrap()),
        10 => format!("chmod {}x {one}", rng.choice(['+', '-']).unwrap()),
        11 => format!("ln -sfn nowhere{number} {one}"),
        12 => format!("ln {one} {other}; echo {number} >> {other}"),
        13 => format!("mkdir -p {folder}/p/q; echo {number} > {folder}/p/q/r"),
        14 => format!("mkdir -p ../out/e; echo {number} > ../out/e/a; mv ../out {one}"),
        15 => format!("touch {one}; truncate -s 3 {other}"),
        16 => "git add -A; git commit -qm step".to_owned(),
        17 => {
            rng.choice(["git stash -qu", "git stash pop -q", "git reset -q --hard"]).unwrap().into()
        }
        18 => format!("git checkout -qb b{number}"),
        19 => "git checkout -q main".to_owned(),
        20 => format!("git add -f {one}"),
        21 => format!(
            r"printf '*.log\n{}\n' > .gitignore",
            rng.choice(["deps", "e", "none"]).unwrap()
        ),
        22 => format!("rm -rf {folder}; mkdir -p {folder}; echo {number} > {folder}/a"),
        _ => format!("cp -R {folder} {one}"),
    }
}

/// Returns the tree of the base's files, the tracked files and all others that are not ignored.
fn scan(checkout: &Path) -> String {
    let script = "{ git ls-files -z; git ls-tree -rz --name-only origin/main; } > ../tracked
        export GIT_INDEX_FILE=../scan; rm -f ../scan; git add -A 2>/dev/null
        tr '\\0' '\\n' < ../tracked | while read -r it; do
            [ ! -f \"$it\" -a ! -L \"$it\" ] || git add -f \"$it\" 2>/dev/null || true
        done; git ls-files -s";
    sh(checkout, script)
}

async fn saved(tree: &Tree, world: &World) -> String {
    let patch = abide_git::diff(&tree.history().await, &world.origin()).await.unwrap().patch;
    fs::write(world.root.join("patch"), patch).unwrap();
    let script = "export GIT_INDEX_FILE=../saved; git read-tree main
        [ ! -s ../patch ] || git apply --cached --whitespace=nowarn ../patch; git ls-files -s";
    sh(&world.origin(), script)
}

#[tokio::test]
async fn every_checkpoint_equals_a_full_scan() {
    let seeds = std::env::var("ABIDE_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let world = World::with("", "echo deps >> .gitignore; echo '*.txt text' > .gitattributes");
        let (mut tree, first) = world.worked("true").await;
        let mut log = Vec::new();
        for _ in 0..40 {
            match rng.u8(..10) {
                0 => {
                    log.push("write".to_owned());
                    let name = format!("written/{}", rng.u8(..3));
                    tree.write(&name, rng.u64(..).to_string()).await;
                }
                1 => {
                    log.push(command(&mut rng) + " # killed");
                    sh(&first, &format!("set +e; {}\ntrue", log.last().unwrap()));
                    tree.recover(&first).await;
                }
                _ => {
                    let commands: Vec<_> = (0..rng.u8(1..4)).map(|_| command(&mut rng)).collect();
                    log.push(commands.join("; "));
                    tree.step(&format!("set +e; {}; true", log.last().unwrap())).await;
                }
            }
            assert_eq!(saved(&tree, &world).await, scan(&first), "seed {seed}: {log:#?}");
        }
    }
}

/// Returns a random edit of the user's. Every line that it adds contains `USER`.
fn users_edit(rng: &mut fastrand::Rng) -> String {
    let (file, number) = (rng.choice(["a", "b", "src/lib"]).unwrap(), rng.u32(..));
    match rng.u8(..6) {
        0..=2 => format!("[ ! -f {file} -o -L {file} ] || echo USER {number} >> {file}"),
        3 => format!("mkdir -p mine; echo USER {number} > mine/{number}"),
        4 => format!("mv mine mine{number}"),
        _ => format!("echo '# USER {number}' >> .gitignore"),
    }
}

#[tokio::test]
async fn among_edits_of_the_users_every_restore_has_the_files_and_no_diff_has_the_users_lines() {
    let seeds = std::env::var("ABIDE_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    // Lists the files that git tracks or would add, apart from the user's untracked ones.
    let visible = |checkout: &Path| {
        let listed = scan(checkout);
        Vec::from_iter(listed.lines().filter(|line| !line.contains("\tmine")).map(str::to_owned))
    };
    for seed in 0..seeds {
        let (mut rng, world) = (fastrand::Rng::with_seed(seed), World::new());
        let ((mut tree, mut checkout), mut log) = (world.worked("true").await, Vec::new());
        for step in 0..30 {
            let edit = if rng.bool() { users_edit(&mut rng) } else { "true".to_owned() };
            let edit = format!("set +e; {edit}; true");
            // A copy of the user's lines would be the agent's work, and so would a new ignore rule.
            let is_plain = |it: &String| {
                !["mv ", "cp ", "ln ", "git", "trunc"].iter().any(|word| it.contains(word))
            };
            let script = match rng.u8(..8) {
                0 => "git add -u; git commit -qm step".to_owned(),
                _ => std::iter::repeat_with(|| command(&mut rng)).find(is_plain).unwrap(),
            };
            let kind = rng.u8(..10);
            log.push(format!("{kind}: {edit} # {script}"));
            match kind {
                0 => {
                    tree.idle_before(Some("written"), &edit).await;
                    tree.write("written", step.to_string()).await;
                    tree.save(Occasion::RunEnd).await;
                }
                1 => {
                    sh(&checkout, &edit);
                    tree.resume(&checkout).await;
                }
                2 => {
                    tree.hook(&format!("set +e; {script}; true")).await;
                    tree.idle(&edit).await;
                    tree.step("true").await;
                }
                _ => {
                    tree.idle(&edit).await;
                    tree.step(&format!("set +e; {script}; true")).await;
                }
            }
            let patch = tree.patch(&world.origin()).await;
            let is_users = |line: &str| line.starts_with('+') && line.contains("USER");
            assert!(!patch.lines().any(is_users), "seed {seed}: {log:#?}\n{patch}");
            if rng.u8(..5) == 0 {
                let fresh = world.checkout(&format!("clone{step}"));
                tree.resume(&fresh).await;
                assert_eq!(visible(&fresh), visible(&checkout), "seed {seed}: {log:#?}");
                log.push("restored elsewhere".to_owned());
                checkout = fresh;
            }
        }
    }
}

#[tokio::test]
async fn no_checkpoint_contains_a_file_of_the_users_that_was_neither_changed_nor_committed() {
    let seeds = std::env::var("ABIDE_TEST_SEEDS").map_or(4, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (world, mut tree) = (World::with("", "echo .env >> .gitignore"), Tree::new());
        let (first, mut log) = (world.checkout("first"), Vec::new());
        sh(&first, "mkdir mine; echo PRIVATE | tee .env notes > mine/data");
        tree.start(&first).await;
        for _ in 0..40 {
            let script = match rng.u8(..6) {
                0 => rng.choice(["touch notes", "git add -A", "git stash -qu"]).unwrap().to_owned(),
                _ => command(&mut rng).replace("git commit -qm step", "true"),
            };
            sh(&first, &format!("set +e; {script}\ntrue"));
            log.push(script);
            match rng.u8(..8) {
                0 => tree.recover(&first).await,
                1 => tree.resume(&first).await,
                _ => _ = tree.step("true").await,
            }
        }
        assert!(!tree.stored(&world).contains("PRIVATE"), "seed {seed}: {log:#?}");
    }
}

#[tokio::test]
async fn changes_are_found_when_the_watchers_queue_overflows() {
    let world = World::new();
    let (mut tree, first) = world.worked("true").await;
    let limit = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap_or_default();
    // The kernel merges identical events only if they are adjacent.
    let mut logs = ["1.log", "2.log"].map(|name| fs::File::create(first.join(name)).unwrap());
    for count in 0..=limit.trim().parse().unwrap_or(0_usize) {
        std::io::Write::write_all(&mut logs[count % 2], b".").unwrap();
    }
    tree.step("echo 1 >> a; mkdir new").await;
    tree.step("echo 2 > new/file").await;
    assert_eq!(tree.changed(&first).await, ["a", "new/file"]);
}

#[tokio::test]
async fn a_change_through_a_hard_link_with_an_ignored_name_is_found() {
    let world = World::new();
    let (tree, first) = world.worked("ln b link.log; echo more >> link.log").await;
    assert_eq!(tree.changed(&first).await, ["b"]);
}
