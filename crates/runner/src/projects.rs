//! How the data in a store is divided among projects.

use abide_store_api::Entry;
use serde::Deserialize;

use crate::capacity;

/// The name of a project that has not been given one.
pub const DEFAULT: &str = "default";

/// The namespace of the entries that record the repository of each unnamed project. A key is the
/// project's name, optionally followed by `/` and more text.
pub const REPOSITORIES: &str = "abide.repositories";

/// The namespace that lists, for each project, the trees that have a seat.
pub const SEATS: &str = "abide.seats";

/// The namespace that stores, by run id, the records of keyed runs whose trees were pruned.
pub const SPENT_KEYS: &str = "abide.spent-keys";

/// What follows a project's name in the names under which its agents are stored.
pub const SUFFIXES: [&str; 3] = ["", "/evals", " (dev)"];

/// Returns whether agents stored under `name` belong to `project`: as its ordinary runs, its evals
/// or the runs of `abide dev`.
pub fn is_part_of(name: &str, project: &str) -> bool {
    name.strip_prefix(project).is_some_and(|suffix| SUFFIXES.contains(&suffix))
}

/// Returns whether `key`, in [`REPOSITORIES`] or [`SEATS`], is one of `project`'s.
pub fn owns_key(project: &str, namespace: &str, key: &str) -> bool {
    match namespace {
        REPOSITORIES => key.split('/').next() == Some(project),
        SEATS => key == capacity::seats_key(project),
        _ => false,
    }
}

/// Returns the project of an entry in [`SPENT_KEYS`], or `None` if the entry does not record it.
pub fn of_spent_key(entry: &Entry) -> Option<String> {
    #[derive(Deserialize)]
    struct Labelled {
        project: String,
    }

    entry.value.decode::<Labelled>().ok().map(|it| it.project)
}
