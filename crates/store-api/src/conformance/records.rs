//! Reads return exactly the data that was written.

use super::support::*;

pub(super) async fn a_new_store_is_empty(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    assert_eq!(store.snapshot().await?, Snapshot::default());
    assert_eq!(store.tree(&"t".into()).await?, None);
    assert_eq!(store.agent(&"t".into()).await?, None);
    assert_eq!(store.run(&"t".into()).await?, None);
    assert_eq!(store.entry("space", "key").await?, None);
    assert_eq!(store.journal("t").await?, []);
    assert_eq!(store.read_blob("t", "blob").await?, None);
    let blobs = BlobQuery { tree: "t".into(), after: None, limit: None };
    assert_eq!(store.blobs(blobs).await?, Page::default());
    assert_eq!(store.claim(claim_next("project")).await?, Claimed::Nothing);
    Ok(())
}

pub(super) async fn records_read_back_with_their_versions(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.open().await, stores.open().await);
    assert_eq!(store.create_tree("t").await?, receipt(1, 0));
    assert_eq!(other.populate("t").await?, receipt(2, 2));
    assert_eq!(store.write("t", []).await?, receipt(3, 2));
    assert_eq!(store.create_tree("u").await?, receipt(1, 0), "each tree counts its own commits");

    let head = TreeRecord {
        id: "t".into(),
        revision: Revision(3),
        last_seq: Seq(2),
        queue: Some("project".into()),
        due_at: Some(Timestamp(1)),
        holder: None,
    };
    for store in [store, other] {
        assert_eq!(store.head("t").await?, head);
        assert_eq!(store.agent(&"t".into()).await?, stored(1, root("t")));
        assert_eq!(store.agent(&"t/sub".into()).await?, stored(2, child("t/sub", "t")));
        assert_eq!(store.run(&"t".into()).await?, stored(1, run("t", "t")));
        assert_eq!(store.run(&"t/sub".into()).await?, stored(2, run("t/sub", "t/sub")));
    }
    Ok(())
}

pub(super) async fn a_put_replaces_a_record_and_keeps_its_history(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    store.write("t", [append("t")]).await?;
    let agent = AgentRecord {
        origin: "other".into(),
        project: "other".into(),
        status: "done".into(),
        updated_at: Timestamp(5),
        body: json(1),
        ..root("t")
    };
    let run = RunRecord { turn: 7, status: "done".into(), body: json(2), ..run("t", "t") };
    store.write("t", [PutAgent(agent.clone(), Any), PutRun(run.clone(), Any), append("t")]).await?;

    let all = store.snapshot().await?;
    assert_eq!(all.agents, stored(3, agent).as_slice());
    assert_eq!(all.runs, stored(3, run).as_slice());
    assert_eq!(store.places("t").await?, [(1, 1), (2, 2)]);
    Ok(())
}

pub(super) async fn events_are_numbered_in_their_tree_and_in_their_run(
    stores: &Stores,
) -> Result<()> {
    let store = stores.with(&["t", "u"]).await?;
    store.write("u", [append("u")]).await?;
    // An event may come before its run in a commit, and a run before its agent.
    let changes = [
        append("t"),
        append("r"),
        PutRun(run("r", "sub"), Absent),
        PutAgent(child("sub", "t"), Absent),
        append("t"),
    ];
    assert_eq!(store.write("t", changes).await?, receipt(2, 3));
    assert_eq!(store.write("t", [append("r")]).await?, receipt(3, 4));
    let expected = [("t", 1, 1), ("r", 2, 1), ("t", 3, 2), ("r", 4, 2)];
    let expected = expected.map(|(run, seq, index)| event(run).placed(Seq(seq), index));
    assert_eq!(store.journal("t").await?, expected);
    Ok(())
}

