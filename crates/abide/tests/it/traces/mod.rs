//! Runs are exported as OpenTelemetry traces.

mod collector;

use std::{collections::BTreeSet, net::TcpListener};

use abide_test_provider::Usage;
use axum::http::StatusCode;

use self::collector::{Collector, attribute};
use crate::support::*;

const CAPTURE: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
const KEY: &str = "q7Zp2LmX9vRt4KbN8sWd";

fn traced(model: impl Fn(&Request) -> Action + Send + Sync + 'static) -> (Sandbox, Collector) {
    let mut sandbox = Sandbox::new(Store::Sqlite, model);
    sandbox.write("abide.toml", "name = 'shop'\n");
    let collector = Collector::start(&mut sandbox);
    (sandbox, collector)
}

fn trace_count(collector: &Collector) -> usize {
    collector.spans().into_iter().map(|it| it.trace_id).collect::<BTreeSet<_>>().len()
}

#[test]
fn a_killed_run_is_one_trace_in_which_no_span_is_repeated() {
    let (sandbox, collector) = traced(|request| match (request.prompt(), request.turns) {
        ("root", 0) => delegate(["child"]),
        ("child", 0) => shell("echo 1 >>$MARKS/ran; sleep 600"),
        _ => say("done"),
    });
    let command = || sandbox.abide(["run", "root", "--key", "once"]);
    let mut run = command().spawn();
    run.runs_until(|_| sandbox.marks("ran").len() == 1 && collector.spans().len() == 2);
    run.kill();

    command().succeeds();
    command().succeeds();

    let expected = [
        "invoke_agent shop",
        "  chat test",
        "  resume interrupted",
        "  execute_tool task",
        "    invoke_agent general",
        "      chat test",
        "      execute_tool shell: interrupted",
        "      chat test",
        "  chat test",
    ];
    assert_eq!(collector.outline(), expected);
    assert_eq!(trace_count(&collector), 1);
    let spans = collector.spans();
    assert_eq!(spans.iter().map(|it| &it.span_id).collect::<BTreeSet<_>>().len(), spans.len());
    for span in &spans {
        let parent = spans.iter().find(|it| it.span_id == span.parent_span_id).unwrap_or(span);
        assert!(parent.start_time_unix_nano <= span.start_time_unix_nano, "{span:#?}");
        assert!(span.end_time_unix_nano <= parent.end_time_unix_nano, "{span:#?}");
    }
    let events = sandbox.events(&sandbox.root_id());
    for (name, first) in [("invoke_agent shop", "runQueued"), ("execute_tool shell", "callStarted")]
    {
        let span = spans.iter().find(|it| it.name == name).unwrap();
        assert_eq!(of_type(&events, first)[0]["at"], span.start_time_unix_nano / 1_000_000);
    }
}

#[test]
fn a_background_subagent_is_under_its_call_and_a_follow_up_is_a_new_trace() {
    let (sandbox, collector) = traced(|request| match (request.prompt(), request.turns) {
        ("root", 0) => {
            call("task", json!({"subagent_type": "general", "prompt": "child", "background": true}))
        }
        _ => say("done"),
    });
    sandbox.abide(["run", "root"]).succeeds();
    let nested = ["  execute_tool task", "    invoke_agent general", "      chat test"];
    assert!(collector.outline().windows(3).any(|it| it == nested), "{:#?}", collector.outline());

    sandbox.abide(["run", "again", "--agent", &sandbox.root_id()]).succeeds();

    assert_eq!(trace_count(&collector), 2);
}

#[test]
fn the_process_that_cancels_a_waiting_run_ends_its_trace_and_a_fork_repeats_nothing() {
    let (sandbox, collector) = traced(|_| call("deploy", json!({})));
    sandbox.define_tool("deploy", "true", "needs_approval = true");
    sandbox.abide(["run", "Deploy"]).exits(3);
    let id = sandbox.root_id();

    sandbox.abide(["cancel", &id]).succeeds();
    sandbox.abide(["fork", &id]).succeeds();

    let expected = [
        "invoke_agent shop: cancelled",
        "  chat test",
        "  suspend approval",
        "  execute_tool deploy: cancelled",
    ];
    assert_eq!(collector.outline(), expected);
}

