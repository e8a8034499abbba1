//! Replays the runs of subagents.

use abide_store_api::{AgentId, LocalAgentStore, RunId, RunQuery, Seq, StoreExt, TreeId, overlap};
use futures_util::{TryStreamExt, stream};

use super::{apply, no_events};
use crate::{
    Result,
    bulk::{RunReader, RunStart},
    journal::{Event, codec},
    state::{Run, Tree},
};

/// Replays, up to `last`, the runs of the subagents whose results their parents do not have.
pub(super) async fn replay_open(
    store: &dyn LocalAgentStore,
    tree: &mut Tree,
    last: Seq,
) -> Result<()> {
    let id = &tree.root.as_tree();
    let mut reader = RunReader::new(store, id, last);
    reader.extend(tree.head().into_iter().flat_map(Run::children).cloned());
    while let Some(group) = reader.next_group().await? {
        let turns = overlap::all(group.iter().map(|run| turn_of(store, id, run)).collect()).await?;
        let continued = group.iter().zip(turns).filter(|(_, turn)| *turn > 1);
        let continued = continued
            .filter_map(|(start, turn)| Some((tree.run(&start.run)?.agent.clone(), turn)))
            .collect();
        recall_all(store, tree, continued).await?;
        for start in group {
            let run = start.run.clone();
            let mut events = codec::decode_each(store, id, reader.events(start));
            while let Some((stored, event)) = events.try_next().await? {
                apply(tree, &stored, event)?;
            }
            let Some(replayed) = tree.run(&run).filter(|it| it.has_started()) else {
                return Err(no_events(id, &run));
            };
            reader.extend(replayed.children().cloned());
        }
    }
    Ok(())
}

/// Returns a run's number among the runs of its agent, or 0 if its first event is missing.
async fn turn_of(store: &dyn LocalAgentStore, id: &TreeId, run: &RunStart) -> Result<i64> {
    let Some(first) = run.first() else { return Ok(0) };
    match codec::decode(store, id, first).await? {
        Event::RunQueued(request) => Ok(request.turn),
        _ => Ok(0),
    }
}

/// Gives `owner` the history of the runs that its subagent `agent` had before run number `turn`.
pub(crate) async fn recall(
    store: &dyn LocalAgentStore,
    owner: &mut Tree,
    agent: AgentId,
    turn: i64,
) -> Result<()> {
    recall_all(store, owner, vec![(agent, turn)]).await
}

/// Like [`recall`], for several subagents.
pub(crate) async fn recall_all(
    store: &dyn LocalAgentStore,
    owner: &mut Tree,
    subagents: Vec<(AgentId, i64)>,
) -> Result<()> {
    let id = &owner.root.as_tree();
    let empty: Vec<_> =
        subagents.into_iter().map(|(agent, turn)| Ok((owner.for_history(agent), turn))).collect();
    let replay = |(tree, turn)| replay_earlier(store, id, tree, turn);
    let mut replayed = overlap::each(stream::iter(empty), |_| 2, replay);
    while let Some(tree) = replayed.try_next().await? {
        owner.set_history(tree.root.clone(), tree.into_history());
    }
    Ok(())
}

/// Replays a subagent's runs before `turn` as the root runs of the empty `tree`, because root runs
/// pass their conversation on.
async fn replay_earlier(
    store: &dyn LocalAgentStore,
    id: &TreeId,
    mut tree: Tree,
    turn: i64,
) -> Result<Tree> {
    let mut earlier = Vec::<RunId>::new();
    let query = RunQuery { agent: Some(tree.root.clone()), ..RunQuery::default() };
    let mut runs = store.all_runs(query);
    while let Some(run) = runs.try_next().await?.filter(|run| run.record.turn < turn) {
        earlier.push(run.record.id);
    }
    // These runs have ended, so all their events count.
    let mut reader = RunReader::new(store, id, Seq(u64::MAX));
    reader.extend(earlier);
    while let Some(group) = reader.next_group().await? {
        for start in group {
            let run = start.run.clone();
            let mut events = codec::decode_each(store, id, reader.events(start));
            while let Some((stored, mut event)) = events.try_next().await? {
                if let Event::RunStarted { profile, .. } = &mut event {
                    *profile = None;
                }
                apply(&mut tree, &stored, event)?;
            }
            if !tree.run(&run).is_some_and(Run::has_ended) {
                return Err(no_events(id, &run));
            }
        }
    }
    Ok(tree)
}
