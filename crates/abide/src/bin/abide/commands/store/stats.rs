use std::collections::BTreeMap;

use abide::{
    cursor::FRAMEWORKS,
    store::{AgentQuery, BlobInfo, EntryQuery, RunQuery, StoreExt, TreeQuery, overlap},
};
use futures_util::{
    Stream, TryStreamExt,
    future::{ok, ready},
};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::{
    args::LocationArgs,
    exit::{Exit, Result},
    output::{self, human::number, json, table},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    store: String,
    trees: u64,
    trees_by_status: BTreeMap<String, u64>,
    /// The number of trees that each other framework wrote.
    trees_by_framework: BTreeMap<&'static str, u64>,
    agents: u64,
    runs: u64,
    /// The number of events ever written to the trees, including any that were since deleted.
    events: u64,
    blobs: u64,
    blob_bytes: u64,
    entries: u64,
    size_bytes: u64,
}

pub(super) async fn stats(location: &LocationArgs) -> Result {
    let context = location.context()?;
    let store = context.stores.open_existing().await?;
    let mut stats = Stats {
        store: context.stores.records.to_string(),
        runs: count(store.all_runs(RunQuery::default())).await?,
        entries: count(store.all_entries(EntryQuery::default())).await?,
        size_bytes: store.size_bytes().await?,
        ..Stats::default()
    };
    let mut agents = store.all_agents(AgentQuery::default());
    while let Some(agent) = agents.try_next().await? {
        if agent.tree.is_transient() {
            continue;
        }
        stats.agents += 1;
        if agent.record.parent.is_none() {
            if let Some(framework) = FRAMEWORKS.of(&agent.record) {
                *stats.trees_by_framework.entry(framework.origin()).or_default() += 1;
            }
            *stats.trees_by_status.entry(agent.record.status).or_default() += 1;
        }
    }
    let store = &*store;
    let trees = store.all_trees(TreeQuery::default());
    let trees = trees.try_filter(|tree| ready(!tree.id.is_transient()));
    let mut trees = overlap::each(
        trees,
        |_| 1,
        |tree| {
            let add = |(events, count, bytes): (u64, u64, u64), blob: BlobInfo| {
                ok((events, count + 1, bytes + blob.size_bytes))
            };
            store.all_blobs(tree.id).try_fold((tree.last_seq.0, 0, 0), add)
        },
    );
    while let Some((events, blobs, blob_bytes)) = trees.try_next().await? {
        stats.trees += 1;
        stats.events += events;
        stats.blobs += blobs;
        stats.blob_bytes += blob_bytes;
    }
    if location.json {
        json::print(&stats)?;
    } else {
        table::lay_out(&rows(&stats), &[]).iter().try_for_each(output::print)?;
    }
    Ok(Exit::Finished)
}

async fn count<T>(items: impl Stream<Item = abide::store::Result<T>>) -> Result<u64> {
    Ok(items.try_fold(0, |count, _| ok(count + 1)).await?)
}

fn rows(stats: &Stats) -> Vec<[String; 2]> {
    let mut rows =
        vec![["store".into(), stats.store.clone()], ["trees".into(), number(stats.trees)]];
    rows.extend(
        stats.trees_by_status.iter().map(|(status, n)| [format!("  {status}"), number(*n)]),
    );
    rows.extend(
        stats.trees_by_framework.iter().map(|(name, n)| [format!("  of {name}"), number(*n)]),
    );
    rows.extend([
        ["agents".into(), number(stats.agents)],
        ["runs".into(), number(stats.runs)],
        ["events".into(), number(stats.events)],
        ["blobs".into(), format!("{} ({})", number(stats.blobs), HumanBytes(stats.blob_bytes))],
        ["entries".into(), number(stats.entries)],
        ["size".into(), HumanBytes(stats.size_bytes).to_string()],
    ]);
    rows
}
