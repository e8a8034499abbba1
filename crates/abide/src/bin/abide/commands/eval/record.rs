//! `eval record`.

use std::sync::Arc;

use abide::evals::{RecordOptions, Recording};
use serde_json::json;

use crate::{
    args,
    context::Context,
    equipment::{Equipment, workspace},
    exit::{Exit, Result},
    output::{self, note, shell_word, words::short_id},
};

pub(super) async fn record(args: args::Record) -> Result {
    let context = Context::load(&args.place)?;
    let (store, found) = context.find(&args.id).await?;
    let id = args.name.unwrap_or_else(|| format!("recorded-{}", short_id(found.root.as_str())));
    let workspace = workspace(args.workspace.as_ref().unwrap_or(&context.dir))?;
    let mut equipment = Equipment::load(&context)?;
    let mut options =
        RecordOptions::new(&id, equipment.session(found.root.to_string(), &workspace));
    // A tool that has a key talks to a service, which the case must not need.
    equipment.project.tools.retain(|tool| tool.secrets.is_empty());
    options.custom_tools = Some(Arc::new(equipment.custom_tools()?));
    options.permissions = equipment.project.permissions;
    options.auto_review = context.settings.auto_review.unwrap_or(false);
    let recording = Recording::of(&store, &found.root, options).await?;
    let file = recording.save(&context.dir)?.display().to_string();
    if context.json {
        let caveats = recording.caveats();
        output::json::print(
            &json!({"id": id, "file": file, "agentId": found.root, "caveats": caveats}),
        )?;
    } else {
        recording.caveats().iter().for_each(|caveat| note(format_args!("warning: {caveat}")));
        output::print(file)?;
        let command = context.command(format_args!("eval {}", shell_word(&id)));
        note(format_args!("read it before you commit it; to run it: {command}"));
    }
    Ok(Exit::Finished)
}
