//! Evals: the cases under `evals/`, one to a `.eval.toml` file.
//!
//! They are read apart from the [`Project`](crate::Project), so that a mistake in one stops no run.

mod case;
mod check;
mod files;
mod matcher;
mod names;
mod script;

use std::path::{Path, PathBuf};

pub use self::case::Case;
// What is inside a case is for abide-evals alone, and changes as the file format grows.
#[doc(hidden)]
pub use self::{
    case::{CaseModel, Input, StandIn},
    check::{Calls, Check, Count, Expectation},
    files::Fixture,
    matcher::Matcher,
    names::ToolPattern,
};
use crate::{
    Problem, Problems, Severity,
    folder::{Folder, Owner, file_name},
};

/// The folder, in a project, that holds its evals.
pub const FOLDER: &str = "evals";
/// How the name of a case's file ends.
pub const SUFFIX: &str = ".eval.toml";

/// How many folders within folders are searched. A link can make a loop of them.
const MAX_FOLDER_DEPTH: usize = 8;

/// A project's evals.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Evals {
    /// The cases, sorted by file.
    pub cases: Vec<Case>,
    /// What may not work as its author meant.
    pub warnings: Vec<Problem>,
}

impl Evals {
    /// Reads the evals of the project in `dir`, with `env` giving the variables that it names.
    ///
    /// It blocks. Only the evals' own problems are reported, whether or not the project loads.
    pub fn load(
        dir: impl AsRef<Path>,
        env: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Problems> {
        let names = names::Names::load(dir.as_ref(), env)?;
        let folder = Folder::open(dir.as_ref())?;
        let paths = folder.find(FOLDER).map(|top| list(&folder, &top, MAX_FOLDER_DEPTH));
        let (paths, others): (Vec<_>, Vec<_>) =
            paths.into_iter().flatten().partition(|path| id_of(path).is_some());

        let (mut cases, mut texts) = (Vec::<Case>::new(), String::new());
        for path in paths {
            let Some((id, file)) = id_of(&path).zip(folder.read(path, Owner::Abide)) else {
                continue;
            };
            if let Some(twin) = cases.iter().find(|case| case.id.eq_ignore_ascii_case(&id)) {
                let message = format!("{} has the same id; rename one", twin.file.display());
                folder.report(Severity::Error, &file.path, message);
            }
            cases.extend(case::read(&file, id, &names));
            texts.push_str(&file.text);
        }
        for path in others.iter().filter(|path| is_stray(&folder, path, &cases, &texts)) {
            let message = format!(
                "it is not read; a case's file ends in {SUFFIX}, and its data goes in a folder \
                 called fixtures"
            );
            folder.report(Severity::Warning, path, message);
        }
        Ok(Self { cases, warnings: folder.finish()? })
    }
}

/// The files at and below `dir`, less those in folders of fixtures.
fn list(folder: &Folder, dir: &Path, depth: usize) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in folder.list(dir) {
        let name = file_name(&path).to_lowercase();
        if !folder.dir.join(&path).is_dir() {
            files.push(path);
        } else if matches!(name.rsplit('.').next(), Some("fixtures" | "__pycache__")) {
            continue;
        } else if let Some(depth) = depth.checked_sub(1) {
            files.extend(list(folder, &path, depth));
        } else {
            let message = format!("it is over {MAX_FOLDER_DEPTH} folders deep, so it is not read");
            folder.report(Severity::Warning, &path, message);
        }
    }
    files
}

/// The id of the case at `path`, if a case's file is named so.
fn id_of(path: &Path) -> Option<String> {
    let parts: Vec<_> = path.iter().skip(1).map(|part| part.to_string_lossy()).collect();
    let name = parts.join("/");
    let (id, suffix) = name.split_at_checked(name.len().checked_sub(SUFFIX.len())?)?;
    suffix.eq_ignore_ascii_case(SUFFIX).then(|| id.to_owned())
}

/// Whether no case has a use for the file at `path`. `texts` is what all their files say.
fn is_stray(folder: &Folder, path: &Path, cases: &[Case], texts: &str) -> bool {
    let name = file_name(path);
    let lower = name.to_lowercase();
    let real = folder.dir.join(path).canonicalize().ok();
    let is_copy =
        |fixture: &Fixture| matches!(fixture, Fixture::Copy(it) if Some(it) == real.as_ref());
    let is_used = lower.starts_with("readme")
        || lower.ends_with("script.toml")
        || texts.contains(&name)
        || cases.iter().flat_map(|case| case.files.values()).any(is_copy);
    !is_used
}
