//! The examples of the released API documentation, through the `abide::` paths.
//!
//! Addresses are replaced with ones on loopback. An example that only repeats a call from the
//! manual is in `manual.rs`: `BuiltinTools`, `conformance!`, and opening JSONL and Postgres.

use std::{env, sync::Arc};

use abide::{
    Agent, AgentOptions, Block, Effect, Model, ModelError, ModelRequest, Models, OnDelta, Prompt,
    Reply, Subagent, async_trait,
    deploy::{Checkouts, Deployments},
    evals::{Suite, SuiteOptions},
    models::{Provider, Providers},
    origin::Origin,
    project::{Project, evals::Evals},
    remote::RemoteLocalAgentStore,
    server::{Server, ServerOptions, Token},
    sqlite::SqliteLocalAgentStore,
    store::*,
    tools::{BuiltinTools, CustomTool, CustomTools},
    triggers::{Event, Intake},
};
use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;

use super::{Fallible, answer, in_child_process, options, stores};
use crate::support::{Sandbox, Store, assert_contains, call, json, report, say};

#[test]
fn the_front_page_runs_an_agent_whose_tree_is_then_listed() {
    let run = in_child_process(async {
        let store = Arc::new(SqliteLocalAgentStore::open("agents.db").await?);
        let options =
            AgentOptions::new(store, Providers::from_env(), "anthropic/claude-sonnet-4-6")
                .tools(BuiltinTools::new().protect("agents.db"))
                .subagent(Subagent::new("tester", "Writes tests.", "You write and run tests."));
        let agent = Agent::keyed("review-42", options);
        let run = agent.send(Prompt::new("Review the last commit.").key("review-42")).await?;
        println!("{}", run.wait().await?.text);

        let store = SqliteLocalAgentStore::open("agents.db").await?;
        for tree in store.trees(TreeQuery::default()).await?.items {
            println!("{} is at event {}", tree.id, tree.last_seq);
        }
        Ok(())
    });
    let printed = run(&Sandbox::new(Store::Default, |_| say("Looks good.")));
    assert_contains(&printed, "Looks good.\n");
    assert_contains(&printed, " is at event ");
}

#[tokio::test]
async fn a_closure_resolves_a_model_of_the_users_own() -> Fallible {
    struct Echo;

    #[async_trait]
    impl Model for Echo {
        async fn reply(&self, _: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
            Ok(Reply::new([Block::text("Looks good.")]))
        }
    }

    let store = Arc::new(MemoryLocalAgentStore::new());
    let models = |_: &str| Ok(Arc::new(Echo) as Arc<dyn Model>);
    let options = AgentOptions::new(store, models, "echo")
        .instructions("You review code.")
        .subagent(Subagent::new("tester", "Writes tests.", "You write tests."));
    let agent = Agent::keyed("review-42", options);
    let run = agent.send(Prompt::new("Review the change.").key("review-42")).await?;
    assert_eq!(run.wait().await?.text, "Looks good.");
    Ok(())
}

#[tokio::test]
async fn a_commit_applies_once_and_a_late_one_is_refused() -> Fallible {
    let store = MemoryLocalAgentStore::new();
    let tree = TreeId::from("reviewer");
    let root = AgentRecord {
        id: tree.root(),
        parent: None,
        origin: "example".into(),
        project: "default".into(),
        status: "idle".into(),
        updated_at: Timestamp::now(),
        body: Json::parse(r#"{"name":"Reviewer"}"#)?,
    };
    let create = TreeCommit::new(tree.clone()).with(Change::PutAgent(root, Expect::Absent));
    let receipt = store.commit(create.clone().into()).await?;
    assert_eq!(store.commit(create.into()).await?, receipt);

    let ttl = std::time::Duration::from_secs(15);
    let claim = Claim::new(ClaimTarget::Tree(tree.clone()), "this process", ttl);
    let Claimed::Granted(lease) = store.claim(claim).await? else { panic!("the tree is free") };
    store.release(&lease).await?;
    let late = TreeCommit::new(tree).fenced(lease.fence).with(Change::SetDue(None));
    assert!(matches!(store.commit(late.into()).await, Err(StoreError::LeaseLost(_))));
    // The conformance example opens its second handle in this way.
    assert_eq!(store.reopen().trees(TreeQuery::default()).await?.items.len(), 1);
    Ok(())
}

#[test]
fn the_examples_that_only_build_a_value_succeed() -> Fallible {
    let store = Arc::new(MemoryLocalAgentStore::new());
    let _routes: axum::Router = abide::cursor::router(store, abide::cursor::Options::default());

    let providers = Providers::new().with_base_url(Provider::OpenAi, "http://localhost:8080");
    let _model = providers.resolve("openai/smollm2")?;

    let script = r#"
        [[conversation]]
        prompt = "notes"    # if the latest user message contains this

        [[conversation.reply]]
        calls = [{ name = "read", input = { path = "notes.md" } }]

        [[conversation.reply]]
        text = "Your notes say: {{results}}"
    "#;
    let _script = abide::models::Script::parse("greeter.toml", script)?;

    let domain: abide::sandbox::Domain = "*.example.com".parse()?;
    assert!(domain.allows("api.example.com", 443) && !domain.allows("example.com", 443));
    Ok(())
}

#[test]
fn an_agent_has_builtin_tools_in_its_workspace_and_a_closure_as_a_tool() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Text {
        /// The text to measure.
        text: String,
    }

    fn equip(options: AgentOptions) -> AgentOptions {
        options.workspace("checkout").tools(BuiltinTools::new().protect("checkout/state.db"))
    }

    let run = in_child_process(async {
        let count =
            CustomTool::new("count_words", "Count words.", |input: Text, _context| async move {
                Ok(input.text.split_whitespace().count())
            });
        let tools = CustomTools::new().with(count.effect(Effect::Read))?;
        answer(equip(options()).custom_tools(tools)).await
    });
    let sandbox = Sandbox::new(Store::Default, |request| match request.turns {
        0 => call("count_words", json!({"text": "one two"})),
        1 => call("shell", json!({"command": "cat notes"})),
        _ => report(request),
    });
    sandbox.write("checkout/notes", "in the workspace");
    assert_contains(&run(&sandbox), "Finished: 2\nin the workspace");
}

