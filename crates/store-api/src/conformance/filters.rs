//! A record must match every filter that is set, and a limit counts only matching records.

use futures_util::TryStreamExt;

use super::support::*;

/// Returns one query for each subset of `filters`.
fn combinations<Q: Clone + Default>(filters: &[fn(&mut Q)]) -> Vec<Q> {
    let mut queries = vec![Q::default()];
    for filter in filters {
        let mut narrowed = queries.clone();
        narrowed.iter_mut().for_each(filter);
        queries.append(&mut narrowed);
    }
    queries
}

/// Returns the expected page for a limit of two. The small limit exposes a backend that applies the
/// limit before it filters.
fn first_two<T: Clone>(all: &[T], matches: impl Fn(&T) -> bool) -> Page<T> {
    Page::take(all.iter().filter(|item| matches(item)).cloned(), Some(2))
}

pub(super) async fn agent_filters_combine(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    for tree in ["t", "u"] {
        let subagents = (0..16_usize).map(|n| AgentRecord {
            origin: ["suite", "Suite"][n % 2].into(),
            project: ["project", "other"][n / 2 % 2].into(),
            status: ["idle", "done", "failed"][n % 3].into(),
            updated_at: Timestamp(998 + n as i64 % 5),
            ..child(&format!("{}{n}{tree}", ["t", "s"][n / 8]), tree)
        });
        let puts = subagents.chain([root(tree)]).map(|agent| PutAgent(agent, Absent));
        store.write(tree, puts.collect::<Changes>()).await?;
    }
    let all = store.snapshot().await?.agents;
    assert_eq!(all.len(), 34);
    for query in combinations::<AgentQuery>(&[
        |query| query.id = Some("t4u".into()),
        |query| query.id_prefix = Some("t".into()),
        |query| query.tree = Some("t".into()),
        |query| query.roots_only = true,
        |query| query.origin = Some("suite".into()),
        |query| query.project = Some("project".into()),
        |query| query.statuses = vec!["idle".into(), "failed".into(), "idle".into()],
        |query| query.after = Some((Timestamp(1_000), "t5".into())),
    ]) {
        let page = store.agents(AgentQuery { limit: Some(2), ..query.clone() }).await?;
        assert_eq!(page, first_two(&all, |agent| query.matches(agent)), "{query:?}");
    }
    Ok(())
}

pub(super) async fn an_id_prefix_is_literal(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let ids = odd_ids();
    let puts = ids.iter().map(|id| PutAgent(child(id, "t"), Absent));
    store.write("t", puts.collect::<Changes>()).await?;
    let all = store.snapshot().await?.agents;
    for prefix in ids.iter().map(String::as_str).chain(["a\0", "x", "e", "?", "[a]"]) {
        let query = AgentQuery { id_prefix: Some(prefix.into()), ..AgentQuery::default() };
        let found: Vec<_> = store.all_agents(query).try_collect().await?;
        let expected = all.iter().filter(|agent| agent.record.id.as_str().starts_with(prefix));
        assert_eq!(found, expected.cloned().collect::<Vec<_>>(), "prefix {prefix:?}");
    }
    Ok(())
}

pub(super) async fn run_filters_combine(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t", "u"]).await?;
    for tree in ["t", "u"] {
        store.populate(tree).await?;
        let agents = [tree.to_owned(), format!("{tree}/sub")];
        let runs = (0..8_usize).map(|n| RunRecord {
            turn: n as i64 % 3,
            ..run(&format!("{n}{tree}"), &agents[n % 2])
        });
        store.write(tree, runs.map(|run| PutRun(run, Absent)).collect::<Changes>()).await?;
    }
    let all = store.snapshot().await?.runs;
    assert_eq!(all.len(), 20);
    for query in combinations::<RunQuery>(&[
        |query| query.id = Some("3t".into()),
        |query| query.tree = Some("t".into()),
        |query| query.tree = Some("u".into()),
        |query| query.agent = Some("t/sub".into()),
        |query| query.agent = Some("t".into()),
        |query| query.after = Some((1, "4".into())),
    ]) {
        let page = store.runs(RunQuery { limit: Some(2), ..query.clone() }).await?;
        assert_eq!(page, first_two(&all, |run| query.matches(run)), "{query:?}");
    }
    Ok(())
}

pub(super) async fn tree_and_entry_filters_combine(stores: &Stores) -> Result<()> {
    let ids = ["", "a", "b", "bb", "c"];
    let store = stores.with(&ids).await?;
    let puts = ids.map(|namespace| ids.map(|key| entry(namespace, key, Some(json(1)), Absent)));
    store.send(EntryCommit::new(puts.concat())).await?;
    let all = store.snapshot().await?;
    assert_eq!((all.trees.len(), all.entries.len()), (5, 25));

    for query in combinations::<TreeQuery>(&[
        |query| query.id = Some("b".into()),
        |query| query.id = Some("ab".into()),
        |query| query.after = Some("".into()),
        |query| query.after = Some("b".into()),
    ]) {
        let page = store.trees(TreeQuery { limit: Some(2), ..query.clone() }).await?;
        assert_eq!(page, first_two(&all.trees, |tree| query.matches(&tree.id)), "{query:?}");
    }
    for query in combinations::<EntryQuery>(&[
        |query| query.namespace = Some("b".into()),
        |query| query.namespace = Some(String::new()),
        |query| query.key = Some("b".into()),
        |query| query.after = Some(("a".into(), "bb".into())),
        |query| query.after = Some(("b".into(), "a".into())),
        |query| query.after = Some(("b".into(), "b".into())),
    ]) {
        let page = store.entries(EntryQuery { limit: Some(2), ..query.clone() }).await?;
        assert_eq!(page, first_two(&all.entries, |entry| query.matches(entry)), "{query:?}");
    }
    Ok(())
}

pub(super) async fn event_ranges_stay_within_their_tree_and_run(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t", "u"]).await?;
    store.populate("t").await?;
    store.write("t", [append("t"), append("t/sub"), keyed("t", "last")]).await?;
    let key = |run: &str, key: &str| EventRange::Key(run.into(), key.into());
    for (tree, range, expected) in [
        ("t", EventRange::After(Seq(2)), &[3, 4, 5][..]),
        ("t", EventRange::Run("t".into(), 0), &[1, 3, 5]),
        ("t", EventRange::Run("t/sub".into(), 1), &[4]),
        ("t", key("t", "key"), &[1]),
        ("t", key("t/sub", "key"), &[2]),
        ("t", key("t/sub", "last"), &[]),
        ("t", key("t", ""), &[]),
        ("t", EventRange::Run("missing".into(), 0), &[]),
        ("u", EventRange::After(Seq::ZERO), &[]),
        ("u", EventRange::Run("t".into(), 0), &[]),
        ("u", key("t", "key"), &[]),
        ("missing", key("t", "key"), &[]),
    ] {
        let query = EventQuery { tree: tree.into(), range, limit: None };
        let Page { items, more } = store.events(query.clone()).await?;
        let seqs: Vec<_> = items.iter().map(|event| event.seq.0).collect();
        assert_eq!((&seqs[..], more), (expected, false), "{query:?}");
        let none = store.events(EventQuery { limit: Some(0), ..query.clone() }).await?;
        assert_eq!(none, Page { items: vec![], more: !seqs.is_empty() }, "{query:?}");
    }
    Ok(())
}
