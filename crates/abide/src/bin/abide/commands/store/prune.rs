use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use abide::{
    Error,
    cursor::FRAMEWORKS,
    foreign::Frameworks,
    host::Intent,
    inspect::{AgentSummary, Filter},
    search::SearchIndex,
    store::{LocalAgentStore, StoreError, Timestamp, overlap},
};
use futures_util::StreamExt;
use indicatif::HumanBytes;
use tokio_util::sync::CancellationToken;

use crate::{
    args,
    exit::{Exit, Result},
    output::{self, human, json, note, one_line},
};

pub(super) async fn prune(args: args::Prune) -> Result {
    let context = args.location.context()?;
    let (backend, check) = context.stores.open_for_deleting().await?;
    let store: Arc<dyn LocalAgentStore> = backend.clone();
    let before = Timestamp::now().minus(args.older_than);
    let size_before = backend.size_bytes().await?;

    if !args.all {
        context.identify(store.clone(), Intent::Write).await?;
    }
    let project = (!args.all).then(|| context.project_name());
    let frameworks = if args.all { FRAMEWORKS.clone() } else { Frameworks::default() };
    let mut filter = Filter::of_project(project);
    // The listing starts with the newest root, so skip to the first one that is old enough.
    filter.after = Some((before, "".into()));
    let (context, store, frameworks, check) = (&context, &store, &frameworks, &check);
    let (mut pruned, unclear, is_dry_run) = (0, &AtomicU64::new(0), args.dry_run);
    let delete = |root: AgentSummary| async move {
        let has_ended = !root.status.is_unfinished();
        if has_ended
            && root.framework.is_none()
            && context.may_be_foreign(store, &root.agent_id).await?
        {
            unclear.fetch_add(1, Relaxed);
            return Ok(None);
        }
        if has_ended {
            check.require_blobs_of(&root.agent_id.as_tree()).await?;
        }
        let is_pruned = match (has_ended, is_dry_run) {
            (false, _) => false,
            (true, true) => frameworks.is_stale(&**store, &root.agent_id, before).await?,
            (true, false) => frameworks.prune(store, &root.agent_id, before).await?,
        };
        Ok::<_, Error>(is_pruned.then_some(root))
    };
    // An outage starts no more deletions, but the rest of its group has run and must be reported.
    let stop = CancellationToken::new();
    let roots = frameworks.roots(&**store, filter).take_until(stop.cancelled());
    let mut deletions = overlap::each(roots, |_| 12, delete);
    let (mut exit, mut outage) = (Exit::Finished, None::<Error>);
    while let Some(deleted) = deletions.next().await {
        match deleted {
            Ok(None) => continue,
            Ok(Some(root)) if args.location.json => json::print(&root)?,
            Ok(Some(root)) => {
                let age = human::age(root.updated_at);
                output::print(one_line(&format!(
                    "{}  {}  {age}  {}",
                    root.agent_id, root.status, root.name
                )))?;
            }
            Err(error @ Error::Store(StoreError::Unavailable { .. })) if outage.is_none() => {
                stop.cancel();
                outage = Some(error);
                continue;
            }
            Err(error) => {
                tracing::warn!("cannot prune a tree: {error}");
                // Unlike an unreadable tree, a refusal means that the command has to change.
                if matches!(error, Error::Store(StoreError::Invalid(_))) {
                    exit = Exit::Failed;
                }
                continue;
            }
        }
        pruned += 1;
    }
    if let Some(error) = outage {
        return Err(error.into());
    }

    let unclear = unclear.load(Relaxed);
    if unclear > 0 {
        note(format_args!(
            "skipped {} that began on commits that this clone lacks: if no other repository has \
             used this store, set name = \"default\" in abide.toml",
            human::count(unclear, "tree")
        ));
    }
    if !args.all {
        let kept = FRAMEWORKS.present_in(&**store).await?.join(", ");
        if !kept.is_empty() {
            note(format_args!("--all also prunes the agents of other frameworks: {kept}"));
        }
    }
    let trees = human::count(pruned, "tree");
    if args.dry_run {
        note(format_args!("{trees} would be deleted"));
    } else {
        backend.reclaim().await?;
        SearchIndex::new(store.clone(), context.stores.search_folder()).compact().await?;
        let freed = HumanBytes(size_before.saturating_sub(backend.size_bytes().await?));
        note(format_args!("deleted {trees}, and freed {freed}"));
    }
    Ok(exit)
}
