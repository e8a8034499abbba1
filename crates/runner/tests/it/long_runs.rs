//! Large outputs, compaction, and the cost of a turn.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::TryStreamExt;

use crate::support::*;

fn repeated(label: &str, times: usize) -> Value {
    json!(["look", {"label": label, "times": times}])
}

/// Returns options that skip the search for key patterns, which is slow over megabytes.
fn options(rig: &Rig) -> AgentOptions {
    let mut options = rig.options();
    options.secrets = Secrets::default().without_shapes();
    options
}

/// Returns a rig whose model makes `call(turn)` for `turns` turns, and rejects requests that are
/// larger than `max_bytes`.
fn looping(turns: usize, max_bytes: usize, call: fn(usize) -> Value) -> Rig {
    let made = AtomicUsize::new(0);
    Rig::with(move |asked| {
        let sizes = asked.request.messages.iter().map(|message| match message {
            Message::User(Content::Text(text)) => text.len(),
            Message::Results(results) => results.iter().map(|it| it.output.len()).sum(),
            _ => 100,
        });
        if sizes.sum::<usize>() > max_bytes {
            return Some(Err(ModelError::TooLong("too long".into())));
        }
        if asked.request.tools.is_empty() {
            return Some(Ok(saying("So far, so good.")));
        }
        let turn = made.fetch_add(1, Relaxed);
        Some(Ok(if turn < turns { calling([call(turn)]) } else { saying("done") }))
    })
}

async fn compactions(rig: &Rig) -> usize {
    rig.journal().await.iter().filter(|it| matches!(it.event, Event::Compacted { .. })).count()
}

#[tokio::test(start_paused = true)]
async fn output_is_shown_whole_up_to_64_kib_and_as_an_excerpt_past_that() {
    let rig = Rig::new();
    answer(&options(&rig), &once("root", [repeated("x", 65_536), repeated("x", 65_537)])).await;
    let asked = rig.request("root/1");
    let [whole, excerpt] = asked.results() else { panic!("{:?}", rig.asked()) };
    assert_eq!(whole.output.len(), 65_536);
    assert!(excerpt.output.len() < 33_000 && excerpt.output.contains("read_output"));
}

#[tokio::test(start_paused = true)]
async fn the_rest_of_a_50_mb_output_can_be_read_after_a_restart() {
    let rig = Rig::with(|asked| {
        let id = asked.results().first().filter(|_| asked.turn == 1)?.output.rsplit('"').nth(1)?;
        let reads = [(id, 49_999_991), (id, u64::MAX), ("wrong", 0)];
        Some(Ok(calling(reads.map(|(id, at)| json!(["read_output", {"id": id, "offset": at}])))))
    });
    let prompt = once("root", [repeated("é2345678é", 50_000_000 / 11)]);
    rig.kill_at("root/1", &options(&rig), &prompt);
    answer(&options(&rig), &prompt).await;
    let asked = rig.request("root/2");
    let [tail, past_the_end, unknown] = asked.results() else { panic!("{:?}", rig.asked()) };
    assert_eq!(tail.output, "8é\n[bytes 49999991 to 49999994 of 49999994]");
    assert!(!past_the_end.is_error && unknown.is_error);
}

