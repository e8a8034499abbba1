//! `info`: what a project's files come to.
//!
//! The output depends on those files alone: not on variables, the folder's path or the time. So it
//! can be committed, and its diff shows when a change widens what the agent can do.

mod outline;
mod sections;
mod triggers;

use std::env;

use abide::project::Project;
use serde_json::{Map, Value};

use self::sections::{Facts, SECTIONS};
use crate::{
    args,
    context::Context,
    equipment::Equipment,
    exit::{Exit, Result},
    output::{self, json, note},
    survey::{Survey, stand_ins},
};

pub(super) async fn info(args: args::Info) -> Result {
    let place = args.folder.place();
    let project = Project::load(&place.dir, &placeholder)?;
    let (context, equipment, unlisted) = if args.connect {
        let context = Context::load(&place)?;
        let equipment = Equipment::load(&context)?;
        (context, equipment, Vec::new())
    } else {
        project.warnings.iter().for_each(note);
        let (context, mut offline) =
            (Context::new(&place, project.settings.clone())?, project.clone());
        offline.mcp_servers.clear();
        let equipment = Equipment::new(&context, offline);
        (context, equipment, stand_ins(&project))
    };
    let survey = Survey::open(&context, &equipment, &context.dir).await?;
    let facts = Facts { plan: survey.plan(&unlisted)?, project, survey, unlisted };

    let sections = SECTIONS.iter().map(|(name, section)| ((*name).to_owned(), section(&facts)));
    let mut info = Value::Object(sections.collect::<Map<_, _>>());
    scrub(&mut info, &facts);
    if place.json {
        json::print(&info)?;
    } else {
        outline::lines(&info).iter().try_for_each(output::print)?;
    }
    Ok(Exit::Finished)
}

/// A variable's name in place of its value. A home folder has to be real, to find files in.
fn placeholder(name: &str) -> Option<String> {
    let home = (name == "HOME").then(|| env::var(name).ok()).flatten();
    Some(home.unwrap_or_else(|| format!("${{{name}}}")))
}

/// Takes secrets out of all text in `value`.
fn scrub(value: &mut Value, facts: &Facts) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(item, facts)),
        Value::Object(fields) => fields.values_mut().for_each(|field| scrub(field, facts)),
        Value::String(text) => *text = facts.survey.options.secrets.redact(text).into_owned(),
        _ => {}
    }
}
