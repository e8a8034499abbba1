//! Replies and summaries that cannot be used, and refusals that the runner recovers from.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::support::*;

type Answered = Result<Reply, ModelError>;

/// Returns a rig whose model gives `answers` in order, whatever it is asked, and then says `done`.
fn answering(answers: impl IntoIterator<Item = Answered>) -> Rig {
    let (answers, next) = (Vec::from_iter(answers), AtomicUsize::new(0));
    Rig::with(move |_| {
        Some(answers.get(next.fetch_add(1, Relaxed)).cloned().unwrap_or(Ok(saying("done"))))
    })
}

fn reasoning() -> Block {
    Block::Reasoning { text: "Hm.".into(), native: Some(json!({"signature": "s"})) }
}

/// Returns a reply with one call, after which the conversation has about `tokens`.
fn looking(tokens: u64) -> Answered {
    let mut reply = calling([call("look", "a")]).with_usage(Usage::new(tokens, 0));
    reply.blocks.insert(0, reasoning());
    Ok(reply)
}

fn stopped(text: &str, stop: StopReason) -> Answered {
    Ok(saying(text).with_stop(stop).with_usage(Usage::new(4_000, 96)))
}

fn last_messages(rig: &Rig) -> String {
    format!("{:?}", rig.seen().requests.last().unwrap().request.messages)
}

fn summaries(rig: &Rig) -> usize {
    rig.asked().iter().filter(|label| *label == "summary/0").count()
}

