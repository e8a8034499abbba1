//! Reconstructs the contents that a run's files had before the run began.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component, Path, PathBuf},
};

use abide_runner::{ToolOrigin, journal::CallOutcome};
use serde_json::Value;

use crate::transcript::{Call, Transcript};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Returns the original text of each file that the run used, keyed by its path in the workspace.
///
/// If a `read` call returned the whole file, that output is used, because the file may have changed
/// since. Other files are read from `workspace`. In both cases the run's edits are reversed.
pub(super) fn original_files(
    transcript: &Transcript,
    workspace: &Path,
    caveats: &mut Vec<String>,
) -> BTreeMap<PathBuf, String> {
    let (mut files, mut seen) = (BTreeMap::new(), BTreeSet::new());
    let calls = transcript.calls.iter().filter(|it| it.state.outcome == Some(CallOutcome::Ok));
    let calls: Vec<_> = calls.collect();
    for (position, call) in calls.iter().enumerate() {
        for path in paths_in(call).into_iter().filter_map(|path| inside(path, workspace)) {
            if !seen.insert(path.clone()) || call.tool == "write" {
                continue;
            }
            let is_about_it = |call: &&&Call| {
                call.input["path"].as_str().and_then(|it| inside(it, workspace)).as_ref()
                    == Some(&path)
            };
            let later: Vec<&Call> = calls[position..].iter().filter(is_about_it).copied().collect();
            match original(&later, || on_disk(&path, workspace)) {
                Some(text) => drop(files.insert(path, text)),
                None if ["read", "edit"].contains(&&*call.tool) => {
                    caveats.push(format!("{} could not be recovered", path.display()));
                }
                None => {}
            }
        }
    }
    files
}

/// Returns the arguments of `call` that may be paths of files that it used.
fn paths_in(call: &Call) -> Vec<&str> {
    let origin = call.plan.tools.iter().find(|tool| tool.name == call.tool).map(|it| &it.origin);
    match origin {
        Some(ToolOrigin::Builtin) => Vec::from_iter(call.input["path"].as_str()),
        Some(ToolOrigin::Mcp { server, .. }) if server == ToolOrigin::CUSTOM => {
            let arguments = call.input.as_object().into_iter().flat_map(|it| it.values());
            arguments.filter_map(Value::as_str).collect()
        }
        _ => Vec::new(),
    }
}

/// Makes `path` relative to the workspace. Returns `None` if it is outside it or inside `.git`.
fn inside(path: &str, workspace: &Path) -> Option<PathBuf> {
    let path = Path::new(path);
    let parts = path.strip_prefix(workspace).unwrap_or(path).components();
    let plain: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
    let stays =
        plain.components().all(|part| matches!(part, Component::Normal(it) if it != ".git"));
    (stays && plain.file_name().is_some()).then_some(plain)
}

/// Returns a file's text before `calls`, which must be all the calls that refer to the file.
fn original(calls: &[&Call], current_text: impl FnOnce() -> Option<String>) -> Option<String> {
    let until_replaced = calls.iter().take_while(|call| call.tool != "write");
    let seen = until_replaced.enumerate().find_map(|(at, call)| Some((at, full_text(call)?)));
    let (earlier, text) = match seen {
        Some((at, text)) => (&calls[..at], text),
        None => (calls, current_text()?),
    };
    let edits = earlier.iter().rev().filter(|call| call.tool == "edit");
    Some(edits.fold(text, |text, Call { input, .. }| {
        match (input["old_string"].as_str(), input["new_string"].as_str()) {
            (Some(old), Some(new)) if !new.is_empty() => {
                text.replacen(new, old, if input["replace_all"] == true { usize::MAX } else { 1 })
            }
            _ => text,
        }
    }))
}

/// Returns the file's text if `call` is a `read` that returned all of it.
pub(super) fn full_text(call: &Call) -> Option<String> {
    let shown = &call.state.output;
    if call.tool != "read" || shown.contains(" bytes cut]") {
        return None;
    }
    let lines = shown.lines().filter(|_| shown != "[no lines]").zip(1..);
    lines
        .map(|(line, number)| Some(format!("{}\n", line.strip_prefix(&format!("{number}\t"))?)))
        .collect()
}

fn on_disk(path: &Path, workspace: &Path) -> Option<String> {
    let real = workspace.join(path).canonicalize().ok().filter(|it| it.starts_with(workspace))?;
    fs::metadata(&real).ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
    fs::read_to_string(real).ok()
}
