//! Data that a database, a parser or a line-based file format might normalise.
//!
//! Each case reads through the writer's handle and also through a new handle, which has no cache.

use super::support::*;

fn unusual_json() -> Vec<Json> {
    let flat = [
        r#"{ "b" :1,  "a":	[ 1 ,2 ] }"#,
        "{\n  \"lines\": [\r\n    1,\r2\n\n  ]\r\n}",
        r#"{"z":1,"a":2,"z":3,"":4}"#,
        r#"{"\u0000":"a\u0000b"}"#,
        r#"["\ud800","\udc00 \ud83d","\uD83D\uDE00"]"#,
        r#""\u00e9 é \/ / \\n \n \"""#,
        "\"\u{2028}\u{2029}\u{85}\u{7f}\u{feff}\u{ffff}😀\"",
        "[1e308,1E+999,-0,-0.0,1.10,1e-400,18446744073709551616,0.1000000000000000055511]",
        r#""{\"a\":\n1}""#,
        "null",
        "false",
        r#""""#,
        "0",
    ];
    let deep = ["[".repeat(20_000) + &"]".repeat(20_000), "[\n".repeat(200) + &"]".repeat(200)];
    flat.map(json).into_iter().chain(deep.map(json)).collect()
}

pub(super) async fn json_is_kept_byte_for_byte(stores: &Stores) -> Result<()> {
    let store = stores.with(&["t"]).await?;
    let samples: Vec<_> = (0..).map(|n: u32| n.to_string()).zip(unusual_json()).collect();
    for (id, text) in &samples {
        let changes = [
            PutAgent(AgentRecord { body: text.clone(), ..child(id, "t") }, Absent),
            PutRun(RunRecord { body: text.clone(), ..run(id, id) }, Absent),
            Append(NewEvent { payload: text.clone(), ..event(id) }),
        ];
        store.write("t", changes).await?;
        store.send(set(id, text.as_str(), Absent)).await?;
    }
    for store in [store, stores.open().await] {
        for (id, text) in &samples {
            let (id, text) = (id.as_str(), Some(text.clone()));
            assert_eq!(store.agent(&id.into()).await?.map(|agent| agent.record.body), text);
            assert_eq!(store.run(&id.into()).await?.map(|run| run.record.body), text);
            let event = store.event(&"t".into(), EventRange::Run(id.into(), 0)).await?;
            assert_eq!(event.map(|event| event.payload), text);
            assert_eq!(store.entry("space", id).await?.map(|entry| entry.value), text);
        }
    }
    Ok(())
}

pub(super) async fn any_text_serves_as_an_id_or_label(stores: &Stores) -> Result<()> {
    let records = |text: &str| {
        let (origin, project, status) = (text.into(), text.into(), text.into());
        (
            AgentRecord { origin, project, status, ..root(text) },
            RunRecord { status: text.into(), ..run(text, text) },
            NewEvent { kind: text.into(), key: Some(text.into()), ..event(text) },
        )
    };
    let store = stores.open().await;
    for text in &odd_ids() {
        let (agent, run, event) = records(text);
        let changes = [
            PutAgent(agent, Absent),
            PutRun(run, Absent),
            Append(event),
            put_blob(text, text),
            SetQueue(Some(text.clone())),
            SetDue(Some(Timestamp(1))),
        ];
        store.write(text, changes).await?;
        store.send(EntryCommit::new([entry(text, text, Some(json(1)), Absent)])).await?;
    }
    let handles = [store, stores.open().await];
    for text in odd_ids().iter().map(String::as_str) {
        let (agent, run, event) = records(text);
        for store in &handles {
            let by_labels = AgentQuery {
                origin: Some(text.into()),
                project: Some(text.into()),
                statuses: vec![text.into()],
                ..AgentQuery::default()
            };
            let stored = Stored { tree: text.into(), version: Revision(1), record: agent.clone() };
            assert_eq!(store.agent(&text.into()).await?.as_ref(), Some(&stored));
            assert_eq!(store.agents(by_labels).await?.items, [stored]);
            assert_eq!(store.run(&text.into()).await?.map(|it| it.record), Some(run.clone()));
            let by_key =
                store.event(&text.into(), EventRange::Key(text.into(), text.into())).await?;
            assert_eq!(by_key, Some(event.clone().placed(Seq(1), 1)));
            assert_eq!(store.read_blob(text, text).await?, Some(text.to_owned().into()));
            let name = store.entry(text, text).await?.map(|entry| [entry.namespace, entry.key]);
            assert_eq!(name, Some([text.into(), text.into()]));
        }
        let lease =
            granted(handles[0].claim(Claim { holder: text.into(), ..claim_next(text) }).await?);
        assert_eq!(lease.tree, text.into());
        let TreeRecord { queue, holder, .. } = handles[1].head(text).await?;
        assert_eq!([queue, holder.map(|it| it.name)], [Some(text.into()), Some(text.into())]);
    }
    Ok(())
}

pub(super) async fn extreme_numbers_are_kept(stores: &Stores) -> Result<()> {
    const ASCENDING: [i64; 6] = [i64::MIN, -1, 0, 1, (1 << 53) + 1, i64::MAX];
    let store = stores.open().await;
    for (id, number) in ["a", "b", "c", "d", "e", "f"].into_iter().zip(ASCENDING) {
        let changes = [
            PutAgent(AgentRecord { updated_at: Timestamp(number), ..root(id) }, Absent),
            PutRun(RunRecord { turn: number, ..run(id, id) }, Absent),
            Append(NewEvent { at: Timestamp(number), ..event(id) }),
            SetQueue(Some("project".into())),
            SetDue(Some(Timestamp(number))),
        ];
        store.send(TreeCommit { id: CommitId(number as u64), ..commit(id, changes) }).await?;
    }
    for store in [&store, &stores.open().await] {
        let Snapshot { trees, agents, runs, events, .. } = store.snapshot().await?;
        assert!(trees.iter().flat_map(|it| it.due_at).eq(ASCENDING.map(Timestamp)), "{trees:?}");
        assert!(agents.iter().rev().map(|it| it.record.updated_at.0).eq(ASCENDING), "{agents:?}");
        assert!(runs.iter().map(|it| it.record.turn).eq(ASCENDING), "{runs:?}");
        assert!(events.iter().map(|it| it.at.0).eq(ASCENDING), "{events:?}");
    }
    assert_eq!(super::queues::drain(&store, "project").await?, ["a", "b", "c", "d"]);
    Ok(())
}

pub(super) async fn blobs_are_kept_byte_for_byte(stores: &Stores) -> Result<()> {
    let mut noise = vec![0; 300_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let samples: [(&str, Bytes); 6] = [
        ("empty", Bytes::new()),
        ("every byte", (0..=255).collect()),
        ("line ends", "\u{feff}one\r\ntwo\nthree\r \n\n".into()),
        ("noise", noise.into()),
        ("pointer", format!("abide-blob 1 sha256:{} 5\n", "0".repeat(64)).into()),
        ("zeros", vec![0; 5_000].into()),
    ];
    let store = stores.with(&["t"]).await?;
    store.write("t", samples.clone().map(|(id, bytes)| PutBlob(id.into(), bytes, Absent))).await?;
    for store in [store, stores.open().await] {
        let blobs = store.snapshot().await?.blobs;
        assert_eq!(blobs.len(), samples.len());
        for ((_, info, read), (id, bytes)) in blobs.into_iter().zip(samples.clone()) {
            assert_eq!(info, BlobInfo { id: id.into(), size_bytes: bytes.len() as u64 });
            assert!(read == Some(bytes), "blob {id:?} has changed");
        }
    }
    Ok(())
}
