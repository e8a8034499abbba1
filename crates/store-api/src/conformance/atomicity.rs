//! A commit is applied either completely or not at all.

use std::time::Duration;

use futures_util::future::try_join;

use super::support::*;

pub(super) async fn a_failing_change_leaves_nothing(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t", "u"]).await?;
    store.populate("t").await?;
    store.write("t", [put_blob("doomed", "old"), put_blob("replaced", "old")]).await?;
    let before = store.snapshot().await?;
    let good = [
        PutAgent(AgentRecord { status: "changed".into(), ..root("t") }, Any),
        PutAgent(child("new", "t"), Absent),
        PutRun(run("new", "new"), Absent),
        keyed("t", "new"),
        put_blob("new", "new"),
        put_blob("replaced", "new"),
        DeleteBlob("doomed".into()),
        SetQueue(None),
        SetDue(None),
    ];
    let bad = [
        PutAgent(child("t/sub", "t"), Absent),
        PutAgent(child("u", "t"), Any),
        PutRun(run("t/sub", "t/sub"), Version(Revision(9))),
        PutRun(run("orphan", "nobody"), Any),
        append("nowhere"),
        keyed("t", "key"),
        PutBlob("blob".into(), "new".into(), Absent),
        PutBlob("missing".into(), "new".into(), Present),
        put_blob(&"x".repeat(513), "new"),
        DeleteTree,
    ];
    let whole = commit("t", good.clone());
    let refused = (bad.into_iter().map(|change| whole.clone().with(change)))
        .chain([whole.clone().after(Seq(9)), whole.clone().fenced(Fence::random())]);
    for commit in refused {
        refusal(store.send(TreeCommit { id: CommitId::random(), ..commit.clone() }).await);
        assert_eq!(store.snapshot().await?, before, "after {commit:?}");
    }

    let store = stores.reopen(store).await;
    assert_eq!(store.snapshot().await?, before);
    assert_eq!(store.read_blob("t", "new").await?, None);
    assert_eq!(store.write("t", good).await?, receipt(4, 3), "no id or number was used up");
    Ok(())
}

pub(super) async fn a_failing_first_commit_leaves_no_tree(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    let changes = [PutAgent(root("t"), Absent), put_blob("blob", "new"), append("nowhere")];
    refusal(store.write("t", changes).await);
    assert_eq!(store.snapshot().await?, Snapshot::default());
    let no_tree = Refusal::NotFound(Subject::Tree("t".into()));
    assert_eq!(refusal(store.claim(claim("t", "owner")).await), no_tree);
    assert_eq!(refusal(store.write("t", [put_blob("blob", "new")]).await), no_tree);
    assert_eq!(refusal(store.write("t", [PutAgent(child("sub", "t"), Any)]).await), no_tree);

    assert_eq!(store.create_tree("t").await?, receipt(1, 0));
    assert_eq!(store.read_blob("t", "blob").await?, None);
    Ok(())
}

pub(super) async fn a_failing_delete_deletes_nothing(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    store.populate("t").await?;
    let before = store.snapshot().await?;
    let good =
        [DeleteEvents("t".into()), DeleteAgent("t/sub".into(), Any), DeleteBlob("blob".into())];
    for commit in [
        commit("t", good.clone()).with(DeleteRun("missing".into(), Present)),
        commit("t", good).with(DeleteAgent("missing".into(), Present)),
        commit("t", [DeleteTree]).after(Seq(1)),
        commit("t", [DeleteTree]).fenced(Fence::random()),
    ] {
        refusal(store.send(commit.clone()).await);
        assert_eq!(store.snapshot().await?, before, "after {commit:?}");
    }
    Ok(())
}

pub(super) async fn a_failing_entry_change_leaves_nothing(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    store.send(set("doomed", 1, Any)).await?;
    store.send(set("replaced", 1, Any)).await?;
    let before = store.snapshot().await?;
    let changes = [
        entry("space", "doomed", None, Any),
        entry("space", "replaced", Some(json(2)), Any),
        entry("other", "new", Some(json(2)), Absent),
        entry("other", "missing", Some(json(2)), Present),
    ];
    refusal(store.send(EntryCommit::new(changes)).await);
    assert_eq!(store.snapshot().await?, before);
    assert_eq!(store.send(set("next", 1, Any)).await?, receipt(3, 0));
    Ok(())
}

pub(super) async fn readers_never_see_part_of_a_commit(stores: &Stores) -> Result<()> {
    const ROUNDS: u64 = 20;
    let (writer, reader) = (stores.with(&["t"]).await?, stores.open().await);
    writer.write("t", round(1)).await?;
    let writing = tokio::spawn(async move {
        for n in 2..=ROUNDS {
            writer.write("t", round(n)).await?;
            writer
                .send(EntryCommit::new(["a", "b"].map(|it| entry(it, "", Some(json(n)), Any))))
                .await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    });
    let reading = async {
        while complete_rounds(&reader).await? < ROUNDS {
            let entries = reader.entries(EntryQuery::default()).await?.items;
            assert!(
                entries.is_empty() || entries.get(1).is_some_and(|b| b.value == entries[0].value)
            );
            tokio::task::yield_now().await;
        }
        Ok(())
    };
    try_join(async { writing.await.expect("the writer does not panic") }, reading).await.map(drop)
}

pub(super) async fn an_abandoned_commit_applies_whole_or_not_at_all(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    store.write("t", round(1)).await?;
    for n in 2..8 {
        let commit = commit("t", round(n));
        let mut sending = Box::pin(store.send(commit.clone()));
        // Drop the first commit after a single poll, and each later one after a longer wait.
        if futures_util::FutureExt::now_or_never(&mut sending).is_none() && n > 2 {
            tokio::time::timeout(Duration::from_millis(n - 3), &mut sending).await.ok();
        }
        drop(sending);
        complete_rounds(&store).await?;
        assert_eq!(store.send(commit).await?, receipt(n + 1, 3 * n));
    }
    assert_eq!(complete_rounds(&store).await?, 7);
    Ok(())
}

/// Returns changes that append three events, and write `n` to two agents and a blob.
fn round(n: u64) -> Changes {
    vec![
        append("t"),
        PutAgent(AgentRecord { body: json(n), ..root("t") }, Any),
        append("t"),
        PutAgent(AgentRecord { body: json(n), ..child("sub", "t") }, Any),
        append("t"),
        put_blob("blob", &n.to_string()),
    ]
}

/// Returns the number of rounds so far, and checks that each later read sees all of them in full.
async fn complete_rounds(store: &Handle) -> Result<u64> {
    let events = store.journal("t").await?.len() as u64;
    assert_eq!(events % 3, 0, "only some of a commit's events were read");
    let rounds = events / 3;

    let blob = store.read_blob("t", "blob").await?.expect("the blob is never absent");
    let in_blob: u64 = serde_json::from_slice(&blob).expect("the blob is whole");
    assert!(in_blob >= rounds, "a commit's events were read before its blob");

    let agents = store.agents(AgentQuery::default()).await?.items;
    let in_agents: Vec<u64> = agents.iter().flat_map(|it| it.record.body.decode()).collect();
    assert!(matches!(in_agents[..], [a, b] if a == b && a >= in_blob), "{in_blob}, {in_agents:?}");

    let head = store.head("t").await?;
    assert_eq!(head.last_seq.0, 3 * (head.revision.0 - 1));
    assert!(head.last_seq.0 >= 3 * in_agents[0], "a commit's records were read before its head");
    Ok(rounds)
}
