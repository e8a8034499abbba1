use std::{
    path::Path,
    time::{Duration, Instant},
};

use abide::{
    hooks::{copy_outbox, is_outbox},
    host::{StoreUrl, Stores, find},
    store::{
        LocalAgentStore, StoreError, StoreExt, TreeId, TreeQuery,
        copy::{Copied, Progress, Side, copy_entries, copy_tree},
        has_blob_pointers, overlap,
    },
};
use futures_util::TryStreamExt;
use indicatif::HumanBytes;
use serde_json::json;

use crate::{
    args,
    exit::{Exit, Failure, Result},
    output::{self, human, json, note, one_line},
};

/// How often to print progress while copying a large tree.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn copy(args: args::Copy) -> Result {
    // The copy needs no project. Without its blob store, a tree that has pointers is refused.
    let context = args.location.context().ok();
    let project = context.as_ref().filter(|_| !args.pointers).map(|context| &context.stores);
    let from = stores(&args.from, &args.from_blobs, project)?;
    let mut to = stores(&args.to, &args.to_blobs, project)?;
    if let Some(context) = &context {
        to = to.with_secrets_of(context);
    }
    let refuses_pointers = !args.pointers && from.urls().count() == 1;
    if is_same(&from.records, &to.records) {
        return Err(Failure::usage("FROM and TO are the same store"));
    }
    let is_remote = from.urls().any(|url| matches!(url, StoreUrl::Remote(_)));
    let from = from.open_existing().await?;
    let mut chosen = Vec::new();
    for id in &args.ids {
        chosen.push(find(&*from, id).await?.root.as_tree());
    }
    let to = to.open().await?;

    let (from, to) = (&*from, &*to);
    let copier = &Copier { from, to, refuses_pointers };
    let mut report = Report { json: args.location.json, exit: Exit::Finished, trees: 0 };
    for tree in &chosen {
        report.add(tree, copier.copy(tree).await)?;
    }
    if chosen.is_empty() {
        let mut copies = overlap::each(
            from.all_trees(TreeQuery::default()),
            |_| 12,
            |tree| async move {
                if tree.id.is_transient() || is_outbox(from, &tree.id).await? {
                    return Ok(None);
                }
                let copied = copier.copy(&tree.id).await;
                Ok(Some((tree.id, copied)))
            },
        );
        while let Some(copy) = copies.try_next().await? {
            if let Some((tree, copied)) = copy {
                report.add(&tree, copied)?;
            }
        }
        for entry in copy_entries(from, to).await?.differing {
            tracing::warn!(
                "{entry} has a different value in the destination, and was not overwritten"
            );
        }
        // A damaged tree may be missing from the listing, so check for damage and report it.
        let damage = if is_remote {
            note("the source was not checked for damage: run `abide store check` on its server");
            Vec::new()
        } else {
            from.check().await?
        };
        for damage in damage {
            note(format_args!("error: {}: {}", damage.place, damage.problem));
            report.exit = report.exit.max(Exit::Failed);
        }
    }
    let trees = human::count(report.trees, "tree");
    match report.exit {
        Exit::Finished => note(format_args!("the destination now matches the source for {trees}")),
        _ => note(format_args!("the copy is incomplete: it matches the source for {trees}")),
    }
    Ok(report.exit)
}

/// Parses one end of the copy. If that end is the `project`'s store, its blobs are the project's.
fn stores(records: &str, blobs: &Option<String>, project: Option<&Stores>) -> Result<Stores> {
    let parse = |url: &str| StoreUrl::parse(url, Path::new("."));
    let (records, blobs) = (parse(records)?, blobs.as_deref().map(parse).transpose()?);
    match project.filter(|project| blobs.is_none() && is_same(&project.records, &records)) {
        Some(project) => Ok(project.clone()),
        None => Ok(Stores::new(records, blobs)?),
    }
}

/// Returns whether two URLs name one store, even through a symbolic link or `..`.
fn is_same(a: &StoreUrl, b: &StoreUrl) -> bool {
    let real = |url: &StoreUrl| url.path()?.canonicalize().ok();
    a == b || real(a).is_some_and(|a| Some(a) == real(b))
}

struct Copier<'a> {
    from: &'a dyn LocalAgentStore,
    to: &'a dyn LocalAgentStore,
    /// Whether to fail a tree whose blobs are only pointers to another store.
    refuses_pointers: bool,
}

impl Copier<'_> {
    async fn copy(&self, tree: &TreeId) -> abide::store::Result<Copied> {
        let mut printed_at = Instant::now();
        let on_progress = |Progress { events, bytes, .. }| {
            if printed_at.elapsed() >= PROGRESS_INTERVAL {
                note(format_args!(
                    "{tree}: {}, {}",
                    human::count(events, "event"),
                    HumanBytes(bytes)
                ));
                printed_at = Instant::now();
            }
        };
        let is_in_sync = |copied: &Copied| {
            matches!(copied, Copied::Created | Copied::Updated | Copied::Unchanged)
        };
        if self.refuses_pointers && has_blob_pointers(self.from, tree).await? {
            return Err(StoreError::Invalid(
                "its blobs are in a separate store: name that store with --from-blobs, or pass \
                     --pointers"
                    .to_owned(),
            ));
        }
        let copied = copy_tree(self.from, self.to, tree, on_progress).await?;
        if !is_in_sync(&copied) {
            return Ok(copied);
        }
        let outbox = copy_outbox(self.from, self.to, &tree.root()).await?;
        Ok(if is_in_sync(&outbox) { copied } else { outbox })
    }
}

/// Prints the result of each tree's copy, and adds the results up.
struct Report {
    json: bool,
    exit: Exit,
    /// The number of trees that now match the source.
    trees: u64,
}

impl Report {
    fn add(&mut self, tree: &TreeId, copied: abide::store::Result<Copied>) -> Result<()> {
        let (exit, result, reason) = match copied {
            Ok(Copied::Created) => (Exit::Finished, "copied", None),
            Ok(Copied::Updated) => (Exit::Finished, "updated", None),
            Ok(Copied::Unchanged) => (Exit::Finished, "unchanged", None),
            Ok(Copied::Differs(difference)) => {
                (Exit::Failed, "differs", Some(difference.to_string()))
            }
            Ok(Copied::InUse { side, holder, .. }) => {
                let who = holder.map_or_else(|| "a process".to_owned(), |holder| holder.name);
                let side = if side == Side::Source { "source" } else { "destination" };
                (Exit::Suspended, "busy", Some(format!("{who} is working on it in the {side}")))
            }
            Ok(other) => (Exit::Failed, "failed", Some(format!("{other:?}"))),
            Err(error @ StoreError::Unavailable { .. }) => return Err(error.into()),
            Err(error) => (Exit::Failed, "failed", Some(error.to_string())),
        };
        self.exit = self.exit.max(exit);
        self.trees += u64::from(exit == Exit::Finished);
        if self.json {
            return json::print(&json!({"agentId": tree, "result": result, "reason": reason}));
        }
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        output::print(one_line(&format!("{tree}  {result}{reason}")))
    }
}
