//! Fuzzes the parser of `.env` files, and redaction.

#![no_main]

use abide_runner::{Secrets, env_file};

fn variables(text: &str) -> Vec<(String, String)> {
    let assignments = env_file::parse(text).filter_map(|(_, assignment)| assignment);
    assignments.map(|it| (it.name.to_owned(), it.value)).collect()
}

abide_fuzz::target!(|input| {
    let text = String::from_utf8_lossy(input).replace('\r', "");
    let found = variables(&text);
    assert_eq!(variables(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), found);

    let none = Secrets::default();
    let secrets = found.iter().fold(none, |all, (name, value)| all.with_inferred(name, value));
    secrets.redact(&text);
});
