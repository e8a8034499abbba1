//! Warns about files that look intended for abide, but whose name or location is wrong.

use std::path::Path;

use crate::{
    Severity, evals,
    folder::{Folder, extension, file_name, stem},
    hooks,
    problem::closest_match,
    project::INSTRUCTIONS_FILE,
    settings, tools,
};

/// Names that suggest a file or folder is intended for abide, each with the path that abide reads.
///
/// A name is compared with the part of the file name before its first dot.
const PLACES: [(&str, &str); 10] = [
    ("abide", settings::FILE),
    ("instructions", INSTRUCTIONS_FILE),
    ("permissions", "bot/permissions.json"),
    ("mcp", "bot/mcp.json"),
    ("subagents", "bot/subagents"),
    ("agents", "bot/subagents"),
    ("skills", "bot/skills"),
    ("evals", evals::FOLDER),
    ("tools", tools::FOLDER),
    ("hooks", hooks::FOLDER),
];

/// Names that users sometimes put next to `bot/` instead of inside it.
const BELONG_IN_BOT: [&str; 4] = ["instructions.md", "permissions.json", "mcp.json", "subagents"];

/// Extensions that suggest a file contains settings.
const SETTINGS_EXTENSIONS: [&str; 7] = ["json", "jsonc", "tml", "toml", "txt", "yaml", "yml"];

pub(crate) fn report(folder: &Folder) {
    let list = |dir| folder.find(dir).map(|dir| folder.list(&dir)).unwrap_or_default();
    let is_settings = |path: &Path| SETTINGS_EXTENSIONS.contains(&extension(path).as_str());
    let warn = |path: &Path, place: &str| {
        if !path.to_string_lossy().replace('\\', "/").eq_ignore_ascii_case(place) {
            folder.report(
                Severity::Warning,
                path,
                format!("abide ignores this path; did you mean {place}?"),
            );
        }
    };

    for path in folder.list(Path::new("")) {
        if is_settings(&path) && first_part(&path) == "abide" {
            warn(&path, settings::FILE);
        }
        // These files may belong to another program. Warn only if the folder has an `abide.toml`
        // and no file of the same name in `bot/`.
        let name = file_name(&path).to_lowercase();
        let place = format!("bot/{name}");
        if BELONG_IN_BOT.contains(&name.as_str())
            && folder.find(settings::FILE).is_some()
            && folder.find(&place).is_none()
        {
            warn(&path, &place);
        }
    }
    for path in list("bot") {
        let intended = closest_match(&first_part(&path), PLACES.map(|(name, _)| name));
        let place = PLACES.iter().find(|(name, _)| Some(*name) == intended);
        // `bot/` may also be one of the user's packages, so do not warn about files like
        // `tools.py`.
        let may_be_for_abide = is_settings(&path) || matches!(extension(&path).as_str(), "" | "md");
        if let Some((_, place)) = place.filter(|_| may_be_for_abide) {
            warn(&path, place);
        }
    }
    for path in list(tools::FOLDER).iter().filter(|path| is_settings(path)) {
        let place = format!("{}/{}.toml", tools::FOLDER, stem(path).trim_end_matches(".toml"));
        // If a tool of the same name is defined here, assume that this file is that tool's data.
        if folder.find(&place).is_none() {
            warn(path, &place);
        }
    }
}

fn first_part(path: &Path) -> String {
    file_name(path).split('.').next().unwrap_or_default().to_lowercase()
}
