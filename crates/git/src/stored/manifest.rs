//! The small description that every checkpoint has in the journal.

use std::{collections::BTreeMap, fmt};

use abide_runner::checkpoint::History;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    error::{Error, Result},
    names::{Branch, Oid},
};

/// The format of the checkpoints that this release writes.
pub(crate) const VERSION: u64 = 2;

/// Everything about a checkpoint except the files and the commits' objects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    pub(crate) version: u64,
    /// Identifies the checkout that saved it. See [`Marker`](crate::marker::Marker).
    pub(crate) site: String,
    /// The workspace's path from the top of the checkout.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) folder: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) starts_chain: bool,
    /// The commit that the work began on. It is `None` before a repository's first commit.
    pub(crate) base: Option<Oid>,
    pub(crate) base_tree: Oid,
    pub(crate) head: Option<Oid>,
    pub(crate) place: Place,
    /// The branch that [`Place::Home`] means in the checkout that saved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) home: Option<Branch>,
    /// The tips of the branches that the agent created or moved. [`home`](Self::home) is not listed
    /// while it is checked out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) branches: BTreeMap<Branch, Oid>,
    /// How the user has moved `HEAD` since the base, oldest first. It is recorded only if the
    /// workspace is a subfolder, because the snapshot shows who changed the files inside it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) users_moves: Vec<HeadMove>,
    /// In format 1 only, the git tree of the files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tree: Option<Oid>,
    /// In format 1 only, the git tree of the files without the agent's work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<Oid>,
    #[serde(default, skip_serializing_if = "Gaps::is_empty")]
    pub(crate) left_out: Gaps,
    #[serde(default, skip_serializing_if = "UncertainFiles::is_empty")]
    pub(crate) uncertain: UncertainFiles,
    /// Some of the ignored paths and the user's untracked paths, which exist only in the checkout
    /// that saved it. `None` means that the list is the same as in the previous checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) local: Option<Vec<String>>,
}

/// Where the agent has put `HEAD`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Place {
    /// Where the agent found it, which may be a branch in one checkout and detached in another.
    Home,
    Detached,
    Branch(Branch),
}

/// A move of `HEAD`. `None` stands for the state before the first commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HeadMove {
    pub(crate) from: Option<Oid>,
    pub(crate) to: Option<Oid>,
}

impl HeadMove {
    /// The most moves that a manifest lists. Any later ones count as the agent's.
    pub(crate) const MAX_LISTED: usize = 50;
}

/// The files that are saved as the agent's work, but whose changes may be the user's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UncertainFiles {
    pub(crate) named: Vec<String>,
    /// Whether there are such files that are not named.
    #[serde(default, rename = "more", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_more: bool,
}

impl UncertainFiles {
    fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.has_more
    }

    /// Returns one line for each named file, and one for the rest.
    pub(crate) fn lines(&self) -> Vec<String> {
        let more = self.has_more.then(|| "more files".to_owned());
        self.named.iter().map(|path| format!("{path:?}")).chain(more).collect()
    }
}

/// The changes that a checkpoint could not save.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gaps {
    pub(crate) named: Vec<Gap>,
    /// The number of gaps that are not named.
    pub(crate) more: usize,
}

/// One change that could not be saved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gap {
    /// A quoted path, or a description.
    pub(crate) what: String,
    pub(crate) why: String,
    /// The path to examine again when the tree resumes in the same checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) retry: Option<String>,
    /// Whether this is the agent's own work, as opposed to generated files or the user's changes.
    #[serde(default, rename = "essential", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_essential: bool,
    /// Whether later checkpoints cannot find this gap by looking at the workspace, and so must
    /// repeat it.
    #[serde(default, rename = "lasting", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_lasting: bool,
    /// Whether the change is in a checkout that the tree has left.
    #[serde(default, rename = "elsewhere", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_elsewhere: bool,
    /// Identifies the unsaved state, so that a later run can tell whether it has changed again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) state: Option<String>,
    /// Whether the gap was there when the current run began, and so does not fail that run.
    #[serde(default, rename = "inherited", skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_inherited: bool,
}

impl Gap {
    /// The reason of the gap for a stash entry that the agent made.
    pub(crate) const STASHED: &str = "the stash is not saved";
    /// The reason of the gap for a change that was made while no call was running.
    pub(crate) const OUTSIDE: &str =
        "changed between the agent's calls, and so not counted as its work";

