//! Deleting a record also deletes the records that depend on it, and nothing else.

use super::support::*;

async fn populated(stores: &Stores) -> Result<Handle> {
    let store = stores.with(&["t"]).await?;
    store.populate("t").await?;
    Ok(store)
}

/// Returns the ids of all agents and of all runs.
async fn ids(store: &Handle) -> Result<(Vec<String>, Vec<String>)> {
    let Snapshot { agents, runs, .. } = store.snapshot().await?;
    let agents = agents.iter().rev().map(|agent| agent.record.id.to_string());
    Ok((agents.collect(), runs.iter().map(|run| run.record.id.to_string()).collect()))
}

pub(super) async fn deleting_events_restarts_the_index_and_frees_the_keys(
    stores: &Stores,
) -> Result<()> {
    let store = populated(stores).await?;
    store.write("t", [append("t")]).await?;
    let run = store.run(&"t".into()).await?;
    assert_eq!(store.write("t", [DeleteEvents("t".into())]).await?, receipt(4, 3));
    assert_eq!(store.run(&"t".into()).await?, run);
    assert_eq!(store.event(&"t".into(), EventRange::Key("t".into(), "key".into())).await?, None);

    let store = stores.reopen(store).await;
    store.write("t", [keyed("t", "key"), append("t/sub")]).await?;
    assert_eq!(store.places("t").await?, [(2, 1), (4, 1), (5, 2)]);
    Ok(())
}

pub(super) async fn deleting_a_run_deletes_its_events(stores: &Stores) -> Result<()> {
    let store = populated(stores).await?;
    store.write("t", [DeleteRun("t/sub".into(), Present)]).await?;
    let (agents, runs) = ids(&store).await?;
    assert_eq!((agents.len(), runs), (2, vec!["t".into()]));
    let no_run = Refusal::NotFound(Subject::Run("t/sub".into()));
    assert_eq!(refusal(store.write("t", [append("t/sub")]).await), no_run);

    store.write("t", [PutRun(run("t/sub", "t"), Absent), keyed("t/sub", "key")]).await?;
    assert_eq!(store.places("t").await?, [(1, 1), (3, 1)]);
    Ok(())
}

pub(super) async fn deleting_an_agent_deletes_its_runs_but_not_its_subagents(
    stores: &Stores,
) -> Result<()> {
    let store = populated(stores).await?;
    let more = [
        PutRun(run("second", "t/sub"), Absent),
        PutRun(run("third", "t/sub"), Absent),
        PutAgent(child("x", "t/sub"), Absent),
        PutRun(run("x", "x"), Absent),
        append("second"),
        append("x"),
    ];
    store.write("t", more).await?;
    // The run's precondition is checked before the deletion of its agent removes the run.
    store
        .write("t", [DeleteAgent("t/sub".into(), Any), DeleteRun("third".into(), Present)])
        .await?;

    let left = vec!["t".to_owned(), "x".to_owned()];
    assert_eq!(ids(&store).await?, (left.clone(), left));
    assert_eq!(store.run(&"second".into()).await?, None);
    assert_eq!(store.places("t").await?, [(1, 1), (4, 1)]);
    assert_eq!(store.agent(&"x".into()).await?.map(|it| it.record), Some(child("x", "t/sub")));
    assert_eq!(store.read_blob("t", "blob").await?, Some("t".into()));
    Ok(())
}

pub(super) async fn a_run_follows_its_new_agent(stores: &Stores) -> Result<()> {
    let store = populated(stores).await?;
    store.write("t", [PutRun(run("t", "t/sub"), Any), PutRun(run("t/sub", "t"), Any)]).await?;
    store.write("t", [DeleteAgent("t/sub".into(), Any)]).await?;
    assert_eq!(ids(&store).await?, (vec!["t".into()], vec!["t/sub".into()]));
    assert_eq!(store.places("t").await?, [(2, 1)]);
    Ok(())
}

pub(super) async fn deleting_a_tree_deletes_everything_in_it(stores: &Stores) -> Result<()> {
    let (store, other) = (stores.with(&["u"]).await?, stores.open().await);
    store.populate("u").await?;
    let before = store.snapshot().await?;
    store.create_tree("t").await?;
    store.populate("t").await?;
    let lease = other.own("t", Tenure::Process, LONG).await?;

    assert_eq!(store.send(commit("t", [DeleteTree]).after(Seq(2))).await?, Receipt::default());
    assert_eq!(other.snapshot().await?, before);
    assert_eq!(other.journal("t").await?, []);
    assert_eq!(other.read_blob("t", "blob").await?, None);
    assert_eq!(refusal(other.renew(&lease).await), lost("t"));
    assert_eq!(refusal(other.send(commit("t", []).fenced(lease.fence)).await), lost("t"));
    other.release(&lease).await?;

    let again = commit("t", [DeleteTree]).fenced(lease.fence).after(Seq(9));
    assert_eq!(store.send(again).await?, Receipt::default());
    assert_eq!(store.snapshot().await?, before);
    Ok(())
}

pub(super) async fn a_deleted_tree_starts_afresh(stores: &Stores) -> Result<()> {
    let (store, other) = (populated(stores).await?, stores.open().await);
    let before = other.snapshot().await?;
    for tenure in [Tenure::Process, Tenure::Timed] {
        let lease = other.own("t", tenure, LONG).await?;
        other.write("t", [append("t"), put_blob("extra", "")]).await?;
        store.write("t", [DeleteTree]).await?;
        assert_eq!(store.create_tree("t").await?, receipt(1, 0));
        store.populate("t").await?;
        assert_eq!(other.snapshot().await?, before);
        assert_eq!(refusal(other.send(commit("t", []).fenced(lease.fence)).await), lost("t"));
    }
    Ok(())
}

pub(super) async fn deletes_do_not_reach_other_trees(stores: &Stores) -> Result<()> {
    let store = populated(stores).await?;
    let before = store.snapshot().await?;
    store.create_tree("u").await?;
    let deletes = [
        DeleteAgent("t/sub".into(), Any),
        DeleteRun("t".into(), Absent),
        DeleteEvents("t/sub".into()),
        DeleteBlob("blob".into()),
    ];
    store.write("u", deletes).await?;
    store.write("u", [DeleteTree]).await?;
    store.write("t/sub", [DeleteTree]).await?;
    assert_eq!(store.snapshot().await?, before);
    Ok(())
}
