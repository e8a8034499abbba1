//! The Rust examples of the released manual. Each function or module is one example, unchanged
//! apart from its imports and any part that a comment names.

use std::sync::Arc;

use abide::{
    Agent, AgentOptions, Prompt, Status, Subagent, ToolError,
    hooks::{Handler, Hook, Hooks, Reach},
    journal::Record,
    jsonl::JsonlLocalAgentStore,
    models::{Provider, Providers},
    postgres::{PoolOptions, PostgresLocalAgentStore, deadpool_postgres::Pool},
    sqlite::SqliteLocalAgentStore,
    store::{AgentId, ComposedLocalAgentStore, LocalAgentStore, Result, TreeId, copy},
    tools::{
        BuiltinTools, CommandLine, CommandTool, CustomTool, CustomTools, InvalidTool, McpServer,
        McpTransport,
        checkpoint::{CheckpointOptions, GitCheckpoints},
    },
};

use super::{answer, in_child_process, options};
use crate::support::*;

#[test]
fn the_library_example_runs_once_however_often_it_is_repeated() {
    let run = in_child_process(async {
        let store = Arc::new(SqliteLocalAgentStore::open("state.db").await?);
        let options =
            AgentOptions::new(store, Providers::from_env(), "anthropic/claude-sonnet-4-6")
                .instructions("You review code.")
                .tools(BuiltinTools::new().protect("state.db"))
                .subagent(Subagent::new("tester", "Writes tests.", "You write tests."));
        let agent = Agent::keyed("review-42", options);
        let run = agent.send(Prompt::new("Review the change.").key("review-42")).await?;
        let outcome = run.wait().await?;
        match outcome.status {
            Status::Finished => println!("{}", outcome.text),
            status => eprintln!("{status}: {}", outcome.reason.unwrap_or_default()),
        }
        Ok(())
    });
    let sandbox = Sandbox::new(Store::Default, |request| match (request.prompt(), request.turns) {
        ("Test it.", _) => say(format!("Told: {}", request.system)),
        (_, 0) => call("task", json!({"subagent_type": "tester", "prompt": "Test it."})),
        _ => report(request),
    });

    assert_contains(&run(&sandbox), "Told: You write tests.");
    assert_contains(&run(&sandbox), "Told: You write tests.");
    assert_eq!(sandbox.requests().len(), 3);
}

/// The conformance example. Each backend's own crate runs the suite, so here it is only compiled:
/// the test harness does not collect tests from inside a function.
#[allow(dead_code, unnameable_test_items)]
fn conformance() {
    mod backend {
        use abide::jsonl::JsonlLocalAgentStore as MyStore;

        struct InTempDir(tempfile::TempDir);

        impl abide::store::conformance::Fixture for InTempDir {
            type Store = MyStore;

            async fn open(&self) -> MyStore {
                MyStore::open(self.0.path()).await.unwrap()
            }
        }

        abide::store::conformance!(InTempDir(tempfile::tempdir().unwrap()));
    }
}

async fn open_composed() -> Result<impl LocalAgentStore> {
    let records = JsonlLocalAgentStore::open("history").await?;
    let blobs = SqliteLocalAgentStore::open("blobs.db").await?;
    Ok(ComposedLocalAgentStore::new(Arc::new(records), Arc::new(blobs)))
}

async fn open_postgres(url: &str, pool: Option<Pool>) -> Result<PostgresLocalAgentStore> {
    match pool {
        Some(pool) => PostgresLocalAgentStore::with_pool(pool, PoolOptions::default()).await,
        None => PostgresLocalAgentStore::connect(url).await,
    }
}

#[expect(unused_must_use, reason = "the manual ignores the result of `copy_entries`")]
async fn back_up(
    from: &dyn LocalAgentStore,
    to: &dyn LocalAgentStore,
    tree: &TreeId,
) -> Result<()> {
    let outcome = copy::copy_tree(from, to, tree, |progress| eprintln!("{progress:?}")).await?;
    println!("{outcome:?}");
    copy::copy_entries(from, to).await?;
    Ok(())
}

fn save_files(options: &mut AgentOptions) {
    let mut saving = CheckpointOptions::default();
    saving.exclude = vec!["state.db".into()];
    saving.setup = Some("npm ci".into());
    options.checkpoints = Some(Arc::new(GitCheckpoints::new(saving)));
}

