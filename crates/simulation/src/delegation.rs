//! Interrupts, at every commit, a parent that messages, continues and stops background subagents.
//!
//! A message becomes a new run if its subagent has already ended, so the number of runs depends on
//! timing. A [`Scenario`](crate::scenario::Scenario) needs one script for each run, which is why
//! this history has its own model and checks.

use std::{
    collections::{BTreeMap, BTreeSet},
    future, mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use abide_runner::{
    Agent, AgentOptions, Block, Content, Message, Model, ModelError, ModelRequest, OnDelta, Prompt,
    Reply, Status, Tool, ToolCall, ToolContext, ToolError, ToolOutput, ToolSpec, async_trait,
    control, inspect,
};
use abide_store_api::{
    Claim, Claimed, Commit, Lease, LocalAgentStore, Receipt, Result as StoreResult,
};
use serde_json::{Map, Value, json};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    Clock, Coverage, Simulation, Tap, Tapped,
    fault::{Claims, Fault},
    history::PROCESS_TIMEOUT,
};

/// The prompts that the first subagent receives, in order.
const PROMPTS: [&str; 3] = ["<first>", "<message>", "<again>"];

/// The models, the tool and the connection to the store of one process.
struct Process {
    seen: Arc<Mutex<Seen>>,
    fault: Option<(usize, Fault)>,
    spec: ToolSpec,
    died: Notify,
    told_to_stop: Notify,
    claims: Claims,
}

/// What all the processes of one history have done.
#[derive(Default)]
struct Seen {
    commits: usize,
    kinds: BTreeSet<String>,
    leases: Vec<Lease>,
    /// The first request that was sent for each agent's first prompt and number of replies.
    requests: BTreeMap<(String, usize), ModelRequest>,
    writes: BTreeSet<String>,
    violations: Vec<String>,
}

pub(crate) fn at_every_commit(simulation: &Simulation) -> Coverage {
    let mut coverage = Coverage::default();
    for commit in 0..run(simulation, None, &mut coverage) {
        for fault in [Fault::CrashBefore, Fault::CrashAfter, Fault::Stop] {
            run(simulation, Some((commit, fault)), &mut coverage);
        }
    }
    coverage
}

/// Runs a history, and returns how many commits it attempted.
fn run(simulation: &Simulation, fault: Option<(usize, Fault)>, coverage: &mut Coverage) -> usize {
    let seen = Arc::new(Mutex::new(Seen::default()));
    let is_over = (0..2).any(|_| {
        let (died, told_to_stop, claims) = Default::default();
        let spec = ToolSpec::new("write", "", json!({}));
        let process =
            Arc::new(Process { seen: seen.clone(), fault, spec, died, told_to_stop, claims });
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().start_paused(simulation.clock == Clock::Paused);
        let running = async {
            timeout(PROCESS_TIMEOUT, process.claims.outlast(process.work(simulation))).await
        };
        match runtime.build().expect("a runtime can be built").block_on(running) {
            Ok(Ok(is_over)) => is_over,
            failure => panic!("{failure:?} with {fault:?}"),
        }
    });
    let mut seen = seen.lock().unwrap();
    assert!(is_over, "the run does not finish after {fault:?}");
    assert!(seen.violations.is_empty(), "{:?} with {fault:?}", seen.violations);
    coverage.histories += 1;
    coverage.kinds.append(&mut seen.kinds);
    seen.commits
}

impl Process {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }

    /// Starts or resumes the run, and returns whether it finished.
    async fn work(self: &Arc<Self>, simulation: &Simulation) -> abide_runner::Result<bool> {
        let store = (simulation.open)().await;
        let leases = mem::take(&mut self.seen().leases);
        for lease in leases.iter().filter(|lease| lease.ttl.is_some()) {
            store.release(lease).await?;
        }
        let (tapped, model) = (Tapped { store: store.clone(), tap: self.clone() }, self.clone());
        let models = move |_: &str| Ok(model.clone() as Arc<dyn Model>);
        let options = AgentOptions::new(Arc::new(tapped), models, "model")
            .custom_tools(vec![self.clone() as Arc<dyn Tool>]);
        let agent = Agent::keyed("delegation", options);
        let working = async {
            let mut run = agent.send(Prompt::new("<root>").key("root")).await?;
            loop {
                tokio::select! {
                    biased;
                    () = self.told_to_stop.notified() => run.suspend(),
                    update = run.update() => if update.is_none() {
                        break run.wait().await;
                    },
                }
            }
        };
        let outcome = tokio::select! {
            biased;
            () = self.died.notified() => return Ok(false),
            outcome = working => outcome?,
        };
        if outcome.status != Status::Finished {
            return Ok(false);
        }
        inspect::verify(&store, agent.id()).await?;
        let nodes = inspect::tree(&*store, agent.id()).await?;
        let statuses: Vec<_> = nodes.iter().map(|node| node.agent.status).collect();
        self.seen().audit(&statuses, outcome.tree.subagents);
        control::remove(&store, agent.id()).await?;
        Ok(true)
    }

    async fn die<T>(&self) -> T {
        self.died.notify_one();
        future::pending().await
    }
}

