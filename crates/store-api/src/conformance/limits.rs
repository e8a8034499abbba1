//! Every store accepts data that is exactly at a limit, and rejects data that exceeds it.

use futures_util::TryStreamExt;

use super::support::*;
use crate::limits::*;

fn one_past(limit: usize) -> Refusal {
    Refusal::TooLarge { size: limit as u64 + 1, limit: limit as u64 }
}

/// Ids that are exactly at the limit are covered by [`odd_ids`].
pub(super) async fn ids_and_labels_past_the_limit_are_refused(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let before = store.snapshot().await?;
    let long = &*("é".repeat(MAX_ID_BYTES / 2) + "x");
    let changes = [
        PutAgent(child(long, "t"), Any),
        PutAgent(child("sub", long), Any),
        PutAgent(AgentRecord { origin: long.into(), ..root("t") }, Any),
        PutAgent(AgentRecord { project: long.into(), ..root("t") }, Any),
        PutAgent(AgentRecord { status: long.into(), ..root("t") }, Any),
        PutRun(run(long, "t"), Any),
        PutRun(RunRecord { status: long.into(), ..run("t", "t") }, Any),
        Append(NewEvent { kind: long.into(), ..event("t") }),
        keyed("t", long),
        put_blob(long, ""),
        SetQueue(Some(long.into())),
    ];
    let others: [Commit; 3] = [
        commit(long, [PutAgent(root(long), Any)]).into(),
        set(long, 1, Any).into(),
        EntryCommit::new([entry(long, "key", Some(json(1)), Any)]).into(),
    ];
    for commit in changes.map(|change| commit("t", [change]).into()).into_iter().chain(others) {
        assert_eq!(refusal(store.commit(commit).await), one_past(MAX_ID_BYTES));
    }
    assert_eq!(refusal(store.claim(claim("t", long)).await), one_past(MAX_ID_BYTES));
    assert_eq!(store.snapshot().await?, before);

    assert_eq!(store.tree(&long.into()).await?, None);
    assert_eq!(store.agent(&long.into()).await?, None);
    assert_eq!(store.read_blob("t", long).await?, None);
    Ok(())
}

pub(super) async fn changes_and_pages_are_limited(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let too_many = vec![append("t"); MAX_CHANGES + 1];
    assert_eq!(refusal(store.write("t", too_many).await), one_past(MAX_CHANGES));
    let most = vec![append("t"); MAX_CHANGES];
    assert_eq!(store.write("t", most).await?, receipt(2, MAX_CHANGES as u64));
    assert_eq!(store.journal("t").await?.len(), MAX_CHANGES);

    let ids = (0..MAX_PAGE_ITEMS).map(|n| n.to_string());
    let puts = ids.flat_map(|id| [PutAgent(child(&id, "t"), Any), PutRun(run(&id, &id), Any)]);
    store.write("t", puts.collect::<Changes>()).await?;
    for limit in [None, Some(MAX_PAGE_ITEMS + 1)] {
        let range = EventRange::After(Seq::ZERO);
        assert_full(store.events(EventQuery { tree: "t".into(), range, limit }).await?);
        assert_full(store.agents(AgentQuery { limit, ..AgentQuery::default() }).await?);
        assert_full(store.runs(RunQuery { limit, ..RunQuery::default() }).await?);
    }
    let agents: Vec<_> = store.all_agents(AgentQuery::default()).try_collect().await?;
    let runs: Vec<_> = store.all_runs(RunQuery::default()).try_collect().await?;
    assert_eq!([agents.len(), runs.len()], [MAX_PAGE_ITEMS + 1; 2]);
    Ok(())
}

pub(super) async fn json_is_limited(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let payload = json_of_size(MAX_COMMIT_JSON_BYTES);
    let largest = Append(NewEvent { payload: payload.clone(), ..event("t") });
    let one_more = PutAgent(AgentRecord { body: json(1), ..root("t") }, Any);
    let refused = store.write("t", [largest.clone(), one_more]).await;
    assert_eq!(refusal(refused), one_past(MAX_COMMIT_JSON_BYTES));

    store.write("t", [largest]).await?;
    let read = stores.reopen(store).await.journal("t").await?;
    assert!(matches!(&read[..], [event] if event.payload == payload), "the payload has changed");
    Ok(())
}

pub(super) async fn blob_data_is_limited(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    // Sparse marks reveal reordered chunks, and leave most memory pages untouched and unallocated.
    let mut bytes = vec![0; MAX_COMMIT_BLOB_BYTES];
    bytes.iter_mut().step_by(1 << 20).zip(0..=u8::MAX).for_each(|(byte, mark)| *byte = mark);
    let bytes = Bytes::from(bytes);
    let largest = PutBlob("largest".into(), bytes.clone(), Any);
    let refused = store.write("t", [largest.clone(), put_blob("one more", "x")]).await;
    assert_eq!(refusal(refused), one_past(MAX_COMMIT_BLOB_BYTES));

    store.write("t", [largest]).await?;
    assert!(store.read_blob("t", "largest").await? == Some(bytes), "the blob has changed");
    Ok(())
}

pub(super) async fn entries_are_limited(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    let sized = |size_bytes| set("key", json_of_size(size_bytes).as_str(), Any);
    assert_eq!(refusal(store.send(sized(MAX_ENTRY_BYTES + 1)).await), one_past(MAX_ENTRY_BYTES));
    store.send(sized(MAX_ENTRY_BYTES)).await?;
    let value = store.entry("space", "key").await?.map(|entry| entry.value);
    assert!(value == Some(json_of_size(MAX_ENTRY_BYTES)), "the value has changed");

    let many = |count| {
        EntryCommit::new((0..count).map(|n| entry("many", &format!("{n}"), Some(json(n)), Any)))
    };
    assert_eq!(refusal(store.send(many(MAX_CHANGES + 1)).await), one_past(MAX_CHANGES));
    store.send(many(MAX_CHANGES)).await?;
    assert_full(store.entries(EntryQuery::default()).await?);
    assert_eq!(store.snapshot().await?.entries.len(), MAX_CHANGES + 1);
    Ok(())
}

pub(super) async fn skip_is_limited(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let skipping = |skip| TreeCommit { skip, ..commit("t", [append("t")]) };
    assert_eq!(refusal(store.send(skipping(MAX_SKIP + 1)).await), one_past(MAX_SKIP as usize));
    store.send(skipping(MAX_SKIP)).await?;
    store.send(skipping(MAX_SKIP)).await?;
    assert_eq!(store.places("t").await?, [(MAX_SKIP + 1, 1), (2 * MAX_SKIP + 2, 2)]);
    Ok(())
}

#[track_caller]
fn assert_full<T>(page: Page<T>) {
    assert_eq!((page.items.len(), page.more), (MAX_PAGE_ITEMS, true));
}