#[test]
fn checkpoints_in_a_composed_store_are_backed_up_to_postgres() {
    let run = in_child_process(async {
        let tools = BuiltinTools::new().protect("state.db").protect("abide.toml");
        let mut options = options().tools(tools).workspace("checkout");
        options.store = Arc::new(open_composed().await?);
        save_files(&mut options);
        let agent = Agent::keyed("saved", options.clone());
        agent.send("Write.").await?.wait().await?;
        let postgres = open_postgres(&std::env::var("ABIDE_STORE")?, None).await?;
        Ok(back_up(&*options.store, &postgres, &agent.id().to_string().into()).await?)
    });
    let sandbox = Sandbox::new(Store::Postgres, |request| match request.turns {
        0 => call("write", json!({"path": "notes", "content": "saved\n"})),
        _ => report(request),
    });
    sandbox.sh("git init -q checkout; git -C checkout commit -qm Start --allow-empty").succeeds();

    assert_contains(&run(&sandbox), "Created");
    let diff = sandbox.abide(["show", "--key=saved", "--diff"]);
    assert_contains(&diff.in_dir(sandbox.project.join("checkout")).succeeds().stdout, "+saved");
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Text {
    /// The text to measure.
    text: String,
}

async fn count_words(input: Text, _context: abide::ToolContext) -> Result<usize, ToolError> {
    Ok(input.text.split_whitespace().count())
}

fn function_tools() -> Result<CustomTools, InvalidTool> {
    let count = CustomTool::new("count_words", "Count words.", count_words);
    CustomTools::new().with(count.effect(abide::Effect::Read))
}

#[test]
fn a_function_is_a_tool() {
    let run = in_child_process(async { answer(options().custom_tools(function_tools()?)).await });
    let sandbox = Sandbox::new(Store::Default, |request| match request.turns {
        0 => call("count_words", json!({"text": "one two three"})),
        _ => say(format!("{} words", outputs(request)[0])),
    });
    assert_contains(&run(&sandbox), "Finished: 3 words");
}

#[test]
fn a_command_is_a_tool_that_waits_for_approval() {
    let run = in_child_process(async {
        let command = CommandLine::Argv(vec!["python3".into(), "deploy.py".into()]);
        let mut deploy = CommandTool::new("deploy", "Deploy a tag.", command);
        deploy.input_schema =
            json!({"properties": {"tag": {"type": "string"}}, "required": ["tag"]});
        deploy.secrets = vec!["DEPLOY_TOKEN".into()];
        deploy.needs_approval = true;
        let tools = CustomTools::new().with(deploy).expect("its name and schema are valid");
        answer(options().custom_tools(tools)).await
    });
    let sandbox = Sandbox::new(Store::Default, |_| call("deploy", json!({"tag": "v1"})));
    assert_contains(&run(&sandbox), "Waiting:");
}

/// Only compiled, because the server that it names is not ours.
#[expect(dead_code)]
fn mcp_server() -> impl abide::Toolset {
    let token = std::env::var("DOCS_TOKEN").unwrap_or_default();
    McpServer::new(
        "docs",
        McpTransport::Http {
            url: "https://example.com/mcp".into(),
            headers: [("Authorization".into(), format!("Bearer {token}"))].into(),
        },
    )
}

async fn audited(mut options: AgentOptions, handler: impl Handler + 'static) {
    let hooks = Hooks::attach(&mut options);
    hooks.set([Hook::new("audit", ["callStarted"], handler)]);
    hooks.start(Reach::Project);
    answer(options).await.unwrap(); // The manual has a comment here.
    hooks.finish(std::time::Duration::from_secs(10)).await;
}

#[test]
fn a_hook_receives_its_events() {
    struct Audit;

    #[abide::async_trait]
    impl Handler for Audit {
        async fn handle(&self, _root: &AgentId, _record: &Record) -> Result<(), ToolError> {
            println!("audited");
            Ok(())
        }
    }

    let run = in_child_process(async {
        audited(options().tools(BuiltinTools::new()), Audit).await;
        Ok(())
    });
    let sandbox = Sandbox::new(Store::Default, |request| match request.turns {
        0 => shell("true"),
        _ => say("Done."),
    });
    assert_eq!(run(&sandbox).matches("audited").count(), 1);
}

#[test]
fn providers_take_a_base_url_and_a_script_directory() {
    let run = in_child_process(async {
        // The manual's URL is `http://localhost:8080`.
        let providers = Providers::from_env()
            .with_base_url(Provider::OpenAi, std::env::var("LOCAL_URL")?)
            .with_script_dir("tests/scripts")
            .with_idle_timeout(std::time::Duration::from_secs(60))
            .with_max_reply_bytes(16 << 20);
        answer(AgentOptions::new(options().store, providers.clone(), "openai/smollm2")).await?;
        answer(AgentOptions::new(options().store, providers, "script/hello.toml")).await
    });
    let mut sandbox = Sandbox::new(Store::Default, |request| say(&request.target));
    let url = format!("{}/local/v1", sandbox.provider.url());
    sandbox.set("LOCAL_URL", url);
    sandbox.write("tests/scripts/hello.toml", "[[conversation]]\nreply = [{ text = 'Hello.' }]");
    assert_contains(&run(&sandbox), "Finished: /local/v1/chat/completions\nFinished: Hello.");
}
