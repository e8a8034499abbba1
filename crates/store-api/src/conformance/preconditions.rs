//! Each precondition rejects exactly the commits that it should, with the right error.

use super::support::*;

pub(super) async fn every_expectation_is_enforced_on_records(stores: &Stores) -> Result<()> {
    type Write = fn(&str, Expect) -> Commit;
    type Name = fn(&str) -> Subject;
    let kinds: [(Name, Write, Write); 3] = [
        (
            |id| Subject::Agent(id.into()),
            |id, expect| commit("t", [PutAgent(child(id, "t"), expect)]).into(),
            |id, expect| commit("t", [DeleteAgent(id.into(), expect)]).into(),
        ),
        (
            |id| Subject::Run(id.into()),
            |id, expect| commit("t", [PutRun(run(id, "t"), expect)]).into(),
            |id, expect| commit("t", [DeleteRun(id.into(), expect)]).into(),
        ),
        (
            |id| Subject::Entry("space".into(), id.into()),
            |id, expect| set(id, 1, expect).into(),
            |id, expect| EntryCommit::new([entry("space", id, None, expect)]).into(),
        ),
    ];
    let store = stores.with(&["t"]).await?;
    for (name, put, delete) in kinds {
        let stale = store.commit(put("x", Absent)).await?.revision;
        let version = store.commit(put("x", Version(stale))).await?.revision;
        // A record's version is the revision that last wrote it, not the latest revision.
        let latest = store.commit(put("bystander", Any)).await?.revision;
        for write in [put, delete] {
            let refused = async |id, expect| refusal(store.commit(write(id, expect)).await);
            let changed = Refusal::Conflict(Conflict::Changed(name("x")));
            assert_eq!(refused("x", Absent).await, exists(name("x")));
            assert_eq!(refused("x", Version(stale)).await, changed);
            assert_eq!(refused("x", Version(latest)).await, changed);
            assert_eq!(refused("y", Present).await, Refusal::NotFound(name("y")));
            assert_eq!(refused("y", Version(version)).await, Refusal::NotFound(name("y")));
        }
        store.commit(delete("x", Version(version))).await?;
        let steps =
            [(put, Absent), (put, Present), (put, Any), (delete, Present), (delete, Absent)];
        for (write, expect) in steps.into_iter().chain([(delete, Any)]) {
            store.commit(write("x", expect)).await?;
        }
    }
    Ok(())
}

pub(super) async fn every_expectation_is_enforced_on_blobs(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t", "u"]).await?;
    store.write("u", [put_blob("b", "another tree's")]).await?;
    let put = async |text: &'static str, expect| {
        store.write("t", [PutBlob("b".into(), text.into(), expect)]).await
    };
    let blob = Subject::Blob("b".into());
    assert_eq!(refusal(put("first", Present).await), Refusal::NotFound(blob.clone()));
    put("first", Absent).await?;
    assert_eq!(refusal(put("first", Absent).await), exists(blob.clone()));
    assert_eq!(refusal(put("second", Absent).await), exists(blob));
    assert_eq!(store.read_blob("t", "b").await?, Some("first".into()));
    put("", Present).await?;
    assert_eq!(store.read_blob("t", "b").await?, Some(Bytes::new()));
    store.write("t", [DeleteBlob("b".into()), DeleteBlob("never there".into())]).await?;
    put("third", Absent).await.map(drop)
}

pub(super) async fn after_must_be_the_last_sequence_number(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    let create = || commit("t", [PutAgent(root("t"), Any), PutRun(run("t", "t"), Any)]);
    assert_eq!(refusal(store.send(create().after(Seq(1))).await), behind(1, 0));
    store.send(create().after(Seq::ZERO)).await?;
    store.send(commit("t", [append("t"), append("t")]).after(Seq::ZERO)).await?;
    for wrong in [0, 1, 3, u64::MAX] {
        let park = commit("t", [SetDue(None)]).after(Seq(wrong));
        assert_eq!(refusal(store.send(park).await), behind(wrong, 2));
    }
    store.send(commit("t", [DeleteEvents("t".into())]).after(Seq(2))).await?;
    assert_eq!(store.send(commit("t", [append("t")]).after(Seq(2))).await?, receipt(4, 3));
    Ok(())
}

pub(super) async fn ids_are_unique_across_trees(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t", "u"]).await?, stores.open().await);
    store.populate("t").await?;
    let (agent, run_taken) = (Subject::Agent("t/sub".into()), Subject::Run("t/sub".into()));
    for expect in [Any, Absent, Present, Version(Revision(2))] {
        let steal = [PutAgent(child("t/sub", "u"), expect)];
        assert_eq!(refusal(other.write("u", steal).await), exists(agent.clone()));
        let steal = [PutRun(run("t/sub", "u"), expect)];
        assert_eq!(refusal(other.write("u", steal).await), exists(run_taken.clone()));
    }
    assert_eq!(refusal(other.create_tree("t/sub").await), exists(agent));

    store.write("t", [DeleteAgent("t/sub".into(), Any)]).await?;
    other.create_tree("t/sub").await?;
    assert_eq!(store.run(&"t/sub".into()).await?.map(|run| run.tree), Some("t/sub".into()));
    Ok(())
}

pub(super) async fn references_stay_within_the_tree(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t", "u"]).await?;
    for id in ["u", "missing"] {
        let no_agent = Refusal::NotFound(Subject::Agent(id.into()));
        assert_eq!(refusal(store.write("t", [PutRun(run("r", id), Any)]).await), no_agent);
        let no_run = Refusal::NotFound(Subject::Run(id.into()));
        assert_eq!(refusal(store.write("t", [append(id)]).await), no_run);
    }
    // A parent id is not a checked reference, because subagents can outlive their parents.
    store.write("t", [PutAgent(child("sub", "missing"), Absent)]).await.map(drop)
}

pub(super) async fn an_event_key_is_unique_in_its_run(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["t"]).await?, stores.open().await);
    store.write("t", [keyed("t", ""), append("t"), append("t"), keyed("t", "k")]).await?;
    for key in ["", "k"] {
        let taken = exists(Subject::Event("t".into(), key.into()));
        assert_eq!(refusal(other.write("t", [keyed("t", key)]).await), taken);
    }
    other.write("t", [PutRun(run("r", "t"), Absent), keyed("r", "k"), keyed("t", "K")]).await?;
    assert_eq!(store.head("t").await?.last_seq, Seq(6));
    Ok(())
}

pub(super) async fn malformed_commits_are_invalid(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let before = store.snapshot().await?;
    for changes in [
        vec![PutAgent(child("t", "parent"), Any)],
        vec![PutAgent(root("second root"), Any)],
        vec![DeleteAgent("t".into(), Any)],
        vec![DeleteTree, SetDue(None)],
        vec![DeleteEvents("other".into()), append("t")],
        vec![PutAgent(root("t"), Any), PutAgent(root("t"), Any)],
        vec![DeleteRun("t".into(), Any), DeleteEvents("t".into())],
        vec![keyed("t", "k"), keyed("t", "k")],
        vec![put_blob("b", ""), DeleteBlob("b".into())],
        vec![PutBlob("b".into(), Bytes::new(), Version(Revision(1)))],
    ] {
        assert_eq!(
            refusal(store.write("t", changes.clone()).await),
            Refusal::Invalid,
            "{changes:?}"
        );
    }
    let twice = [Some(json(1)), None].map(|value| entry("space", "key", value, Any));
    assert_eq!(refusal(store.send(EntryCommit::new(twice)).await), Refusal::Invalid);
    assert_eq!(store.snapshot().await?, before);
    Ok(())
}
