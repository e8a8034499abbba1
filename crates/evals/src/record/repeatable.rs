//! Finds the custom read tools that a recorded case can run for real, and therefore still test.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use abide_project::evals::Fixture;
use abide_runner::{Effect, Purpose, ToolContext, journal::CallOutcome, review::Rule};
use abide_store_api::AgentId;

use super::RecordOptions;
use crate::{Error, Result, attempt::create_workspace, transcript::Transcript, unblock};

/// Returns the tools for which every call reproduces its recorded output in a workspace that
/// contains only `files`.
///
/// Only read tools are tried, and only calls that the current rules allow without approval.
pub(super) async fn find(
    transcript: &Transcript,
    root: &AgentId,
    files: &BTreeMap<PathBuf, String>,
    options: &RecordOptions,
) -> Result<BTreeSet<String>> {
    let mut repeatable = BTreeSet::new();
    let Some(tools) = &options.custom_tools else { return Ok(repeatable) };
    let files =
        files.iter().map(|(path, text)| (path.clone(), Fixture::Text(text.clone()))).collect();
    let workspace = unblock(move || {
        let folder = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
        create_workspace(folder.path(), &files).map(|()| folder)
    })
    .await?;
    let session = options.session.in_workspace(workspace.path());
    let tools = tools.open(&session).await.map_err(|it| Error::Unrecordable(it.to_string()))?;
    'tools: for tool in tools {
        let spec = tool.spec();
        if spec.effect != Effect::Read || spec.needs_approval {
            continue;
        }
        for call in transcript.calls.iter().filter(|call| call.tool == spec.name) {
            let input = call.input.as_object().cloned().unwrap_or_default();
            let is_denied = matches!(options.permissions.rule(spec, &input), Rule::Deny(_));
            match call.state.outcome {
                Some(CallOutcome::Denied | CallOutcome::Invalid) => continue,
                Some(CallOutcome::Ok) if !is_denied && !call.state.was_held => {}
                _ => continue 'tools,
            }
            let context =
                ToolContext::new("rehearsal".into(), root.clone(), Purpose::Eval, session.clone());
            let output = tool.call(input, context).await;
            if !output.is_ok_and(|output| {
                session.secrets.redact(&output.into_text()) == call.state.output
            }) {
                continue 'tools;
            }
        }
        repeatable.insert(spec.name.clone());
    }
    Ok(repeatable)
}
