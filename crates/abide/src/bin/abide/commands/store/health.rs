//! `store check` and `store repair`.

use std::{collections::HashSet, sync::Arc};

use abide::{
    Error,
    host::{Backend, Context},
    inspect,
    store::{Damage, LocalAgentStore, StoreError, StoreExt, TreeQuery},
};
use futures_util::TryStreamExt;

use crate::{
    args::Place,
    exit::{Exit, Result},
    output::{self, json, note, one_line, words},
};

pub(super) async fn check(place: &Place) -> Result {
    let context = place.context()?;
    report(place, &context, context.stores.open_existing().await?).await
}

pub(super) async fn repair(place: &Place) -> Result {
    let context = place.context()?;
    let store = context.stores.open_existing().await?;
    for repair in store.repair().await? {
        if place.json {
            json::print(&repair)?;
        } else {
            let abide::store::Repair { place, action, backup, .. } = repair;
            output::print(one_line(&format!("{place}: {action}; what was there is in {backup}")))?;
        }
    }
    report(place, &context, store).await
}

async fn report(place: &Place, context: &Context, store: Arc<dyn Backend>) -> Result {
    let mut damage = store.check().await?;
    let store: Arc<dyn LocalAgentStore> = store;
    let damaged: HashSet<_> = damage.iter().map(|damage| damage.tree.clone()).collect();
    let mut trees = store.all_trees(TreeQuery::default());
    // A backend knows that events are whole, and the runner whether they make sense.
    while !damaged.contains(&None)
        && let Some(tree) = trees.try_next().await?
    {
        let (id, tree) = (tree.id.root(), Some(tree.id));
        if damaged.contains(&tree) {
            continue;
        }
        let (place, problem) = match inspect::verify(&store, &id).await {
            Ok(()) => continue,
            Err(Error::Store(StoreError::Corrupt { place, problem })) => (place, problem),
            Err(error @ Error::Store(StoreError::NewerFormat { .. })) => {
                tracing::warn!("skipping agent {id}: {error}");
                continue;
            }
            Err(error @ Error::Store(StoreError::Unavailable { .. })) => return Err(error.into()),
            Err(error) => (format!("agent {id}"), error.to_string()),
        };
        damage.push(Damage::new(tree, place, problem));
    }

    for damage in &damage {
        if place.json {
            json::print(damage)?;
        } else {
            output::print(one_line(&format!("{}: {}", damage.place, damage.problem)))?;
        }
    }
    let url = &context.stores.records;
    if damage.is_empty() {
        note(format_args!("{url} is sound"));
        return Ok(Exit::Finished);
    }
    note(format_args!("{url} is damaged in {}", words::count(damage.len() as u64, "place")));
    Ok(Exit::Failed)
}
