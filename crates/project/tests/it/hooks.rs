use abide_runner::journal::Event;

use crate::{assert_refused, load};

#[test]
fn hooks_are_sorted_and_their_events_spelled_as_the_journal_does() {
    let text = "[hooks.z]\ncommand = 'x'\nevents = '*'\n\
        [hooks.a]\ncommand = ['y']\nevents = ['RunEnded', 'callHeld', 'runEnded']";
    let hooks = load(&[("abide.toml", text)]).settings.hooks;
    assert_eq!(hooks[0].events, ["callHeld", "runEnded"]);
    assert_eq!((&*hooks[1].name, hooks[1].events.len()), ("z", Event::TYPES.len()));
}

#[test]
fn each_error_in_a_hook_is_reported_with_its_fix() {
    let text = "[hooks.a]\ncommand = 'x'\nevents = ['run_ended']\n[hooks.b]\nevents = []";
    assert_refused(
        &[("abide.toml", text)],
        &[
            "abide.toml:3: error: `events` cannot be `run_ended`; did you mean `runEnded`?",
            "abide.toml:4: error: `command` is missing",
            "abide.toml:5: error: `events` must be at least one",
        ],
    );
    for header in ["[hooks]", "[[hooks]]"] {
        let text = format!("{header}\ncommand = 'x'\nevents = '*'");
        assert_refused(&[("abide.toml", &text)], &["abide.toml:1: error: each hook needs a name"]);
    }
}

#[test]
fn the_hook_scripts_folder_is_not_reported_as_misplaced() {
    assert_eq!(load(&[("bot/hooks/page.py", "")]).warnings, []);
}
