//! Fuzzes the prompt templates of automations.

#![no_main]

use abide_triggers::template::{check, render};

abide_fuzz::target!(|input| {
    let template = String::from_utf8_lossy(input);
    let rendered = render(&template, &[("title", "{{ 6 * 7 }} ${body}"), ("body", "é\n")]);
    let checked = check(&template, None);
    assert!(checked.is_ok() || rendered.is_err(), "{checked:?}, and yet {rendered:?}");
});
