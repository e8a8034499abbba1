//! Tests of the file in which `abide secret` stores secrets.

use std::{fs, os::unix::fs::PermissionsExt, thread};

use abide_tools::{SecretFile, SecretFileError};

use crate::support::Folder;

#[test]
fn concurrent_sets_are_all_saved_and_private() {
    let folder = Folder::new();
    let file = SecretFile::new(folder.path("a/secrets"));
    thread::scope(|scope| {
        for number in 0..16 {
            let file = &file;
            scope.spawn(move || file.set(&format!("KEY_{number}"), "one\ntwo").unwrap());
        }
    });
    assert_eq!(file.read().unwrap().len(), 16);
    let mode = |path| folder.path(path).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("a/secrets"), mode("a/secrets/secrets.json")), (0o700, 0o600));
    assert!(file.remove("KEY_0").unwrap() && !file.remove("KEY_0").unwrap());
}

#[test]
fn names_and_values_may_reach_their_limits_but_not_pass_them() {
    let folder = Folder::new();
    let file = SecretFile::new(folder.path("secrets"));
    let (name, value) = ("A".repeat(128), "a".repeat(SecretFile::MAX_VALUE_BYTES));
    file.set(&name, &value).unwrap();
    for name in [&format!("{name}A"), "", "1A", "A-B"] {
        assert!(matches!(file.set(name, "value"), Err(SecretFileError::Name)), "{name}");
    }
    for value in [&format!("{value}a"), "", " \n", "a\0b"] {
        assert!(matches!(file.set("A", value), Err(SecretFileError::Value)));
    }
    assert_eq!(file.read().unwrap(), [(name, value)].into());
}

#[test]
fn an_untrusted_file_is_refused_without_being_changed_or_quoted() {
    let folder = Folder::new();
    let (file, path) = (SecretFile::new(folder.path("secrets")), "secrets/secrets.json");
    file.set("A", "value").unwrap();
    for (text, mode, why) in [
        (r#"{"version": 2, "other": "QQQQ"}"#, 0o600, "newer abide"),
        (r#"{"version": 1, "secrets": "QQQQ"}"#, 0o600, "damaged"),
        (r#"{"version": 1, "secrets": {"A": "QQQQ"}}"#, 0o640, "chmod 600"),
    ] {
        folder.put(path, text);
        fs::set_permissions(folder.path(path), fs::Permissions::from_mode(mode)).unwrap();
        let error = file.set("B", "value").unwrap_err().to_string();
        assert!(error.contains(why) && !error.contains("QQQQ"), "{error}");
        assert_eq!(folder.get(path), text.as_bytes());
    }
}
