//! The files that the store creates, and how it treats files that are not stores.

use std::fs;

use abide_store_api::{LocalAgentStore, StoreError};
use futures_util::FutureExt;

use crate::support::{Store, StoreFixture, append, texts};

/// Checks that opening the file fails with a one-line error and changes nothing, and returns the
/// error.
async fn refusal(fixture: &StoreFixture) -> StoreError {
    let before = (fixture.listing(), fs::read(&fixture.path).ok());
    let error = Store::open(&fixture.path).await.unwrap_err();
    assert!(before == (fixture.listing(), fs::read(&fixture.path).ok()), "{:?}", fixture.listing());
    let message = error.to_string();
    assert!(message.contains("state.db") && !message.contains('\n'), "{message}");
    error
}

#[tokio::test]
async fn a_file_that_is_not_sqlite_is_refused_untouched() {
    for text in ["\n", "notes", &"a longer file\n".repeat(999)] {
        let fixture = StoreFixture::new();
        fs::write(&fixture.path, text).unwrap();
        let error = refusal(&fixture).await;
        assert!(matches!(&error, StoreError::Invalid(it) if it.contains("not an abide store")));
    }
}

#[tokio::test]
async fn another_programs_database_is_refused_untouched() {
    for sql in [
        "CREATE TABLE songs (title)",
        "PRAGMA journal_mode = WAL; CREATE TABLE songs (title)",
        "PRAGMA application_id = 7",
    ] {
        let fixture = StoreFixture::new();
        fixture.sqlite().execute_batch(sql).unwrap();
        assert!(refusal(&fixture).await.to_string().contains("another program's"));
    }
}

#[tokio::test]
async fn a_folder_is_refused() {
    let fixture = StoreFixture::new();
    fs::create_dir(&fixture.path).unwrap();
    assert!(refusal(&fixture).await.to_string().contains("is a folder"));
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched_even_if_it_is_still_in_the_log() {
    use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
    for left_in_log in [false, true] {
        let fixture = StoreFixture::new();
        drop(fixture.with_tree().await);
        let newer = fixture.sqlite();
        newer.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, left_in_log).unwrap();
        newer.execute_batch("PRAGMA user_version = 2").unwrap();
        drop(newer);
        let error = refusal(&fixture).await;
        assert!(matches!(error, StoreError::NewerFormat { found: 2, supported: 1, .. }), "{error}");
    }
}

#[tokio::test]
async fn a_truncated_store_is_corrupt() {
    let fixture = StoreFixture::new();
    drop(fixture.with_tree().await);
    fs::File::options().write(true).open(&fixture.path).unwrap().set_len(10_000).unwrap();
    let error = refusal(&fixture).await;
    assert!(matches!(error, StoreError::Corrupt { .. }), "{error}");
}

#[tokio::test]
async fn an_empty_file_becomes_a_store() {
    let fixture = StoreFixture::new();
    fs::write(&fixture.path, "").unwrap();
    fixture.with_tree().await;
}

#[tokio::test]
async fn dropping_the_store_finishes_its_commits_and_leaves_them_in_one_file() {
    let fixture = StoreFixture::new();
    let store = fixture.with_tree().await;
    assert_eq!(texts(&store, "t").await, [""; 0]);
    store.commit(append("t", "sent").into()).now_or_never();
    drop(store);
    assert_eq!(fixture.listing(), ["state.db", "state.db-locks"]);

    let elsewhere = StoreFixture::new();
    fs::copy(&fixture.path, &elsewhere.path).unwrap();
    assert_eq!(texts(&elsewhere.store().await, "t").await, ["sent"]);
}

#[cfg(unix)]
mod unix {
    use std::{
        env,
        os::unix::fs::{MetadataExt, symlink},
        process::Command,
    };

    use abide_store_api::{Claimed, Maintenance};

    use super::*;
    use crate::{
        child::Child,
        support::{claim, create_tree, own},
    };

    #[tokio::test]
    async fn the_store_and_its_new_folders_are_private() {
        let fixture = StoreFixture::new();
        let _store = Store::open(fixture.dir.path().join("new/state.db")).await.unwrap();
        for name in ["", "state.db", "state.db-wal", "state.db-shm", "state.db-locks"] {
            let mode = fs::metadata(fixture.dir.path().join("new").join(name)).unwrap().mode();
            assert_eq!(mode & 0o077, 0, "{name}");
        }
    }

    #[tokio::test]
    async fn a_link_leads_to_the_same_store_and_the_same_owners() {
        let (fixture, elsewhere) = (StoreFixture::new(), StoreFixture::new());
        symlink(&fixture.path, &elsewhere.path).unwrap();
        let linked = elsewhere.store().await;
        create_tree(&linked, "t").await;
        own(&linked, "t").await;
        assert!(matches!(
            fixture.store().await.claim(claim("t", "me")).await,
            Ok(Claimed::Held(_))
        ));
        assert_eq!(elsewhere.listing(), ["state.db"]);
    }

    #[tokio::test]
    async fn a_write_that_the_disk_refuses_fails_and_loses_nothing() {
        let fixture = StoreFixture::new();
        drop(fixture.with_tree().await);
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"trap '' XFSZ; ulimit -f 1000; exec "$@""#, "sh"]);
        limited.arg(env::current_exe().unwrap());
        let mut child = Child::spawn_by(limited, &fixture.path);
        assert_eq!([child.ask("open"), child.ask("append t before")], ["ok", "ok"]);

        let answer = child.ask(&format!("append t {}", "x".repeat(1_500_000)));
        assert!(answer.contains("state.db") && answer.contains("space"), "{answer}");
        assert_eq!(child.ask("append t after"), "ok");
        child.kill();
        let store = fixture.store().await;
        assert_eq!(texts(&store, "t").await, ["before", "after"]);
        assert_eq!(store.check().await.unwrap(), []);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_read_only_folder_gets_a_clear_error() {
        use std::os::unix::{fs::PermissionsExt, process::CommandExt};
        let set_mode = |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));

        let fixture = StoreFixture::new();
        drop(fixture.with_tree().await);
        let missing = fixture.dir.path().join("missing.db");
        set_mode(fixture.path.clone(), 0o666).unwrap();
        set_mode(fixture.dir.path().to_owned(), 0o555).unwrap();
        for path in [&fixture.path, &missing] {
            // This path works even if the child's user cannot enter the binary's folder.
            let mut command = Command::new("/proc/self/exe");
            // Root can write anywhere, so run the child as another user.
            if fixture.path.metadata().unwrap().uid() == 0 {
                command.uid(65_534);
            }
            let answer = Child::spawn_by(command, path).ask("open");
            assert!(answer.contains("make it and its folder writable"), "{answer}");
        }
        set_mode(fixture.dir.path().to_owned(), 0o700).unwrap();
    }
}