impl Seen {
    /// Checks that each prompt and the result of each of the `runs` of subagents arrived once.
    fn audit(&mut self, statuses: &[Status], runs: u64) {
        let count = |agent: &str, text: &str| {
            let last = self.requests.iter().rfind(|((prompt, _), _)| prompt == agent);
            last.map_or(0, |(_, request)| texts(request).filter(|it| it.contains(text)).count())
        };
        let prompts = PROMPTS.map(|prompt| count(PROMPTS[0], prompt));
        let reports = [" has ended", "answer to <again>"].map(|text| count("<root>", text));
        let expected = [Status::Finished, Status::Finished, Status::Cancelled];
        if prompts != [1; 3] || reports != [runs as usize, 1] || statuses != expected {
            self.violations.push(format!("{prompts:?} prompts, {reports:?} reports, {statuses:?}"));
        }
    }
}

fn texts(request: &ModelRequest) -> impl Iterator<Item = &str> {
    request.messages.iter().filter_map(|message| match message {
        Message::User(Content::Text(text)) => Some(text.as_str()),
        _ => None,
    })
}

/// Returns the call that the root makes after this many replies, or `None` if it answers.
fn root_call(replies: usize) -> Option<ToolCall> {
    let task = |prompt: &str, id: &str| {
        (
            "task",
            json!({"subagent_type": "general", "prompt": prompt, "id": id, "background": true}),
        )
    };
    let control = |action: &str, id: &str| ("task_control", json!({"action": action, "id": id}));
    let calls = [
        task(PROMPTS[0], ""),
        task(PROMPTS[1], "general-1"),
        control("wait", "general-1"),
        task(PROMPTS[2], "general-1"),
        task("<endless>", ""),
        control("list", ""),
        control("stop", "general-2"),
    ];
    calls.into_iter().nth(replies).map(|(name, input)| ToolCall::new(name, input))
}

#[async_trait]
impl Model for Process {
    async fn reply(&self, request: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
        let agent = texts(request).next().expect("a conversation contains a prompt");
        let replies = request.messages.iter().filter(|it| matches!(it, Message::Assistant(_)));
        let replies = replies.count();
        {
            let mut seen = self.seen();
            let first = seen.requests.entry((agent.to_owned(), replies));
            if first.or_insert_with(|| request.clone()) != request {
                seen.violations.push(format!("request {agent}/{replies} changed"));
            }
        }
        // A subagent is slower than its parent, so that it is still working when it is messaged.
        sleep(Duration::from_millis(if agent == "<root>" { 1 } else { 10 })).await;
        let has_written = matches!(request.messages.last(), Some(Message::Results(_)));
        let call = match agent {
            "<root>" => root_call(replies),
            "<endless>" => future::pending().await,
            _ => (!has_written).then(|| ToolCall::new("write", json!({}))),
        };
        let answer = format!("answer to {}", texts(request).last().unwrap_or_default());
        Ok(Reply::new([call.map_or_else(|| Block::text(answer), Block::Call)]))
    }
}

#[async_trait]
impl Tool for Process {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(&self, _: Map<String, Value>, on: ToolContext) -> Result<ToolOutput, ToolError> {
        let mut seen = self.seen();
        if !seen.writes.insert(on.call_id.as_str().to_owned()) {
            seen.violations.push("a write ran twice".to_owned());
        }
        Ok("written".to_owned().into())
    }
}

#[async_trait]
impl Tap for Process {
    async fn commit(&self, store: &dyn LocalAgentStore, commit: Commit) -> StoreResult<Receipt> {
        let Commit::Tree(changes) = commit.clone() else { return store.commit(commit).await };
        let number = {
            let mut seen = self.seen();
            seen.commits += 1;
            seen.commits - 1
        };
        let fault = self.fault.filter(|(at, _)| *at == number).map(|(_, fault)| fault);
        match fault {
            Some(Fault::CrashBefore) => self.die().await,
            Some(Fault::Stop) => self.told_to_stop.notify_one(),
            _ => {}
        }
        let receipt = store.commit(commit).await?;
        self.seen().kinds.extend(changes.events().map(|event| event.kind.clone()));
        if fault == Some(Fault::CrashAfter) {
            return self.die().await;
        }
        Ok(receipt)
    }

    async fn claim(&self, store: &dyn LocalAgentStore, claim: Claim) -> StoreResult<Claimed> {
        let _in_flight = self.claims.begin().await;
        let claimed = store.claim(Claim { ttl: Duration::from_secs(600), ..claim }).await?;
        if let Claimed::Granted(lease) = &claimed {
            self.seen().leases.push(lease.clone());
        }
        Ok(claimed)
    }

    async fn renew(&self, _: &dyn LocalAgentStore, _: &Lease) -> StoreResult<()> {
        Ok(())
    }
}
