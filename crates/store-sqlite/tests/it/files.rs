//! What the store makes on disk, and what it does with files that are not its own.

use std::fs;

use abide_store_api::{LocalAgentStore, StoreError};
use futures_util::FutureExt;

use crate::support::{Site, Store, append, texts};

/// Opens a file that must be refused in one line and left as it is.
async fn refusal(site: &Site) -> StoreError {
    let before = (site.listing(), fs::read(&site.path).ok());
    let error = Store::open(&site.path).await.unwrap_err();
    assert!(before == (site.listing(), fs::read(&site.path).ok()), "{:?}", site.listing());
    let message = error.to_string();
    assert!(message.contains("state.db") && !message.contains('\n'), "{message}");
    error
}

#[tokio::test]
async fn a_file_that_is_not_sqlite_is_refused_untouched() {
    for text in ["\n", "notes", &"a longer file\n".repeat(999)] {
        let site = Site::new();
        fs::write(&site.path, text).unwrap();
        let error = refusal(&site).await;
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
        let site = Site::new();
        site.sqlite().execute_batch(sql).unwrap();
        assert!(refusal(&site).await.to_string().contains("another program's"));
    }
}

#[tokio::test]
async fn a_folder_is_refused() {
    let site = Site::new();
    fs::create_dir(&site.path).unwrap();
    assert!(refusal(&site).await.to_string().contains("is a folder"));
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched_even_if_it_is_still_in_the_log() {
    use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
    for left_in_log in [false, true] {
        let site = Site::new();
        drop(site.planted().await);
        let newer = site.sqlite();
        newer.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, left_in_log).unwrap();
        newer.execute_batch("PRAGMA user_version = 2").unwrap();
        drop(newer);
        let error = refusal(&site).await;
        assert!(matches!(error, StoreError::NewerFormat { found: 2, supported: 1, .. }), "{error}");
    }
}

#[tokio::test]
async fn a_truncated_store_is_corrupt() {
    let site = Site::new();
    drop(site.planted().await);
    fs::File::options().write(true).open(&site.path).unwrap().set_len(10_000).unwrap();
    let error = refusal(&site).await;
    assert!(matches!(error, StoreError::Corrupt { .. }), "{error}");
}

#[tokio::test]
async fn an_empty_file_becomes_a_store() {
    let site = Site::new();
    fs::write(&site.path, "").unwrap();
    site.planted().await;
}

#[tokio::test]
async fn dropping_the_store_finishes_its_commits_and_leaves_them_in_one_file() {
    let site = Site::new();
    let store = site.planted().await;
    assert_eq!(texts(&store, "t").await, [""; 0]);
    store.commit(append("t", "sent").into()).now_or_never();
    drop(store);
    assert_eq!(site.listing(), ["state.db", "state.db-locks"]);

    let elsewhere = Site::new();
    fs::copy(&site.path, &elsewhere.path).unwrap();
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
        support::{claim, own, plant},
    };

    #[tokio::test]
    async fn the_store_and_its_new_folders_are_private() {
        let site = Site::new();
        let _store = Store::open(site.dir.path().join("new/state.db")).await.unwrap();
        for name in ["", "state.db", "state.db-wal", "state.db-shm", "state.db-locks"] {
            let mode = fs::metadata(site.dir.path().join("new").join(name)).unwrap().mode();
            assert_eq!(mode & 0o077, 0, "{name}");
        }
    }

    #[tokio::test]
    async fn a_link_leads_to_the_same_store_and_the_same_owners() {
        let (site, elsewhere) = (Site::new(), Site::new());
        symlink(&site.path, &elsewhere.path).unwrap();
        let linked = elsewhere.store().await;
        plant(&linked, "t").await;
        own(&linked, "t").await;
        assert!(matches!(site.store().await.claim(claim("t", "me")).await, Ok(Claimed::Held(_))));
        assert_eq!(elsewhere.listing(), ["state.db"]);
    }

    #[tokio::test]
    async fn a_write_that_the_disk_refuses_fails_and_loses_nothing() {
        let site = Site::new();
        drop(site.planted().await);
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"trap '' XFSZ; ulimit -f 1000; exec "$@""#, "sh"]);
        limited.arg(env::current_exe().unwrap());
        let mut child = Child::spawn_by(limited, &site.path);
        assert_eq!([child.ask("open"), child.ask("append t before")], ["ok", "ok"]);

        let answer = child.ask(&format!("append t {}", "x".repeat(1_500_000)));
        assert!(answer.contains("state.db") && answer.contains("space"), "{answer}");
        assert_eq!(child.ask("append t after"), "ok");
        child.kill();
        let store = site.store().await;
        assert_eq!(texts(&store, "t").await, ["before", "after"]);
        assert_eq!(store.check().await.unwrap(), []);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_read_only_folder_gets_a_clear_error() {
        use std::os::unix::{fs::PermissionsExt, process::CommandExt};
        let set_mode = |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode));

        let site = Site::new();
        drop(site.planted().await);
        let missing = site.dir.path().join("missing.db");
        set_mode(site.path.clone(), 0o666).unwrap();
        set_mode(site.dir.path().to_owned(), 0o555).unwrap();
        for path in [&site.path, &missing] {
            // This name works even if the child's user cannot enter the binary's folder.
            let mut command = Command::new("/proc/self/exe");
            // Root may write anywhere, so its child is somebody else.
            if site.path.metadata().unwrap().uid() == 0 {
                command.uid(65_534);
            }
            let answer = Child::spawn_by(command, path).ask("open");
            assert!(answer.contains("make it and its folder writable"), "{answer}");
        }
        set_mode(site.dir.path().to_owned(), 0o700).unwrap();
    }
}
