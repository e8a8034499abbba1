//! The cost of resuming a long history. Only Linux reports a process's peak memory.
#![cfg(target_os = "linux")]

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use abide_test_provider::Usage;

use crate::support::*;

const REPLY_KIB: usize = 200;

fn peak_kib(process: &Process) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse().unwrap()
}

fn memory_on_resume_grows_with_the_live_context_and_not_the_history(store: Store) {
    let [turns_left, stalls] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let (left, stalled) = (turns_left.clone(), stalls.clone());
    let sandbox = Sandbox::new(store, move |request| {
        if request.tools.is_empty() {
            return say("So far, so good.");
        }
        if left.load(SeqCst) == 0 {
            stalled.fetch_add(1, SeqCst);
            return Action::Silence;
        }
        let turn = left.fetch_sub(1, SeqCst);
        let full = Usage { input_tokens: 1_000, ..Usage::default() };
        let text = format!("{turn:4}").repeat(REPLY_KIB << 8);
        Reply::new().text(text).call("ls", json!({})).usage(full).into()
    });
    let run_until_stalled = || {
        let before = stalls.load(SeqCst);
        let args = ["run", "--key", "long", "Go", "--context-tokens", "1000", "--json"];
        let mut run = sandbox.abide(args).spawn();
        run.runs_until(|_| stalls.load(SeqCst) > before);
        let peak_kib = peak_kib(&run);
        run.signal(Signal::TERM);
        run.exits(75);
        peak_kib
    };
    // Even the shorter history spans several of the pages in which a store is read.
    let [short, long] = [60, 90].map(|more_turns| {
        turns_left.store(more_turns, SeqCst);
        run_until_stalled();
        run_until_stalled()
    });
    assert!(long < short + 90 * REPLY_KIB / 2, "{short} KiB, and then {long} KiB");
}
on_every_store!(memory_on_resume_grows_with_the_live_context_and_not_the_history);
