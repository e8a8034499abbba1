//! The files that a case's workspace starts with.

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

/// A file in a case's workspace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fixture {
    /// It holds this text.
    Text(String),
    /// It is a copy of the file at this absolute path, which is in the project.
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

/// `path` in its plainest form, unless it could lead out of the folder that it starts in.
fn inside(path: &str) -> Option<PathBuf> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let plain: PathBuf = parts.collect();
    let stays = plain.components().all(|part| matches!(part, Component::Normal(_)));
    (stays && plain.file_name().is_some() && !path.contains('\0')).then_some(plain)
}

/// The path, from the project's folder, of what `field` names from its own file's folder.
pub(super) fn beside(field: Field<'_>) -> Option<PathBuf> {
    let (name, dir) = (field.text()?, &field.file.folder.dir);
    let path = field.file.path.parent()?.join(&name);
    let Err(error) = confine(dir, &dir.join(&path)) else { return Some(path) };
    let fix = "a path starts in the folder of the case's file";
    field.report(Severity::Error, format!("cannot use `{name}`: {error}; {fix}"));
    None
}

/// Where `path` leads, which must be in `project`.
fn confine(project: &Path, path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize()?;
    if !real.starts_with(project.canonicalize()?) {
        return Err(io::Error::other("it leads out of the project"));
    }
    Ok(real)
}

/// Adds the file at `source`, or all that is in the folder there.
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
