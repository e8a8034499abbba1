//! Collects the initial files of an eval case's workspace.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Component, Path, PathBuf},
};

use crate::{
    Severity,
    field::{Field, Table},
};

const MAX_FILES: usize = 10_000;

/// The source of a file in a case's workspace.
///
/// This enum is exhaustive on purpose: code that builds a workspace must handle every source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fixture {
    /// The file contains this text.
    Text(String),
    /// The file is a copy of the file at this absolute path, which is inside the project.
    Copy(PathBuf),
}

type Files = BTreeMap<PathBuf, Fixture>;

pub(super) fn read(table: &mut Table<'_>) -> Files {
    let mut files = Files::new();
    let sources = table.get("fixtures");
    for source in sources.into_iter().flat_map(Field::items) {
        let Some(path) = beside(source) else { continue };
        if let Err(error) = gather(&source.file.folder.dir, &path, &mut files) {
            source.report(Severity::Error, format!("cannot use {}: {error}", path.display()));
        }
    }
    let written = table.get("files");
    for entry in written.and_then(Field::entries).unwrap_or_default() {
        let Some(path) = inside(entry.key) else {
            let fix = "write a relative path with no `..`";
            entry
                .report(Severity::Error, format!("`{}` is not in the workspace; {fix}", entry.key));
            continue;
        };
        if !entry.node.to_json().is_string() {
            entry.expected::<()>(
                r#"a file's text, after its whole path in quotes: "a/b.txt" = "…""#,
            );
        } else if let Some(text) = entry.word() {
            files.insert(path, Fixture::Text(text));
        }
    }
    let mut folders = files.keys().flat_map(|path| path.ancestors().skip(1));
    if let Some((field, both)) = written.or(sources).zip(folders.find(|it| files.contains_key(*it)))
    {
        field.report(Severity::Error, format!("{} is both a file and a folder", both.display()));
    }
    files
}

/// Returns `path` without any `.` components, or `None` if it is not a valid relative path that
/// stays inside its starting folder.
fn inside(path: &str) -> Option<PathBuf> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let plain: PathBuf = parts.collect();
    let stays = plain.components().all(|part| matches!(part, Component::Normal(_)));
    (stays && plain.file_name().is_some() && !path.contains('\0')).then_some(plain)
}

/// Resolves the path in `field` against the folder of the file that contains `field`.
///
/// The result is relative to the project's folder. A path that is missing or outside the project is
/// reported as an error.
pub(super) fn beside(field: Field<'_>) -> Option<PathBuf> {
    let (name, dir) = (field.text()?, &field.file.folder.dir);
    let path = field.file.path.parent()?.join(&name);
    let Err(error) = confine(dir, &dir.join(&path)) else { return Some(path) };
    let fix = "a path starts in the folder of the case's file";
    field.report(Severity::Error, format!("cannot use `{name}`: {error}; {fix}"));
    None
}

/// Returns the canonical form of `path`, or an error if that is outside `project`.
fn confine(project: &Path, path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize()?;
    if !real.starts_with(project.canonicalize()?) {
        return Err(io::Error::other("it leads out of the project"));
    }
    Ok(real)
}

/// Adds the file at `source` to `files`. If `source` is a folder, adds all of the files below it.
fn gather(project: &Path, source: &Path, files: &mut Files) -> io::Result<()> {
    let top = confine(project, &project.join(source))?;
    let name = if top.is_dir() { None } else { source.file_name() };
    let mut pending = vec![(top, PathBuf::from(name.unwrap_or_default()))];
    while let Some((from, to)) = pending.pop() {
        let blame = |error| io::Error::other(format!("{}: {error}", to.display()));
        if from.symlink_metadata().map_err(blame)?.is_dir() {
            for entry in fs::read_dir(&from).map_err(blame)? {
                let name = entry?.file_name();
                pending.push((from.join(&name), to.join(name)));
            }
            continue;
        }
        let real = confine(project, &from).map_err(blame)?;
        if !real.is_file() {
            return Err(blame(io::Error::other("it is neither a file nor a link to one")));
        }
        files.insert(to, Fixture::Copy(real));
        if files.len() > MAX_FILES {
            return Err(io::Error::other(format!("a case has at most {MAX_FILES} files")));
        }
    }
    Ok(())
}
