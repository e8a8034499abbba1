//! `plugins list`.

use abide::triggers::Listed;

use crate::{
    args,
    config::load_project,
    exit::{Exit, Result},
    output::{self, json, note, one_line, table},
};

pub(super) async fn plugins(args::Plugins::List(args): args::Plugins) -> Result {
    let listed = load_project(args.location().config(&args.sandbox))?.plugins().await;
    if args.json {
        listed.iter().try_for_each(json::print)?;
    } else if listed.is_empty() {
        note("there are no plugins; add one to abide.toml as [plugins.ALIAS]");
    } else {
        let mut rows = vec![["ALIAS", "NAME", "VERSION", "TRIGGER", "FIELDS"].map(str::to_owned)];
        rows.extend(listed.iter().flat_map(rows_of));
        table::lay_out(&rows, &[]).iter().try_for_each(output::print)?;
    }
    let mut exit = Exit::Finished;
    for Listed { alias, file, problem, .. } in &listed {
        let Some(problem) = problem else { continue };
        let prefix = file.as_ref().map(|file| format!("{}: ", file.display())).unwrap_or_default();
        // A broken plugin is only a warning if the project does not use it.
        let (severity, outcome) =
            if alias.is_some() { ("error", Exit::Failed) } else { ("warning", Exit::Finished) };
        note(one_line(&format!("{severity}: {prefix}{problem}")));
        exit = exit.max(outcome);
    }
    Ok(exit)
}

fn rows_of(plugin: &Listed) -> Vec<[String; 5]> {
    let manifest = plugin.manifest.as_ref();
    let row = |trigger: Option<&String>, fields: &[String]| {
        let (name, version) = (manifest.map(|it| &it.name), manifest.map(|it| &it.version));
        let fields = (!fields.is_empty()).then(|| fields.join(" "));
        [plugin.alias.as_ref(), name, version, trigger, fields.as_ref()]
            .map(|cell| cell.map_or_else(|| "-".to_owned(), String::clone))
    };
    match &plugin.triggers[..] {
        [] => vec![row(None, &[])],
        triggers => triggers.iter().map(|it| row(Some(&it.name), &it.fields)).collect(),
    }
}
