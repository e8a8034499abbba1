//! `info`: prints a project's resolved settings.
//!
//! The output depends only on the project's files, not on variables, the directory's path or the
//! time. It can therefore be committed, and its diff shows when a change lets the agent do more.

mod guards;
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
    let location = args.folder.location();
    let mut survey = match args.connect {
        true => Survey::connected(location.config(&args.folder.sandbox)).await?,
        false => Survey::offline(&location.resolve().dir).await?,
    };
    output::warn(survey.warnings.drain(..));

    let sections = SECTIONS.iter().map(|(name, section)| ((*name).to_owned(), section(&survey)));
    let mut info = Value::Object(sections.collect::<Map<_, _>>());
    redact(&mut info, &survey);
    if location.json {
        json::print(&info)?;
    } else {
        outline::lines(&info).iter().try_for_each(output::print)?;
    }
    Ok(Exit::Finished)
}

/// Redacts secrets from all text in `value`.
fn redact(value: &mut Value, survey: &Survey) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, survey)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redact(field, survey)),
        Value::String(text) => *text = survey.options.secrets.redact(text).into_owned(),
        _ => {}
    }
}
