//! Fuzzes Postgres URLs and connection service files. Nothing connects to a server.

#![no_main]

use abide_store_postgres::{display_url, password};

abide_fuzz::target!(|input| {
    let text = String::from_utf8_lossy(input);
    let (url, services) = text.split_once('\n').unwrap_or((&text, ""));
    assert!(!display_url(url).contains(char::is_control));

    let file = tempfile::NamedTempFile::new().unwrap();
    let password_in = |services: &str| {
        std::fs::write(&file, services).unwrap();
        password(&format!("postgres://?service=a&servicefile={}", file.path().display()))
    };
    assert_eq!(password_in(services), password_in(&services.replace('\n', "\r\n")));
});