fn unusable_replies() -> [(Reply, &'static str); 6] {
    let writing = calling([call("send", "a"), call("send", "b")]);
    let mut refusal = writing.clone().with_stop(StopReason::Refusal);
    refusal.stop_detail = Some("cyber".into());
    [
        (Reply::default(), "neither an answer nor a call"),
        (Reply::new([reasoning(), Block::text(" \n")]), "neither an answer nor a call"),
        (saying("<think>Hmm.</think>\n"), "neither an answer nor a call"),
        (refusal, "declined to answer (cyber)"),
        (saying("I cannot.").with_stop(StopReason::Refusal), "declined to answer (I cannot.)"),
        (writing.with_stop(StopReason::Abnormal), "ended abnormally"),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_no_answer_is_asked_for_again_and_four_fail_the_run() {
    for (reply, reason) in unusable_replies() {
        let rig = answering(vec![Ok(reply.clone()); 3]);
        for _ in 0..2 {
            assert_eq!(answer(&rig.options(), "go").await, "done");
        }
        let reminders = usize::from(reason.contains("neither"));
        assert_eq!(last_messages(&rig).matches("reply was empty").count(), reminders);
        assert_eq!(rig.seen().requests[3].request.messages.len(), 1 + 2 * reminders);

        let rig = answering(vec![Ok(reply); 4]);
        let outcome = run(&rig.options(), "go").await;
        assert_eq!((outcome.status, outcome.own.steps), (Status::Failed, 4));
        assert_eq!(outcome.own.usage, Usage::new(28, 12));
        assert!(outcome.reason.as_ref().unwrap().contains(reason), "{outcome:?}");
        assert!(rig.ran().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_subagent_with_no_answer_returns_an_error() {
    let rig = Rig::with(|asked| (asked.name() != "root").then(|| Ok(Reply::default())));
    answer(&rig.options(), &once("root", [task("child".into())])).await;
    assert!(rig.request("root/1").results()[0].is_error);
    assert_eq!(rig.statuses().await, [Status::Finished, Status::Failed]);
}

#[tokio::test(start_paused = true)]
async fn only_a_complete_summary_replaces_the_conversation() {
    let overflow = || [looking(10), Err(ModelError::TooLong("long".into()))];
    for (bad, reason) in [
        (stopped("Half a", StopReason::Length), "cut off"),
        (stopped("Half a", StopReason::Refusal), "declined to summarise"),
        (stopped("", StopReason::Complete), "was empty"),
    ] {
        let rig = answering(overflow().into_iter().chain([bad.clone(), Ok(saying("Whole."))]));
        assert_eq!(answer(&rig.options(), "go").await, "done");
        assert!(rig.request("summary/0").request.system.ends_with("at most 800 words."));
        assert!(last_messages(&rig).contains("Whole.") && !last_messages(&rig).contains("Half"));

        let rig = answering(overflow().into_iter().chain(vec![bad; 4]));
        let outcome = run(&rig.options(), "go").await;
        assert_eq!((outcome.status, summaries(&rig)), (Status::Failed, 4));
        assert!(outcome.reason.unwrap().contains(reason));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_window_leads_to_a_summary_and_leaves_nothing_in_the_answer() {
    let cut = || stopped("Cut ", StopReason::Length);
    for replies in [vec![cut(), stopped("Cut ", StopReason::ContextFull)], vec![cut(); 4]] {
        let rig = answering([looking(4_000)].into_iter().chain(replies));
        for _ in 0..2 {
            assert_eq!(answer(&rig.options(), "go").await, "done");
        }
        assert_eq!(summaries(&rig), 1);
        assert!(!last_messages(&rig).contains("Cut "));
    }
}

#[tokio::test(start_paused = true)]
async fn replies_that_stay_truncated_after_a_summary_fail_the_run() {
    let rig = Rig::with(|asked| match asked.label().as_str() {
        "go/0" => Some(looking(4_000)),
        "summary/0" => None,
        _ => Some(stopped("Cut ", StopReason::Length)),
    });
    assert_eq!((run(&rig.options(), "go").await.status, summaries(&rig)), (Status::Failed, 1));
}

#[tokio::test(start_paused = true)]
async fn a_paused_reply_is_sent_back_and_begins_the_answer() {
    let rig = answering([stopped("Nearly ", StopReason::Paused)]);
    for _ in 0..2 {
        assert_eq!(answer(&rig.options(), "go").await, "Nearly done");
    }
    assert!(matches!(rig.request("go/1").request.messages[..], [_, Message::Assistant(_)]));
}

fn unexplained() -> Answered {
    Err(ModelError::Unexplained("no".into()))
}

#[tokio::test(start_paused = true)]
async fn an_unexplained_refusal_that_is_not_about_length_loses_nothing() {
    // A long conversation is sent twice, and then once without its older messages.
    for (tokens, refusals) in [(10, 1), (50_000, 3)] {
        let rig = answering([looking(tokens)].into_iter().chain(vec![unexplained(); refusals]));
        assert_eq!(run(&rig.options(), "go").await.cause, Some(SuspendCause::Settings));
        let refused = rig.request("go/1").request;
        assert_eq!((answer(&rig.options(), "go").await.as_str(), summaries(&rig)), ("done", 0));
        assert!(rig.seen().requests.last().unwrap().request == refused);
    }

    let rig = answering([looking(50_000), unexplained()]);
    assert_eq!((answer(&rig.options(), "go").await.as_str(), summaries(&rig)), ("done", 0));
}

#[tokio::test(start_paused = true)]
async fn an_unexplained_refusal_leads_to_a_summary_if_a_shorter_request_is_accepted() {
    let replies = [Ok(calling([call("send", "a")])), Ok(saying("Short."))];
    let rig = answering([looking(50_000), unexplained(), unexplained()].into_iter().chain(replies));
    assert_eq!((answer(&rig.options(), "go").await.as_str(), summaries(&rig)), ("done", 1));
    assert!(last_messages(&rig).contains("Short."));
    assert_eq!(rig.ran().len(), 1, "the call in the trial's reply must not run");
}

#[tokio::test(start_paused = true)]
async fn summaries_that_are_tried_on_suspicion_are_counted_and_bounded() {
    let (trial, cut) = (stopped("OK", StopReason::Complete), stopped("Half", StopReason::Length));
    let attempt = [unexplained(), unexplained(), trial, cut];
    let attempts = attempt.into_iter().cycle().take(3 * 4);
    let rig =
        answering([looking(50_000)].into_iter().chain(attempts).chain(vec![unexplained(); 4]));
    for _ in 0..2 {
        let outcome = run(&rig.options(), "go").await;
        assert_eq!((outcome.cause, summaries(&rig)), (Some(SuspendCause::Settings), 3));
        assert_eq!(outcome.own.usage, Usage::new(50_000 + 6 * 4_000, 6 * 96));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_error_about_the_context_is_believed_only_after_the_retries() {
    let crowded = |times| vec![Err(ModelError::MaybeTooLong("context size".into())); times];
    for (times, expected) in [(6, 0), (7, 1)] {
        let rig = answering([looking(4_000)].into_iter().chain(crowded(times)));
        assert_eq!(
            (answer(&rig.options(), "go").await.as_str(), summaries(&rig)),
            ("done", expected)
        );
    }
    assert_eq!(run(&answering(crowded(7)).options(), "go").await.cause, Some(SuspendCause::Outage));
}

#[tokio::test(start_paused = true)]
async fn refused_reasoning_is_dropped_once() {
    let refused = || Err(ModelError::InvalidReasoning("bad".into()));
    let rig = answering([looking(10), refused(), refused()]);
    assert_eq!(run(&rig.options(), "go").await.cause, Some(SuspendCause::Settings));
    answer(&rig.options(), "go").await;
    assert!(!last_messages(&rig).contains("Hm."));
}

#[tokio::test(start_paused = true)]
async fn adapted_options_last_for_the_run_and_a_client_that_never_settles_suspends_it() {
    let adapting = |is_endless: bool| {
        Rig::with(move |asked| {
            let mut options = Box::new(asked.request.options.clone());
            let count = options.dialect.len();
            options.dialect.insert(count.to_string());
            let error = ModelError::Incompatible { message: "no".into(), options };
            (is_endless || count == 0).then_some(Err(error))
        })
    };
    let (rig, prompt) = (adapting(false), once("root", [task("child".into())]));
    rig.kill_at("child/0", &rig.options(), &prompt);
    answer(&rig.options(), &prompt).await;
    assert_eq!(rig.asked(), ["root/0", "root/0", "child/0", "child/0", "root/1"]);

    assert_eq!(run(&adapting(true).options(), "go").await.cause, Some(SuspendCause::Settings));
}

#[tokio::test(start_paused = true)]
async fn the_answer_starts_again_after_a_reminder() {
    let rig = answering([stopped("do", StopReason::Length), Ok(Reply::default())]);
    for _ in 0..2 {
        assert_eq!(answer(&rig.options(), "go").await, "done");
    }
}

#[tokio::test(start_paused = true)]
async fn corrected_options_replace_the_pinned_ones_only_if_the_first_request_is_refused() {
    let refused = || Err(ModelError::Settings("check effort".into()));
    for (answers, cause, expected) in [
        (vec![refused(), refused()], None, None),
        (vec![refused()], None, Some("high")),
        (vec![looking(10), refused(), refused()], Some(SuspendCause::Settings), Some("high")),
    ] {
        let rig = answering(answers);
        let mut wrong = rig.options();
        wrong.model_options.effort = Some("high".into());
        assert_eq!(run(&wrong, "go").await.cause, Some(SuspendCause::Settings));

        assert_eq!(run(&rig.options(), "go").await.cause, cause);
        let effort = rig.seen().requests.last().unwrap().request.options.effort.clone();
        assert_eq!(effort.as_deref(), expected);
    }
}
