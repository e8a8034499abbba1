//! A store whose files are deleted, moved or replaced while it is open.

use std::{fs, path::Path};

use abide_store_api::{Claimed, LocalAgentStore, Maintenance, StoreError, StoreExt, Watch};

use crate::support::*;

fn remove_folder(path: &Path) {
    fs::remove_dir_all(path.parent().unwrap()).unwrap();
}

/// Returns a fixture whose store has a folder of its own.
fn nested() -> StoreFixture {
    let fixture = StoreFixture::new();
    StoreFixture { path: fixture.dir.path().join("store/state.db"), ..fixture }
}

#[tokio::test]
async fn lost_files_are_restored_with_their_commits_and_leases() {
    let losses: [fn(&Path); 6] = [
        remove_folder,
        |path| {
            fs::rename(path.parent().unwrap(), path.parent().unwrap().with_extension("old"))
                .unwrap()
        },
        |path| fs::remove_file(path).unwrap(),
        |path| fs::rename(path, path.with_extension("old")).unwrap(),
        |path| fs::remove_file(path.with_extension("db-wal")).unwrap(),
        |path| fs::remove_file(path.with_extension("db-shm")).unwrap(),
    ];
    for lose in losses {
        let fixture = nested();
        let store = fixture.with_tree().await;
        let fence = own(&store, "t").await.fence;
        for text in ["one", "two"] {
            lose(&fixture.path);
            store.commit(append("t", text).fenced(fence).into()).await.unwrap();
            fs::remove_dir_all(fixture.dir.path().join("store.old")).ok();
        }

        let other = fixture.store().await;
        assert_eq!(texts(&other, "t").await, ["one", "two"]);
        assert!(matches!(other.claim(claim("t", "rival")).await, Ok(Claimed::Held(_))));
        drop(store);
        other.commit(append("t", "three").into()).await.unwrap();
        drop(other);
        let reopened = fixture.store().await;
        assert_eq!(texts(&reopened, "t").await, ["one", "two", "three"]);
        assert_eq!(reopened.check().await.unwrap(), []);
    }
}

#[tokio::test]
async fn every_handle_moves_to_the_one_restored_file() {
    let fixture = nested();
    let (first, second) = (fixture.with_tree().await, fixture.store().await);
    let watcher = fixture.store().await;
    let seen = watcher.tree(&"t".into()).await.unwrap().unwrap().revision;
    let commit = async {
        remove_folder(&fixture.path);
        let commits = [append("t", "same"), append("t", "same")].map(Into::into);
        let [one, two] = commits;
        tokio::try_join!(first.commit(one), second.commit(two)).unwrap();
    };
    tokio::join!(watcher.watch(Watch::Tree("t".into(), seen)), commit).0.unwrap();

    for store in [&first, &second, &watcher] {
        assert_eq!(texts(store, "t").await, ["same", "same"]);
    }
    let mut files = fs::read_dir(fixture.path.parent().unwrap()).unwrap();
    assert!(!files.any(|file| file.unwrap().file_name().to_string_lossy().contains("recovered")));
}

#[tokio::test]
async fn a_watch_does_not_create_a_folder_that_was_moved_aside() {
    let fixture = nested();
    let (store, folder) = (fixture.with_tree().await, fixture.path.parent().unwrap());
    let seen = store.tree(&"t".into()).await.unwrap().unwrap().revision;
    store.commit(append("t", "one").into()).await.unwrap();
    let aside = folder.with_extension("old");
    fs::rename(folder, &aside).unwrap();

    store.watch(Watch::Tree("t".into(), seen)).await.unwrap();
    assert!(!folder.exists());

    fs::rename(&aside, folder).unwrap();
    store.commit(append("t", "two").into()).await.unwrap();
    assert_eq!(texts(&fixture.store().await, "t").await, ["one", "two"]);
}

#[tokio::test]
async fn the_handle_that_restores_a_store_does_not_claim_the_trees_of_a_live_owner() {
    let fixture = nested();
    let (owner, rival) = (fixture.with_tree().await, fixture.store().await);
    let fence = own(&owner, "t").await.fence;
    remove_folder(&fixture.path);

    assert!(matches!(rival.claim(claim("t", "rival")).await, Ok(Claimed::Held(_))));
    owner.commit(append("t", "mine").fenced(fence).into()).await.unwrap();
}

#[tokio::test]
async fn a_replacement_is_refused_while_the_earlier_contents_are_next_to_it() {
    let fixture = StoreFixture::new();
    drop(fixture.with_tree().await);
    let backup = fixture.dir.path().join("backup");
    fs::copy(&fixture.path, &backup).unwrap();
    let store = fixture.store().await;
    store.commit(append("t", "saved").into()).await.unwrap();

    fs::rename(&backup, &fixture.path).unwrap();

    for _ in 0..2 {
        let refusal = store.tree(&"t".into()).await;
        assert!(matches!(refusal, Err(StoreError::Unavailable { .. })), "{refusal:?}");
    }
    drop(store);
    let copies: Vec<_> =
        fixture.listing().into_iter().filter(|name| name.contains(".recovered-")).collect();
    assert_eq!(copies.len(), 1, "{copies:?}");
    let refusal = Store::open(&fixture.path).await.unwrap_err();
    assert!(matches!(&refusal, StoreError::Invalid(it) if it.contains(&copies[0])), "{refusal}");

    fs::rename(fixture.dir.path().join(&copies[0]), &fixture.path).unwrap();
    assert_eq!(texts(&fixture.store().await, "t").await, ["saved"]);
}

#[tokio::test]
async fn a_store_that_cannot_be_restored_is_unavailable_until_it_can() {
    let fixture = nested();
    let (store, folder) = (fixture.with_tree().await, fixture.path.parent().unwrap());
    remove_folder(&fixture.path);
    fs::write(folder, "").unwrap();

    let commit = append("t", "once");
    let refusal = store.commit(commit.clone().into()).await.unwrap_err();
    assert!(matches!(refusal, StoreError::Unavailable { .. }), "{refusal:?}");
    assert!(refusal.to_string().contains("was deleted, moved or replaced"), "{refusal}");

    fs::remove_file(folder).unwrap();
    store.commit(commit.into()).await.unwrap();
    assert_eq!(texts(&fixture.store().await, "t").await, ["once"]);
}
