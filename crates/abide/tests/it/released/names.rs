//! The Rust names in the released manual's prose and tables. This file only has to compile.

#![expect(dead_code, unused_imports)]

use std::{sync::Arc, time::Duration};

use abide::{
    Agent, AgentOptions, Block, Effect, Limits, Model, ModelError, Models, Outcome, Prompt,
    Purpose, Run, Session, Tool, ToolContext, ToolError, ToolOrigin, ToolSpec, Toolset, Update,
    approvals::{answer as _, pending as _},
    client_calls::{finish, pending as _, take, take_over},
    control::{archive, cancel, fork, prune, remove, unarchive},
    cursor::{import, router as _},
    hooks::Handler,
    inspect::{Log, agent, answer as _, checkpoints, find, roots, tree, verify},
    journal,
    models::Providers,
    postgres::PoolOptions,
    project::{Command, Severity},
    queue::Queue,
    remote::{RemoteLocalAgentStore, RemoteOptions, router as _},
    sandbox::Sandbox,
    server::Server,
    store::{
        AgentId, Change, Conflict, LocalAgentStore, Maintenance, StoreError,
        backend::{
            Head, LeaseState, Presence, Topic, Watchers, check_entries, check_tree, validate,
        },
        copy::{Copied, Side},
        is_blob_pointer,
    },
    tools::{
        CommandHook, CommandLine, CustomTool, CustomTools, McpTransport, Skill, Skills,
        checkpoint::{
            GitCheckpoints, apply, base_commit, confirm, diff, head_commit, restored_unconfirmed,
        },
    },
    triggers::Revision,
};
use serde_json::{Map, Value};

use super::Fallible;

async fn agents_and_runs(options: AgentOptions, id: &AgentId, tools: CustomTools) -> Fallible {
    let _: [Agent; 2] = [Agent::new(options.clone()), Agent::create(options.clone()).await?];
    let agent = Agent::resume(id, options.clone()).await?;
    let _: [Run; 2] = [agent.carry_on().await?, agent.switch_model().await?];

    let mut prompt = Prompt::new("").custom_tools(tools);
    (prompt.retry, prompt.client_tools) = (true, Vec::<ToolSpec>::new());
    agent.submit(prompt).await?;
    Queue::new(&options).claim().await?;

    let mut run = agent.send("").await?;
    let _: [Option<Update>; 2] =
        [run.update().await, futures_util::StreamExt::next(&mut run).await];
    run.suspend();
    run.cancel().await?;
    let Outcome { status: _, .. } = run.wait().await?;

    let AgentOptions { errands: _, limits, .. } = options;
    let Limits { max_steps: _, max_tokens: _, timeout: _, context_tokens: _, .. } = limits;
    let Limits { max_depth: _, max_subagents: _, max_concurrency: _, max_retries: _, .. } = limits;
    Ok(())
}

struct OwnTool(ToolSpec);

#[abide::async_trait]
impl Tool for OwnTool {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(
        &self,
        _: Map<String, Value>,
        context: ToolContext,
    ) -> Result<abide::ToolOutput, ToolError> {
        let ToolContext { call_id, agent_id: _, purpose: _, session, .. } = context;
        Ok(format!("{call_id} in {}", session.workspace.display()).into())
    }
}

async fn tools(
    options: AgentOptions,
    tool: CustomTool,
    spec: ToolSpec,
    session: Session,
) -> Fallible {
    let tool = tool.needs_approval(true).timeout(Duration::from_secs(1));
    CustomTools::new().with(tool)?.serve_stdio(session).await?;
    let own: Vec<Arc<dyn Tool>> = vec![Arc::new(OwnTool(spec))];
    let _ = options.tools(own).tools(Skills::new([Skill::new("name", "description", "body")]));
    Ok(())
}

fn implementations(hook: CommandHook, providers: Providers) -> (impl Handler, impl Models) {
    (hook, providers)
}

async fn stores(store: &dyn Maintenance, server: Server, url: &str) -> Fallible {
    let _ = (store.check().await?, store.repair().await?, store.size_bytes().await?);
    store.reclaim().await?;
    let PoolOptions { prepare: _, listen_url: _, .. } = PoolOptions::default();
    let mut options = RemoteOptions::default();
    (options.patience, options.timeout) = (Duration::ZERO, Duration::ZERO);
    RemoteLocalAgentStore::connect_with(url, "token", options).await?;
    server.serve_with(tokio::net::TcpListener::bind(url).await?, axum::Router::new()).await;
    Ok(())
}

fn variants(copied: Copied, error: StoreError) -> bool {
    use Copied::{Created, Differs, InUse, Unchanged, Updated};

    matches!(copied, Created | Updated | Unchanged | Differs(_) | InUse { .. })
        && matches!(error, StoreError::Unavailable { .. } | StoreError::TooLarge { .. })
}

/// The types that the compatibility page calls closed can be matched and built in full.
fn closed_types(head: Head, text: fn() -> String) {
    let Head { revision: _, last_seq: seq, fence: _ } = head;
    let _ = |(Topic::Tree(_) | Topic::Queues): Topic| {};
    let _ = |(Effect::Read | Effect::Idempotent | Effect::Write): Effect| {};
    let _ = |(Purpose::Live | Purpose::Eval): Purpose| {};
    let _ = |(Severity::Error | Severity::Warning): Severity| {};
    let _ = |(Command::Shell(_) | Command::Argv(_)): Command| {};
    let _ = |(CommandLine::Shell(_) | CommandLine::Argv(_)): CommandLine| {};
    let _ = |(Side::Source | Side::Destination): Side| {};
    let _ = |change: Change| match change {
        Change::PutAgent(_, _) | Change::PutRun(_, _) | Change::PutBlob(_, _, _) => {}
        Change::Append(_) | Change::SetQueue(_) | Change::SetDue(_) | Change::DeleteTree => {}
        Change::DeleteAgent(_, _) | Change::DeleteRun(_, _) => {}
        Change::DeleteEvents(_) | Change::DeleteBlob(_) => {}
    };

    let _ = Conflict::Behind { expected: seq, actual: seq };
    let _ = Block::Text { text: text(), native: None };
    let _ = Block::Reasoning { text: text(), native: None };
    let _ = McpTransport::Stdio { command: text(), args: vec![], env: [].into(), cwd: None };
    let _ = Revision::Commit { id: text(), reference: None };
    let _ = ToolOrigin::Mcp { server: text(), tool: text() };
    let _ = ModelError::Transient { message: text(), retry_after: None };
    let _ = StoreError::Unavailable { context: text(), cause: Arc::new(std::fmt::Error) };
    let _ = StoreError::TooLarge { what: text(), size: 0, limit: 0 };
    let _ = StoreError::Corrupt { place: text(), problem: text() };
    let _ = StoreError::NewerFormat { place: text(), found: 0, supported: 0 };
}