#[test]
fn a_project_is_loaded_and_its_evals_run() {
    let run = in_child_process(async {
        match Project::load(".", &|name| env::var(name).ok()) {
            Ok(project) => println!("{} subagents", project.subagents.len()),
            Err(problems) => eprintln!("{problems}"),
        }

        let agent = options();
        let env = |name: &str| env::var(name).ok();
        let options = SuiteOptions::new(Project::load(".", &env)?, agent, "scratch");
        let suite = Suite::new(Evals::load(".", &env)?.cases, options).await?;
        for report in suite.run(&CancellationToken::new()).collect::<Vec<_>>().await {
            println!("{}: {:?}", report.id, report.status);
        }
        Ok(())
    });
    let sandbox = Sandbox::new(Store::Default, |_| say("Hello, Ada."));
    sandbox.write("bot/subagents/tester.md", "You write tests.");
    sandbox.write("evals/greets.eval.toml", "message = 'Hi.'\n[[check]]\nreply.contains = 'Ada'");
    assert_contains(&run(&sandbox), "1 subagents\ngreets: Passed");
}

#[test]
fn a_deployments_files_are_checked_out() {
    let run = in_child_process(async {
        let store = Arc::new(SqliteLocalAgentStore::open("../state.db").await?);
        let checkouts = Checkouts::new("releases", vec![stores::REPOSITORY.parse()?]);
        let current = Deployments::new(store).pin("prod", None).await?;
        let files = checkouts.open(&current).await?;
        println!("{}", std::fs::read_to_string(files.as_ref().join("bot/instructions.md"))?);
        Ok(())
    });
    let (sandbox, _provider) = stores::open(Store::Sqlite);
    assert_contains(&run(&sandbox), "You lead a release.");
}

#[test]
fn an_accepted_event_is_queued_once_and_is_listed_through_a_server() {
    const TOKEN: &str = "a-token-for-these-tests";

    let run = in_child_process(async {
        let options = options();
        for _ in 0..2 {
            let origin = Origin::new("tracker", "bugs", json!({"ticket": 7}));
            let event = Event::new(origin, "ticket-7", "opened", "Triage ticket 7.");
            println!("queued as {}", Intake::new(options.clone()).accept(event).await?.run_id());
        }

        let stopping = CancellationToken::new();
        let server = Server::new(ServerOptions::new(options, Token::new(TOKEN)?, stopping.clone()));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let serving = tokio::spawn(async move { server.serve(listener).await });

        let store = RemoteLocalAgentStore::connect(&url, TOKEN).await?;
        for tree in store.trees(TreeQuery::default()).await?.items {
            println!("{} has {} events", tree.id, tree.last_seq);
        }
        stopping.cancel();
        Ok(serving.await?)
    });
    let printed = run(&Sandbox::new(Store::Default, |_| unreachable!("no worker runs")));
    assert_eq!(printed.matches(" has 1 events").count(), 1, "{printed}");
}

/// Only compiled, because `forward_if_asked` has to be the first call in a program's `main`.
#[expect(dead_code)]
fn sandboxed(options: abide::AgentOptions) -> Fallible {
    abide::tools::sandbox::forward_if_asked();
    abide::tools::sandbox::check()?;
    let mut sandbox = abide::sandbox::Sandbox::default();
    sandbox.egress = Some(vec!["*.example.org".parse()?]);
    let _options = options.sandbox(sandbox);
    Ok(())
}
