//! Listings are returned in their documented order, and paging neither skips nor repeats an item.

use std::fmt::Debug;

use super::support::*;
use crate::limits::PAGE_PAYLOAD_BYTES;

// Each of these functions reads one page of a listing and returns the sort keys of its items.

async fn trees(store: &Handle, after: Option<TreeId>, limit: usize) -> Result<Page<TreeId>> {
    let query = TreeQuery { after, limit: Some(limit), id: None };
    Ok(positions(store.trees(query).await?, |tree| tree.id))
}

type AgentAt = (Timestamp, AgentId);

async fn agents(store: &Handle, after: Option<AgentAt>, limit: usize) -> Result<Page<AgentAt>> {
    let query = AgentQuery { after, limit: Some(limit), ..AgentQuery::default() };
    Ok(positions(store.agents(query).await?, |it| (it.record.updated_at, it.record.id)))
}

type RunAt = (i64, RunId);

async fn runs(store: &Handle, after: Option<RunAt>, limit: usize) -> Result<Page<RunAt>> {
    let query = RunQuery { after, limit: Some(limit), ..RunQuery::default() };
    Ok(positions(store.runs(query).await?, |it| (it.record.turn, it.record.id)))
}

async fn blobs(store: &Handle, after: Option<BlobId>, limit: usize) -> Result<Page<BlobId>> {
    let query = BlobQuery { tree: "a".into(), after, limit: Some(limit) };
    Ok(positions(store.blobs(query).await?, |blob| blob.id))
}

type EntryAt = (String, String);

async fn entries(store: &Handle, after: Option<EntryAt>, limit: usize) -> Result<Page<EntryAt>> {
    let query = EntryQuery { after, limit: Some(limit), ..EntryQuery::default() };
    Ok(positions(store.entries(query).await?, |entry| (entry.namespace, entry.key)))
}

async fn tree_events(store: &Handle, after: Option<u64>, limit: usize) -> Result<Page<u64>> {
    let range = EventRange::After(Seq(after.unwrap_or(0)));
    let query = EventQuery { tree: "a".into(), range, limit: Some(limit) };
    Ok(positions(store.events(query).await?, |event| event.seq.0))
}

async fn run_events(store: &Handle, after: Option<u64>, limit: usize) -> Result<Page<u64>> {
    let range = EventRange::Run("a".into(), after.unwrap_or(0));
    let query = EventQuery { tree: "a".into(), range, limit: Some(limit) };
    Ok(positions(store.events(query).await?, |event| event.index))
}

fn positions<T, P>(page: Page<T>, position: impl Fn(T) -> P) -> Page<P> {
    Page { items: page.items.into_iter().map(position).collect(), more: page.more }
}

/// Checks the page after each position, and limits that are close to the listing's length.
async fn assert_pages<P: Clone + Debug + PartialEq>(
    store: &Handle,
    read: impl AsyncFn(&Handle, Option<P>, usize) -> Result<Page<P>>,
    all: &[P],
) -> Result<()> {
    let from_start = [0, 1, all.len() - 1, all.len(), usize::MAX].map(|limit| (0, limit));
    let from_each = (1..=all.len()).map(|start| (start, 2));
    for (start, limit) in from_start.into_iter().chain(from_each).chain([(all.len(), 0)]) {
        let (before, rest) = all.split_at(start);
        let expected =
            Page { items: rest.iter().take(limit).cloned().collect(), more: rest.len() > limit };
        let after = before.last();
        assert_eq!(read(store, after.cloned(), limit).await?, expected, "{limit} after {after:?}");
    }
    Ok(())
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    items.sort();
    items
}