pub(super) async fn skip_leaves_a_gap_in_the_tree_and_none_in_the_run(
    stores: &Stores,
) -> Result<()> {
    let store = stores.open().await;
    let first = commit("t", [PutAgent(root("t"), Any), PutRun(run("t", "t"), Any), append("t")]);
    assert_eq!(store.send(TreeCommit { skip: 2, ..first }).await?, receipt(1, 3));
    let second = commit("t", [append("t"), append("t")]).after(Seq(3));
    assert_eq!(store.send(TreeCommit { skip: 10, ..second }).await?, receipt(2, 15));
    assert_eq!(store.send(TreeCommit { skip: 5, ..commit("t", []) }).await?, receipt(3, 20));

    let store = stores.reopen(store).await;
    store.write("t", [append("t")]).await?;
    assert_eq!(store.places("t").await?, [(3, 1), (14, 2), (15, 3), (21, 4)]);
    let next = store.event(&"t".into(), EventRange::After(Seq(7))).await?;
    assert_eq!(next.map(|event| event.seq), Some(Seq(14)));
    Ok(())
}

pub(super) async fn blobs_belong_to_one_tree(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t", "u"]).await?;
    store.write("t", [put_blob("a", "same"), put_blob("b", "same")]).await?;
    assert_eq!(store.read_blob("u", "a").await?, None);
    store.write("u", [put_blob("a", "same")]).await?;

    store.write("t", [put_blob("a", "replaced")]).await?;
    assert_eq!(store.read_blob("t", "a").await?, Some("replaced".into()));
    store.write("t", [DeleteBlob("a".into())]).await?;
    assert_eq!(store.read_blob("t", "a").await?, None);

    let left = [("t", "b"), ("u", "a")].map(|(tree, id)| {
        (tree.into(), BlobInfo { id: id.into(), size_bytes: 4 }, Some("same".into()))
    });
    assert_eq!(store.snapshot().await?.blobs, left);
    Ok(())
}

pub(super) async fn entries_are_versioned_together(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let both = ["one", "two"].map(|namespace| entry(namespace, "key", Some(json(1)), Absent));
    assert_eq!(store.send(EntryCommit::new(both)).await?, receipt(1, 0));
    assert_eq!(store.send(set("null", "null", Any)).await?, receipt(2, 0));
    let all = [("one", "key"), ("space", "null"), ("two", "key")];
    let versions = store.snapshot().await?.entries.into_iter().map(|it| it.version.0);
    assert_eq!(versions.collect::<Vec<_>>(), [1, 2, 1]);

    // A version is never reused, even after every entry has been deleted.
    store.send(EntryCommit::new(all.map(|(space, key)| entry(space, key, None, Present)))).await?;
    let store = stores.reopen(store).await;
    assert_eq!(store.send(set("key", 2, Absent)).await?, receipt(4, 0));
    let (namespace, key) = ("space".into(), "key".into());
    let only = Entry { namespace, key, version: Revision(4), value: json(2) };
    assert_eq!(store.snapshot().await?.entries, [only]);
    Ok(())
}

pub(super) async fn everything_survives_reopening(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t", "u", "gone"]).await?;
    store.populate("t").await?;
    store.populate("u").await?;
    store.write("u", [DeleteAgent("u/sub".into(), Any), SetDue(None)]).await?;
    store.write("gone", [DeleteTree]).await?;
    store.send(set("key", 1, Any)).await?;
    let before = store.snapshot().await?;

    let store = stores.reopen(store).await;
    assert_eq!(store.snapshot().await?, before);
    let key = Subject::Event("t".into(), "key".into());
    assert_eq!(refusal(store.write("t", [keyed("t", "key")]).await), exists(key));
    assert_eq!(store.write("u", [append("u")]).await?, receipt(4, 3));
    assert_eq!(granted(store.claim(claim_next("project")).await?).tree, "t".into());
    Ok(())
}

fn stored<T>(version: u64, record: T) -> Option<Stored<T>> {
    Some(Stored { tree: "t".into(), version: Revision(version), record })
}
