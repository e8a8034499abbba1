//! Concurrent callers see a single order of events, whether they share a handle or not.

use super::{queues::drain, support::*};

pub(super) async fn concurrent_appends_lose_nothing(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let write = async |store: Handle, writer| {
        let mut receipts = Vec::new();
        for n in 0..5 {
            let key = format!("{writer}.{n}");
            receipts.push((store.write("t", [append("t"), keyed("t", &key)]).await?, key));
            // A rejected commit must not fail other commits that share its sync.
            refusal(store.write("t", [append("t"), append("nowhere")]).await);
        }
        Ok(receipts)
    };
    let receipts = race(stores, 8, write).await.into_iter().collect::<Result<Vec<_>>>()?;

    assert_eq!(store.places("t").await?, (1..=80).map(|n| (n, n)).collect::<Vec<_>>());
    let journal = store.journal("t").await?;
    for (Receipt { revision, last_seq }, key) in receipts.concat() {
        assert_eq!(last_seq.0, 2 * (revision.0 - 1));
        assert_eq!(journal[last_seq.0 as usize - 1].key, Some(key));
    }
    Ok(())
}

pub(super) async fn conditional_writers_never_overwrite_each_other(stores: &Stores) -> Result<()> {
    async fn add_one(store: &Handle, counter: usize) -> Result<Receipt> {
        let more = |count: &Json| json(count.decode::<u64>().expect("it is a number") + 1);
        match counter {
            0 => {
                let read = store.entry("space", "count").await?.expect("the entry exists");
                store.send(set("count", more(&read.value).as_str(), Version(read.version))).await
            }
            1 => {
                let read = store.agent(&"t".into()).await?.expect("the agent exists");
                let agent = AgentRecord { body: more(&read.record.body), ..read.record };
                store.write("t", [PutAgent(agent, Version(read.version))]).await
            }
            _ => {
                let seen = store.head("t").await?.last_seq;
                store.send(commit("t", [keyed("t", &seen.to_string())]).after(seen)).await
            }
        }
    }
    let store = stores.with(&["t"]).await?;
    store.send(set("count", 0, Absent)).await?;
    store.write("t", [PutAgent(AgentRecord { body: json(0), ..root("t") }, Any)]).await?;
    let add = async |store: Handle, _| {
        for step in 0..9 {
            while let Err(refusal) = outcome_of(add_one(&store, step % 3).await) {
                use Conflict::{Behind, Changed};
                assert!(matches!(refusal, Refusal::Conflict(Changed(_) | Behind { .. })));
            }
        }
    };
    race(stores, 4, add).await;

    let all = store.snapshot().await?;
    assert_eq!(all.entries[0].value, json(12));
    assert_eq!(all.agents[0].record.body, json(12));
    assert_eq!(all.events.len(), 12);
    Ok(())
}

pub(super) async fn one_of_many_creators_wins(stores: &Stores) -> Result<()> {
    type Create = fn(&str) -> Commit;
    let contests: [(Subject, Create); 4] = [
        (Subject::Agent("t".into()), |_| commit("t", [PutAgent(root("t"), Absent)]).into()),
        (Subject::Entry("space".into(), "key".into()), |_| set("key", 1, Absent).into()),
        (Subject::Agent("sub".into()), |own| {
            commit(own, [PutAgent(child("sub", own), Any)]).into()
        }),
        (Subject::Run("run".into()), |own| commit(own, [PutRun(run("run", own), Any)]).into()),
    ];
    let trees = ["0", "1", "2", "3", "4", "5"];
    stores.with(&trees).await?;
    for (subject, create) in contests {
        let attempt = |store: Handle, n: usize| async move {
            outcome_of(store.commit(create(trees[n])).await).err()
        };
        let losses: Vec<_> = race(stores, 6, attempt).await.into_iter().flatten().collect();
        assert_eq!(losses, vec![exists(subject); 5]);
    }
    Ok(())
}

pub(super) async fn one_of_many_claimers_wins(stores: &Stores) -> Result<()> {
    for (tree, tenure) in [("t", Tenure::Process), ("u", Tenure::Timed)] {
        stores.with(&[tree]).await?;
        let attempt = |store: Handle, n: usize| async move {
            let name = n.to_string();
            match store.claim(Claim { tenure, ..claim(tree, &name) }).await? {
                Claimed::Granted(_) => Ok((true, name)),
                claimed => Ok((false, held(claimed).name)),
            }
        };
        let answers = race(stores, 8, attempt).await.into_iter().collect::<Result<Vec<_>>>()?;
        assert_eq!(answers.iter().filter(|(won, _)| *won).count(), 1, "{answers:?}");
        assert!(answers.iter().all(|(_, owner)| *owner == answers[0].1), "{answers:?}");
    }
    Ok(())
}

pub(super) async fn each_queued_tree_goes_to_one_claimer(stores: &Stores) -> Result<()> {
    let store = stores.open().await;
    let trees: Vec<_> = ('a'..='p').map(String::from).collect();
    for tree in &trees {
        store.enqueue(tree, "project", Timestamp(1)).await?;
    }
    let shares = race(stores, 6, async |store: Handle, _| drain(&store, "project").await).await;
    let mut claimed = shares.into_iter().collect::<Result<Vec<_>>>()?.concat();
    claimed.sort();
    assert_eq!(claimed, trees);
    Ok(())
}
