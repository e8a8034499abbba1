//! Parses the `[hosting]` table in `abide.toml`.

use std::num::NonZeroUsize;

use abide_runner::{Capacity, sandbox::Domain};

use crate::{
    Severity,
    field::{Field, Table},
    variables,
};

/// A project's requirements for the machine that runs it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hosting {
    /// The names of the secrets that should be set on that machine, sorted.
    pub secret_names: Vec<String>,
    /// The hosts that the project's processes may connect to, sorted.
    ///
    /// Setting this to any list, even an empty one, requests a sandbox.
    pub egress_domains: Option<Vec<Domain>>,
    /// The value for [`Capacity::max_queued_trees`].
    pub max_queued_trees: Option<NonZeroUsize>,
    /// The value for [`Capacity::max_running_trees`].
    pub max_running_trees: Option<NonZeroUsize>,
}

impl Hosting {
    /// Returns the project's limits on queued and running trees.
    pub fn capacity(&self) -> Capacity {
        let mut capacity = Capacity::default();
        capacity.max_queued_trees = self.max_queued_trees;
        capacity.max_running_trees = self.max_running_trees;
        capacity
    }

    pub(crate) fn read(table: &mut Table<'_>) -> Self {
        let domains = |list: Field<'_>| sorted(list.items().filter_map(domain).collect());
        let limit = |field: Field<'_>| NonZeroUsize::new(field.count(1)?);
        Self {
            secret_names: sorted(variables::names(table.get("secret_names"))),
            egress_domains: table.get("egress_domains").map(domains),
            max_queued_trees: table.get("max_queued_trees").and_then(limit),
            max_running_trees: table.get("max_running_trees").and_then(limit),
        }
    }
}

fn domain(item: Field<'_>) -> Option<Domain> {
    let text = item.text()?;
    // Do not print the text before an `@`, because it may contain a password.
    let shown = text.rsplit('@').next().unwrap_or_default();
    let report =
        |fix: &_| item.report(Severity::Error, format!("`{shown}` is not a domain; {fix}"));
    text.parse().inspect_err(report).ok()
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}