    pub(crate) fn new(what: impl ToString, why: impl ToString, is_essential: bool) -> Self {
        let (what, why) = (what.to_string(), why.to_string());
        Self { what, why, is_essential, ..Self::default() }
    }

    pub(crate) fn with_state(self, state: impl ToString) -> Self {
        Self { state: Some(state.to_string()), ..self }
    }
}

impl Gaps {
    const MAX_NAMED: usize = 50;

    pub(crate) fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    /// Returns one line for each named gap, and one that counts the rest.
    pub(crate) fn lines(&self) -> Vec<String> {
        let more = (self.more > 0).then(|| format!("{} more", self.more));
        self.named.iter().map(Gap::to_string).chain(more).collect()
    }
}

/// Names the essential gaps first.
impl FromIterator<Gap> for Gaps {
    fn from_iter<I: IntoIterator<Item = Gap>>(gaps: I) -> Self {
        let mut named = Vec::from_iter(gaps);
        named.sort_by_key(|gap| (!gap.is_essential, gap.is_inherited));
        let more = named.len().saturating_sub(Self::MAX_NAMED);
        named.truncate(Self::MAX_NAMED);
        Self { named, more }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{} ({})", self.what, self.why).replace(char::is_control, " "))
    }
}

/// A tree's manifests, oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Manifests(pub(crate) Vec<Manifest>);

impl Manifests {
    /// Decodes the manifests in `history`.
    ///
    /// Damage is an error only in the last chain. Before that chain, a damaged manifest is dropped
    /// with all that precede it.
    pub(crate) fn of(history: &History) -> Result<Self> {
        let mut manifests: Vec<Manifest> = Vec::new();
        for checkpoint in history.checkpoints.iter().rev() {
            match decode(&checkpoint.manifest, VERSION) {
                Err(Error::Corrupt(_)) if manifests.iter().any(|it| it.starts_chain) => break,
                manifest => manifests.push(manifest?),
            }
        }
        manifests.reverse();
        Ok(Self(manifests))
    }

    /// Returns the last chain.
    pub(crate) fn chain(&self) -> &[Manifest] {
        &self.0[self.0.iter().rposition(|manifest| manifest.starts_chain).unwrap_or(0)..]
    }

    /// Returns the current value of [`Manifest::local`].
    pub(crate) fn local(&self) -> &[String] {
        self.0.iter().rev().find_map(|manifest| manifest.local.as_deref()).unwrap_or_default()
    }
}

/// Decodes a stored value, unless its version is above `latest`.
pub(crate) fn decode<T: DeserializeOwned>(value: &Value, latest: u64) -> Result<T> {
    match value["version"].as_u64() {
        Some(newer) if newer > latest => Err(Error::NewerFormat(newer)),
        _ => T::deserialize(value)
            .map_err(|error| Error::Corrupt(error.to_string().replace(char::is_control, " "))),
    }
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn fifty_gaps_are_named_with_the_essential_ones_first() {
        let lines =
            |count| Gaps::from_iter((1..=count).map(|n| Gap::new(n, "why", n == 51))).lines();
        assert_eq!(lines(50)[49..], ["50 (why)"]);
        assert_eq!(lines(51)[0], "51 (why)");
        assert_eq!(lines(51)[49..], ["49 (why)", "1 more"]);
    }

    #[test]
    fn both_formats_read_back_whole() {
        let oid = "a".repeat(40);
        assert_reads_back::<Manifest>(serde_json::json!({
            "version": 1, "site": "s", "folder": "sub", "startsChain": true, "base": oid,
            "baseTree": oid, "head": oid, "place": {"branch": "work"}, "tree": oid, "origin": oid,
            "leftOut": {"named": [{"what": "a", "why": "b"}], "more": 1},
        }));
        assert_reads_back::<Manifest>(serde_json::json!({
            "version": 2, "site": "s", "base": oid, "baseTree": oid, "head": oid, "place": "home",
            "home": "main", "branches": {"fix": oid}, "local": [".env"],
            "usersMoves": [{"from": oid, "to": oid}],
            "uncertain": {"named": ["notes"], "more": true},
            "leftOut": {
                "named": [
                    {"what": "a", "why": "b", "retry": "a", "essential": true, "lasting": true},
                    {"what": "c", "why": "d", "elsewhere": true, "state": "e", "inherited": true},
                ],
                "more": 0,
            },
        }));
    }
}
