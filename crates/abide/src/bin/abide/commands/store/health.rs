//! `store check` and `store repair`.

use std::{collections::HashSet, future::ready, sync::Arc};

use abide::{
    Error,
    cursor::FRAMEWORKS,
    host::{Backend, Context},
    store::{Damage, LocalAgentStore, StoreError, StoreExt, TreeQuery, has_blob_pointers, overlap},
};
use futures_util::TryStreamExt;

use crate::{
    args::LocationArgs,
    exit::{Exit, Failure, Result},
    output::{self, human, json, note, one_line},
};

pub(super) async fn check(location: &LocationArgs) -> Result {
    let context = location.context()?;
    report(location, &context, context.stores.open_existing().await?).await
}

pub(super) async fn repair(location: &LocationArgs) -> Result {
    let context = location.context()?;
    let store = context.stores.open_existing().await?;
    for repair in store.repair().await? {
        if location.json {
            json::print(&repair)?;
        } else {
            let abide::store::Repair { place, action, backup, .. } = repair;
            output::print(one_line(&format!(
                "{place}: {action}; the original is saved in {backup}"
            )))?;
        }
    }
    report(location, &context, store).await
}

async fn report(location: &LocationArgs, context: &Context, store: Arc<dyn Backend>) -> Result {
    let mut damage = store.check().await?;
    let store: Arc<dyn LocalAgentStore> = store;
    let damaged: HashSet<_> = damage.iter().map(|damage| damage.tree.clone()).collect();
    let mut skipped = 0;
    let (store, has_blob_store) = (&store, context.stores.urls().count() > 1);
    let trees = store.all_trees(TreeQuery::default());
    let trees = trees.try_filter(|tree| ready(!damaged.contains(&Some(tree.id.clone()))));
    // The backend checks that events are intact, and the runner checks that they are consistent.
    let mut verified = overlap::each(
        trees,
        |_| 12,
        |tree| async move {
            let lacks_blobs = match has_blob_store {
                true => Ok(false),
                false => has_blob_pointers(&**store, &tree.id).await,
            };
            let result = match lacks_blobs {
                Ok(true) => None,
                Ok(false) => Some(FRAMEWORKS.verify(store, &tree.id.root()).await),
                Err(error) => Some(Err(Error::Store(error))),
            };
            Ok((tree.id, result))
        },
    );
    while !damaged.contains(&None)
        && let Some((tree, result)) = verified.try_next().await?
    {
        let (id, tree) = (tree.root(), Some(tree));
        let Some(result) = result else {
            return Err(Failure::usage(format!(
                "cannot check agent {id}, whose blobs are in a separate store: name it with --blobs"
            )));
        };
        let (place, problem) = match result {
            Ok(()) => continue,
            Err(Error::Store(StoreError::Corrupt { place, problem })) => (place, problem),
            Err(error @ Error::Store(StoreError::NewerFormat { .. })) => {
                tracing::warn!("skipping agent {id}: {error}");
                skipped += 1;
                continue;
            }
            Err(error @ Error::Store(StoreError::Unavailable { .. })) => return Err(error.into()),
            Err(error) => (format!("agent {id}"), error.to_string()),
        };
        damage.push(Damage::new(tree, place, problem));
    }

    for damage in &damage {
        if location.json {
            json::print(damage)?;
        } else {
            output::print(one_line(&format!("{}: {}", damage.place, damage.problem)))?;
        }
    }
    let url = &context.stores.records;
    if location.json {
        json::print(&serde_json::json!({
            "type": "result",
            "store": url.to_string(),
            "healthy": damage.is_empty(),
            "damaged": damage.len(),
            "skipped": skipped,
        }))?;
    }
    if damage.is_empty() {
        match skipped {
            0 => note(format_args!("{url} is healthy")),
            _ => note(format_args!(
                "{url} has no damage, but {} could not be checked",
                human::count(skipped, "tree")
            )),
        }
        return Ok(Exit::Finished);
    }
    note(format_args!("{url} is damaged in {}", human::count(damage.len() as u64, "place")));
    Ok(Exit::Failed)
}