pub(super) async fn every_listing_pages_in_order_through_ties_and_odd_ids(
    stores: &Stores,
) -> Result<()> {
    let store = stores.open().await;
    let ids = odd_ids();
    let ranked = || ids.iter().map(String::as_str).zip([7, 7, -1, 7, 10].into_iter().cycle());
    for (id, rank) in ranked() {
        let agent = AgentRecord { updated_at: Timestamp(rank), ..root(id) };
        let run = RunRecord { turn: rank, ..run(id, id) };
        store.write(id, [PutAgent(agent, Absent), PutRun(run, Absent)]).await?;
    }
    let contents = ids.iter().flat_map(|id| [put_blob(id, id), append("a")]);
    store.write("a", contents.collect::<Changes>()).await?;
    let names = sorted(ranked().flat_map(|(id, _)| [(id, "~"), ("a", id)]));
    let puts = names.iter().map(|(namespace, key)| entry(namespace, key, Some(json(1)), Absent));
    store.send(EntryCommit::new(puts)).await?;

    let mut newest_first = sorted(ranked().map(|(id, rank)| (Timestamp(rank), id.into())));
    newest_first.reverse();
    let names: Vec<_> = names.iter().map(|&(space, key)| (space.into(), key.into())).collect();
    let numbers: Vec<_> = (1..=ids.len() as u64).collect();
    assert_pages(&store, trees, &sorted(ranked().map(|(id, _)| id.into()))).await?;
    assert_pages(&store, agents, &newest_first).await?;
    assert_pages(&store, runs, &sorted(ranked().map(|(id, rank)| (rank, id.into())))).await?;
    assert_pages(&store, blobs, &sorted(ranked().map(|(id, _)| id.into()))).await?;
    assert_pages(&store, entries, &names).await?;
    assert_pages(&store, tree_events, &numbers).await?;
    assert_pages(&store, run_events, &numbers).await
}

pub(super) async fn paging_continues_after_a_deleted_record(stores: &Stores) -> Result<()> {
    let store = stores.with(&["a", "b", "c"]).await?;
    for id in ["a", "b", "c"] {
        let own_run = format!("a{id}");
        store
            .write("a", [put_blob(id, id), PutRun(run(&own_run, "a"), Any), append(&own_run)])
            .await?;
        store.send(set(id, 1, Any)).await?;
    }
    store.write("b", [DeleteTree]).await?;
    store.write("a", [DeleteBlob("b".into()), DeleteRun("ab".into(), Any)]).await?;
    store.send(EntryCommit::new([entry("space", "b", None, Any)])).await?;

    let at = root("").updated_at;
    let name = |key: &str| ("space".to_owned(), key.to_owned());
    assert_eq!(trees(&store, Some("b".into()), 9).await?.items, ["c".into()]);
    assert_eq!(agents(&store, Some((at, "b".into())), 9).await?.items, [(at, "a".into())]);
    assert_eq!(runs(&store, Some((1, "b".into())), 9).await?.items, [(1, "c".into())]);
    assert_eq!(blobs(&store, Some("b".into()), 9).await?.items, ["c".into()]);
    assert_eq!(entries(&store, Some(name("b")), 9).await?.items, [name("c")]);
    assert_eq!(tree_events(&store, Some(2), 9).await?.items, [3]);
    Ok(())
}

pub(super) async fn a_cursor_past_the_end_returns_an_empty_page(stores: &Stores) -> Result<()> {
    let store = stores.with(&["a"]).await?;
    store.populate("a").await?;
    for far in [3, i64::MAX as u64, u64::MAX] {
        assert_eq!(tree_events(&store, Some(far), 9).await?, Page::default());
        assert_eq!(run_events(&store, Some(far), 9).await?, Page::default());
    }
    assert_eq!(agents(&store, Some((Timestamp(i64::MIN), "".into())), 9).await?, Page::default());
    assert_eq!(runs(&store, Some((i64::MAX, "".into())), 9).await?, Page::default());
    Ok(())
}

pub(super) async fn a_page_of_events_is_capped_in_bytes(stores: &Stores) -> Result<()> {
    const HALF: usize = PAGE_PAYLOAD_BYTES / 2;
    let store = stores.with(&["a"]).await?;
    // The fourth payload has half as many characters as bytes, and must be measured in bytes.
    let wide = json(format!("\"{}\"", "é".repeat(HALF)));
    let payloads = [json_of_size(HALF), json_of_size(HALF - 1), json(1), wide, json(2)];
    store.write("a", payloads.map(|payload| Append(NewEvent { payload, ..event("a") }))).await?;

    for (after, items, more) in
        [(0, vec![1, 2, 3], true), (2, vec![3, 4], true), (3, vec![4], true), (4, vec![5], false)]
    {
        let expected = Page { items, more };
        assert_eq!(tree_events(&store, Some(after), 9).await?, expected);
        assert_eq!(run_events(&store, Some(after), 9).await?, expected);
    }
    Ok(())
}