#[tokio::test(start_paused = true)]
async fn of_output_past_64_mib_the_middle_is_not_kept() {
    for (size_bytes, is_whole) in [(64 << 20, true), ((64 << 20) + 1, false)] {
        let rig = Rig::new();
        answer(&options(&rig), &once("root", [repeated("x", size_bytes)])).await;
        let tree = rig.root().as_tree();
        let blob = rig.store.all_blobs(tree.clone()).try_next().await.unwrap().unwrap();
        let kept = rig.store.blob(&tree, &blob.id).await.unwrap().unwrap();
        assert_eq!(kept.len() >> 10, 64 << 10);
        assert_eq!(kept.iter().all(|&byte| byte == b'x'), is_whole);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_too_large_for_an_event_reads_back_whole() {
    let rig = Rig::with(|_| Some(Ok(saying("x".repeat(300_000)))));
    for _ in 0..2 {
        assert_eq!(answer(&options(&rig), "go").await.len(), 300_000);
    }
}

#[tokio::test(start_paused = true)]
async fn compaction_succeeds_though_the_provider_refuses_long_summaries_too() {
    let rig = looping(12, 40_000, |_| repeated("x", 60_000));
    assert_eq!(answer(&options(&rig), "go").await, "done");
    assert_eq!(compactions(&rig).await, 12);
    let last = rig.seen().requests.last().unwrap().prompt.clone();
    assert!(last.contains("So far, so good.") && last.ends_with("go"), "{last}");
}

#[tokio::test(start_paused = true)]
async fn older_turns_are_summarised_once_usage_passes_four_fifths_of_the_context() {
    for (input_tokens, expected) in [(800, 0), (801, 1)] {
        let rig = Rig::with(move |asked| {
            let usage = Usage::new(input_tokens, 0);
            (asked.label() == "root/0").then(|| Ok(asked.scripted().with_usage(usage)))
        });
        let mut options = rig.options();
        options.limits.context_tokens = Some(1_000);
        answer(&options, &once("root", [call("look", "a")])).await;
        assert_eq!(compactions(&rig).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_prompt_that_is_too_long_by_itself_fails_its_run() {
    let outcome = run(&looping(1, 1, |_| call("look", "a")).options(), "go").await;
    assert_eq!(outcome.status, Status::Failed);
    assert!(outcome.reason.unwrap().contains("the prompt is too long"));
}

#[tokio::test(start_paused = true)]
async fn a_turn_costs_two_commits_of_the_same_size_however_long_the_run() {
    let cost = async |turns| {
        let rig = looping(turns, 5_000, |turn| match turn % 500 {
            0 => repeated("x", 1 << 20),
            _ => call("send", "a"),
        });
        let outcome = run(&options(&rig), "go").await;
        let blobs = rig.store.all_blobs(rig.root().as_tree()).map_ok(|blob| blob.size_bytes);
        // The output is stored once. The other blobs are snapshots.
        let mut sizes = blobs.try_collect::<Vec<_>>().await.unwrap();
        sizes.retain(|size| *size > 128 << 10);
        assert_eq!(sizes, [1 << 20]);
        let commits = &rig.wire.state().commits;
        assert!(outcome.status == Status::Finished && commits.len() < turns * 21 / 10);
        commits.iter().sum::<usize>()
    };
    let (short, long) = (cost(1_000).await, cost(10_000).await);
    assert!(long <= short * 101 / 10, "{short} bytes, and then {long}");
}

#[tokio::test(start_paused = true)]
async fn a_fork_that_is_killed_part_way_can_only_be_removed() {
    let rig = looping(1_100, usize::MAX, |_| repeated("x", 1));
    answer(&options(&rig), "Go.").await;
    let listed = async || -> Vec<_> {
        let roots = inspect::roots(&*rig.store, inspect::Filter::default());
        roots.map_ok(|root| root.status).try_collect().await.unwrap()
    };
    let (root, wired) = (rig.root(), rig.options().store);
    // After its first commit, the fork has no history at all.
    for commits in [1, 2] {
        rig.wire.state().commits_left = Some(commits);
        tokio::select! {
            forked = control::fork(&wired, &root, None) => panic!("{forked:?}"),
            () = wait_until_idle() => rig.wire.state().commits_left = None,
        }

        let agents = rig.store.agents(Default::default()).await.unwrap().items;
        let half = agents.into_iter().map(|it| it.record.id).find(|id| *id != root).unwrap();
        let refusal = Agent::resume(&half, options(&rig)).await.err().unwrap();
        assert!(refusal.to_string().contains("half copied"), "{refusal}");
        assert_eq!(listed().await, [Status::Finished]);
        control::remove(&rig.store, &half).await.unwrap();
        assert_eq!(rig.store.agent(&half).await.unwrap(), None);
    }

    control::fork(&rig.store, &root, None).await.unwrap();
    assert_eq!(listed().await, [Status::Finished; 2]);
}