#[test]
fn a_worker_follows_the_standard_variables_and_counts_cached_tokens_as_input() {
    let (mut sandbox, collector) = traced(|_| {
        let usage = Usage { cache_read_tokens: 200, cache_write_tokens: 3000, ..Usage::default() };
        Reply::new().text("done").usage(usage).into()
    });
    sandbox
        .set("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .set("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
        .set("OTEL_EXPORTER_OTLP_HEADERS", format!("authorization=Bearer%20{KEY}"))
        .set("OTEL_SERVICE_NAME", "bots")
        .set("OTEL_RESOURCE_ATTRIBUTES", "service.name=other,team=a%2Cb")
        .set("TRACEPARENT", format!("00-{}-{}-01", "0a".repeat(16), "0b".repeat(8)));
    sandbox.git_init();
    sandbox.abide(["submit", "Work"]).succeeds();

    sandbox.abide(["worker", "--drain"]).succeeds();

    let (headers, export) = collector.exports().remove(0);
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(headers["content-type"], "application/json");
    assert_eq!(headers["content-encoding"], "gzip");
    let resource = export.resource.unwrap().attributes;
    assert_eq!(attribute(&resource, "service.name").unwrap(), "bots");
    assert_eq!(attribute(&resource, "team").unwrap(), "a,b");
    let spans = collector.spans();
    let [chat, agent] = &spans[..] else { panic!("{spans:#?}") };
    for (key, value) in [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "anthropic"),
        ("gen_ai.request.model", "test"),
        ("gen_ai.usage.input_tokens", "3210"),
        ("gen_ai.usage.cache_read.input_tokens", "200"),
        ("gen_ai.usage.cache_creation.input_tokens", "3000"),
    ] {
        assert_eq!(attribute(&chat.attributes, key).unwrap(), value);
    }
    assert_eq!(agent.links[0].trace_id, [0x0a; 16]);
    assert_eq!(agent.links[0].span_id, [0x0b; 8]);
}

#[test]
fn content_is_opt_in_and_the_headers_reach_only_the_collector() {
    let (mut sandbox, collector) = traced(|request| match request.turns {
        0 => Reply::new()
            .call(
                "shell",
                json!({"command": "echo walrus shop-front-2; env; cat $MARKS/key; exit 1"}),
            )
            .call("walrus", json!({}))
            .into(),
        _ => say("walrus"),
    });
    sandbox.set("OTEL_EXPORTER_OTLP_HEADERS", format!("x-team={KEY},x-dataset=shop-front-2"));
    sandbox.write(sandbox.root.join("marks/key"), KEY);

    sandbox.abide(["run", "walrus"]).succeeds();

    let exported = format!("{:?}", collector.spans());
    assert_contains(&exported, "execute_tool unknown");
    assert!(!exported.contains("walrus"), "{exported}");
    let journal = format!("{:?}", sandbox.events(&sandbox.root_id()));
    assert_contains(&journal, "[redacted:OTEL_EXPORTER_OTLP_HEADERS]");
    assert!(!journal.contains(KEY) && !journal.contains("OTLP_HEADERS="), "{journal}");

    sandbox.abide(["run", &format!("walrus {KEY}")]).env(CAPTURE, "true").succeeds();

    let spans = collector.spans();
    assert!(!format!("{spans:?}").contains(KEY));
    let last = |name: &str, key: &str| {
        attribute(&spans.iter().rfind(|it| it.name == name).unwrap().attributes, key).unwrap()
    };
    assert_contains(&last("invoke_agent shop", "gen_ai.input.messages"), "walrus [redacted:");
    assert_eq!(last("invoke_agent shop", "output.value"), "walrus");
    assert_contains(&last("chat test", "gen_ai.input.messages"), "tool_call_response");
    assert_contains(&last("chat test", "gen_ai.output.messages"), "walrus");
    assert_contains(&last("execute_tool shell", "gen_ai.tool.call.arguments"), "echo walrus");
    assert_contains(&last("execute_tool shell", "gen_ai.tool.call.result"), "walrus shop-front-2");
}

#[test]
fn spans_that_a_busy_collector_refused_are_sent_again() {
    let (sandbox, collector) = traced(|request| match request.turns {
        0 => shell(until_marked("sent")),
        _ => say("done"),
    });
    collector.refusals.lock().unwrap().push(StatusCode::SERVICE_UNAVAILABLE);
    let mut run = sandbox.abide(["run", "Work"]).spawn();
    run.runs_until(|_| collector.spans().len() == 1);
    sandbox.mark("sent");
    run.exits(0);

    let expected = ["invoke_agent shop", "  chat test", "  execute_tool shell", "  chat test"];
    assert_eq!(collector.outline(), expected);
}

#[test]
fn a_collector_that_cannot_be_used_is_reported_once_and_the_run_succeeds() {
    let (sandbox, collector) = traced(|request| match request.turns {
        0..3 => shell("true"),
        _ => say("done"),
    });
    collector.refusals.lock().unwrap().extend([StatusCode::UNAUTHORIZED; 20]);
    // Nothing accepts this listener's connections, so its requests are never answered.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_url = format!("http://{}/?key={KEY}", silent.local_addr().unwrap());
    for (name, value, problem) in [
        ("OTEL_SERVICE_NAME", "bots", "401 Unauthorized"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", silent_url.as_str(), "did not answer"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "only http/protobuf and http/json"),
    ] {
        // With no timeout, a command that waited for the collector would never exit.
        let run = sandbox.abide(["run", "Work"]).env("OTEL_EXPORTER_OTLP_TIMEOUT", "0");
        let output = run.env(name, value).succeeds();

        assert_eq!(output.stdout, "done\n");
        assert_contains(&output.stderr, problem);
        assert_eq!(output.stderr.matches("traces").count(), 1, "{}", output.stderr);
        assert!(!output.stderr.contains(KEY), "{}", output.stderr);
    }
}
