//! The files of the scripted models that a project names.

use std::{collections::BTreeSet, path::Path};

use abide_project::{Problem, Project, Severity};

/// Returns the path of each script, with the project file that names it.
pub(crate) fn named(project: &Project) -> BTreeSet<(&str, &Path)> {
    let settings = &project.settings;
    let profiles = settings.triggers.profiles.values().map(|it| &it.model);
    let own = [&settings.model, &settings.review_model].into_iter().chain(profiles);
    let own = own.map(|it| (it, Path::new("abide.toml")));
    let theirs = project.subagents.iter().map(|it| (&it.model, &*project.subagent_files[&it.name]));
    own.chain(theirs)
        .filter_map(|(model, file)| Some((model.as_deref()?.trim().strip_prefix("script/")?, file)))
        .collect()
}

/// Returns an error for each script that is outside the project's folder.
///
/// abide reads a script outside any sandbox, and quotes it in replies and errors.
pub(crate) fn foreign(project: &Project) -> Vec<Problem> {
    let foreign = named(project).into_iter().filter(|(script, _)| !is_inside(project, script));
    let refuse = |(script, file)| {
        let message = format!("the script {script} is not a file in the project directory");
        Problem::new(Severity::Error, file, None, message)
    };
    foreign.map(refuse).collect()
}

/// Returns whether `file` exists and, after following links, is inside the project's folder.
pub(crate) fn is_inside(project: &Project, file: impl AsRef<Path>) -> bool {
    let Ok(top) = project.dir.canonicalize() else { return false };
    top.join(file).canonicalize().is_ok_and(|it| it.starts_with(&top))
}
