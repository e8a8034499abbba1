//! Skills: `NAME.md`, or `NAME/SKILL.md` with other files beside it.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::{Path, PathBuf},
};

use crate::{
    Severity,
    field::Field,
    folder::{File, Folder, Owner, extension, file_name, stem},
    syntax::front_matter,
};

/// Of two skills with one name, the one in the earlier folder counts.
pub(crate) const FOLDERS: [(&str, Owner); 3] = [
    ("bot/skills", Owner::Abide),
    (".cursor/skills", Owner::Other),
    (".claude/skills", Owner::Other),
];

/// How many folders within folders are searched. A link can make a loop of them.
const MAX_FOLDER_DEPTH: usize = 4;
/// Every description is part of every request.
const MAX_DESCRIPTION_CHARS: usize = 2_000;

/// Instructions that a model loads when it wants them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skill {
    /// What the model calls it.
    pub name: String,
    /// What the model sees until it loads it.
    pub description: String,
    /// What it sees then.
    pub body: String,
    /// Its file, from the project's folder.
    pub file: PathBuf,
    /// The folder of its other files, likewise, if it has one of its own.
    pub folder: Option<PathBuf>,
}

/// The skills that a model may load, sorted by name.
pub(crate) fn load(folder: &Folder) -> Vec<Skill> {
    let mut skills = BTreeMap::new();
    for (dir, owner) in FOLDERS {
        let Some(dir) = folder.find(dir) else { continue };
        for path in files(folder, &dir, owner, 0) {
            // The format is other tools' in any folder, so their keys are no mistake in ours.
            let Some(skill) = folder.read(path, Owner::Other).and_then(|file| read(&file, &dir))
            else {
                continue;
            };
            match skills.entry(skill.name.clone()) {
                Entry::Vacant(entry) => drop(entry.insert(skill)),
                Entry::Occupied(entry) if entry.get().file.starts_with(&dir) => {
                    let (name, first) = (entry.key(), entry.get().file.display());
                    let message = format!("{first} defines `{name}` too; rename one of them");
                    folder.report(owner.severity(), &skill.file, message);
                }
                Entry::Occupied(_) => {}
            }
        }
    }
    skills.into_values().collect()
}

fn is_markdown(path: &Path) -> bool {
    matches!(extension(path).as_str(), "md" | "markdown")
}

fn is_main_file(path: &Path) -> bool {
    is_markdown(path) && stem(path).eq_ignore_ascii_case("skill")
}

/// The skills' files in `dir`, which is `depth` folders down. A folder that is no skill may group some.
fn files(folder: &Folder, dir: &Path, owner: Owner, depth: usize) -> Vec<PathBuf> {
    let entries = folder.list(dir);
    if let Some(main) = entries.iter().find(|path| depth > 0 && is_main_file(path)) {
        return vec![main.clone()];
    }
    let mut found = Vec::new();
    for path in entries {
        let is_dir = folder.dir.join(&path).is_dir();
        let before = found.len();
        if is_dir && depth < MAX_FOLDER_DEPTH {
            found.extend(files(folder, &path, owner, depth + 1));
        } else if depth > 0 || stem(&path).eq_ignore_ascii_case("readme") {
            continue;
        } else if is_markdown(&path) {
            found.push(path.clone());
        }
        if found.len() == before && depth == 0 && owner == Owner::Abide {
            let message = "it is not read; a skill is NAME.md or NAME/SKILL.md";
            folder.report(Severity::Warning, &path, message);
        }
    }
    found
}

/// The skill in `file`, which is somewhere under `top`.
fn read(file: &File<'_>, top: &Path) -> Option<Skill> {
    if file.text.trim().is_empty() {
        file.report(Severity::Warning, 1, "it is empty, so it defines no skill");
        return None;
    }
    let folder = file.path.parent().filter(|parent| *parent != top).map(Path::to_owned);
    let front_matter::Document { front, body } = front_matter::parse(file)?;
    Field::root(file, &front).table(|table| {
        let mut text = |key| table.get(key).and_then(Field::word).filter(|text| !text.is_empty());
        let name = text("name");
        let name = name.unwrap_or_else(|| folder.as_deref().map_or(stem(&file.path), file_name));
        let first_line = body.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
        let description = text("description").unwrap_or_else(|| first_line.to_owned());
        let description = [Some(description), text("when_to_use")].into_iter().flatten();
        let description = within_limit(file, description.collect::<Vec<_>>().join(" "));
        let is_for_people = table.get("disable-model-invocation").and_then(Field::boolean);
        let (body, file) = (body.to_owned(), file.path.clone());
        (is_for_people != Some(true)).then_some(Skill { name, description, body, file, folder })
    })?
}

fn within_limit(file: &File<'_>, mut description: String) -> String {
    if let Some((end, _)) = description.char_indices().nth(MAX_DESCRIPTION_CHARS) {
        let message = format!(
            "the description is cut at {MAX_DESCRIPTION_CHARS} characters; move the rest to the body"
        );
        file.report(Severity::Warning, 1, message);
        description.truncate(end);
    }
    description
}
