//! The stored description of a checkpoint.

use std::fmt;

use abide_runner::checkpoint::History;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    error::{Error, Result},
    names::{Branch, Oid, RepoPath},
};

/// The version of manifests, and of the records in git's directory.
pub(crate) const VERSION: u64 = 1;

/// The whole state of a workspace, in terms of objects.
///
/// The checkpoint's blob, if it has one, is a thin pack of the objects that are new. A *chain* is a
/// checkpoint whose pack needs only its base, and those that follow it up to the next such one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Manifest {
    pub(crate) version: u64,
    /// Stands for the checkout that saved it. See [`Marker`](super::marker::Marker).
    pub(crate) site: String,
    /// The workspace, from the top of the checkout.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) folder: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) starts_chain: bool,
    /// The commit that the work began on, if there was one yet.
    pub(crate) base: Option<Oid>,
    pub(crate) base_tree: Oid,
    pub(crate) head: Option<Oid>,
    pub(crate) place: Place,
    /// The files.
    pub(crate) tree: Oid,
    /// The files as they would be without the agent's work.
    pub(crate) origin: Oid,
    #[serde(default, skip_serializing_if = "Gaps::is_empty")]
    pub(crate) left_out: Gaps,
}

/// Where the agent has put `HEAD`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Place {
    /// Where it found it, which is a branch in one checkout and detached in another.
    Home,
    Detached,
    Branch(Branch),
}

/// What a checkpoint lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gaps {
    pub(crate) named: Vec<Gap>,
    /// How many more there are.
    pub(crate) more: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Gap {
    /// A quoted path, or words.
    pub(crate) what: String,
    pub(crate) why: String,
}

impl Gaps {
    const MAX_NAMED: usize = 50;

    pub(crate) fn add(&mut self, what: impl ToString, why: impl ToString) {
        if self.named.len() < Self::MAX_NAMED {
            self.named.push(Gap { what: what.to_string(), why: why.to_string() });
        } else {
            self.more += 1;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    pub(crate) fn names(&self, path: &RepoPath) -> bool {
        let path = path.to_string();
        self.named.iter().any(|gap| gap.what == path)
    }

    /// One line for each.
    pub(crate) fn lines(&self) -> Vec<String> {
        let more = (self.more > 0).then(|| format!("{} more", self.more));
        self.named.iter().map(Gap::to_string).chain(more).collect()
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{} ({})", self.what, self.why).replace(char::is_control, " "))
    }
}

/// A tree's manifests, oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Manifests(pub(super) Vec<Manifest>);

impl Manifests {
    /// Damage matters only in the last chain. Whatever is before a damaged manifest is dropped.
    pub(crate) fn of(history: &History) -> Result<Self> {
        let mut manifests: Vec<Manifest> = Vec::new();
        for checkpoint in history.checkpoints.iter().rev() {
            match decode(&checkpoint.manifest) {
                Err(Error::Corrupt(_)) if manifests.iter().any(|it| it.starts_chain) => break,
                manifest => manifests.push(manifest?),
            }
        }
        manifests.reverse();
        Ok(Self(manifests))
    }

    /// The last chain.
    pub(crate) fn chain(&self) -> &[Manifest] {
        &self.0[self.0.iter().rposition(|manifest| manifest.starts_chain).unwrap_or(0)..]
    }
}

/// Reads a stored value, unless a later release wrote it.
pub(crate) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T> {
    match value["version"].as_u64() {
        Some(newer) if newer > VERSION => Err(Error::NewerFormat(newer)),
        _ => T::deserialize(value)
            .map_err(|error| Error::Corrupt(error.to_string().replace(char::is_control, " "))),
    }
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn fifty_gaps_are_named_and_the_rest_counted() {
        let mut gaps = Gaps::default();
        (1..=50).for_each(|number| gaps.add(number, "why"));
        assert_eq!(gaps.lines()[49..], ["50 (why)"]);
        gaps.add(51, "why");
        assert_eq!(gaps.lines()[49..], ["50 (why)", "1 more"]);
    }

    #[test]
    fn format_1_reads_back_whole() {
        let oid = "a".repeat(40);
        assert_reads_back::<Manifest>(serde_json::json!({
            "version": 1, "site": "s", "folder": "sub", "startsChain": true, "base": oid,
            "baseTree": oid, "head": oid, "place": {"branch": "work"}, "tree": oid, "origin": oid,
            "leftOut": {"named": [{"what": "a", "why": "b"}], "more": 1},
        }));
    }
}
