//! `info`: what a project's files come to.
//!
//! The output depends on those files alone: not on variables, the folder's path or the time. So it
//! can be committed, and its diff shows when a change widens what the agent can do.

mod outline;
mod sections;
mod triggers;

use abide::host::Survey;
use serde_json::{Map, Value};

use self::sections::SECTIONS;
use crate::{
    args,
    exit::{Exit, Result},
    output::{self, json},
};

pub(super) async fn info(args: args::Info) -> Result {
    let place = args.folder.place();
    let mut survey = match args.connect {
        true => Survey::connected(place.config(&args.folder.sandbox)).await?,
        false => Survey::offline(&place.dir).await?,
    };
    output::warn(survey.warnings.drain(..));

    let sections = SECTIONS.iter().map(|(name, section)| ((*name).to_owned(), section(&survey)));
    let mut info = Value::Object(sections.collect::<Map<_, _>>());
    scrub(&mut info, &survey);
    if place.json {
        json::print(&info)?;
    } else {
        outline::lines(&info).iter().try_for_each(output::print)?;
    }
    Ok(Exit::Finished)
}

/// Takes secrets out of all text in `value`.
fn scrub(value: &mut Value, survey: &Survey) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| scrub(item, survey)),
        Value::Object(fields) => fields.values_mut().for_each(|field| scrub(field, survey)),
        Value::String(text) => *text = survey.options.secrets.redact(text).into_owned(),
        _ => {}
    }
}
