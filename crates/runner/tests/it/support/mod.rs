//! A rig of scripted models and tools around one store.
//!
//! Tests run on a paused clock, which moves only when nothing else can. So after [`stillness`],
//! everything that is not [stuck](Rig::stick) has been done.

mod script;
mod wire;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

pub(crate) use abide_runner::{journal::*, *};
use abide_simulation::Tapped;
pub(crate) use abide_store_api::{AgentId, LocalAgentStore, StoreExt};
use abide_store_api::{MemoryLocalAgentStore, Seq};
use serde_json::Map;
pub(crate) use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

pub(crate) use self::{script::*, wire::Wire};

const KEY: &str = "key";

/// Waits until nothing more can happen by itself.
pub(crate) async fn stillness() {
    sleep(Duration::from_secs(600)).await;
}

/// Sends `prompt` to the keyed agent, which starts, resumes or reports its run.
pub(crate) async fn start(options: &AgentOptions, prompt: &str) -> Run {
    Agent::keyed(KEY, options.clone()).send(Prompt::new(prompt).key(KEY)).await.unwrap()
}

pub(crate) async fn run(options: &AgentOptions, prompt: &str) -> Outcome {
    start(options, prompt).await.wait().await.unwrap()
}

/// The answer of a run that must finish.
pub(crate) async fn answer(options: &AgentOptions, prompt: &str) -> String {
    let outcome = run(options, prompt).await;
    assert_eq!(outcome.status, Status::Finished, "{outcome:?}");
    outcome.text
}

/// Answers in the model's place, or with `None` leaves the request to its script.
type Override = dyn Fn(&Asked) -> Option<Result<Reply, ModelError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Rig {
    pub(crate) store: Arc<dyn LocalAgentStore>,
    pub(crate) wire: Arc<Wire>,
    memory: Arc<MemoryLocalAgentStore>,
    seen: Arc<Mutex<Seen>>,
    stuck: Arc<watch::Sender<BTreeSet<String>>>,
    model: Arc<Override>,
}

/// What the models and tools have seen.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) requests: Vec<Asked>,
    /// The label and context of each call that began.
    pub(crate) calls: Vec<(String, ToolContext)>,
    /// The labels of the requests and calls that are under way.
    pub(crate) busy: Vec<String>,
    pub(crate) most_busy: usize,
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(|_| None)
    }

    pub(crate) fn with(
        model: impl Fn(&Asked) -> Option<Result<Reply, ModelError>> + Send + Sync + 'static,
    ) -> Self {
        let memory = Arc::new(MemoryLocalAgentStore::new());
        let (wire, seen, stuck) = Default::default();
        Self { store: memory.clone(), memory, wire, seen, stuck, model: Arc::new(model) }
    }

    /// Options with the tools `look`, `put`, `send` and `deploy`, which needs approval.
    pub(crate) fn options(&self) -> AgentOptions {
        let rig = self.clone();
        let models = move |name: &str| match name {
            "unknown" => Err(ModelError::Settings("there is no such model".to_owned())),
            _ => Ok(Arc::new(Scripted(rig.clone(), name.to_owned())) as Arc<dyn Model>),
        };
        let store = Arc::new(Tapped { store: self.store.clone(), tap: self.wire.clone() });
        AgentOptions::new(store, models, "main").custom_tools(self.tools(specs()))
    }

    /// The same, with the definition of one tool changed.
    pub(crate) fn options_where(&self, tool: &str, change: impl Fn(&mut ToolSpec)) -> AgentOptions {
        let mut specs = specs();
        specs.iter_mut().filter(|spec| spec.name == tool).for_each(change);
        self.options().custom_tools(self.tools(specs))
    }

    pub(crate) fn tools(&self, specs: impl IntoIterator<Item = ToolSpec>) -> Vec<Arc<dyn Tool>> {
        specs.into_iter().map(|spec| Arc::new(Echo(self.clone(), spec)) as Arc<dyn Tool>).collect()
    }

    /// Makes the requests or calls with this label hang once they have begun.
    pub(crate) fn stick(&self, label: &str) {
        self.stuck.send_modify(|stuck| _ = stuck.insert(label.to_owned()));
    }

    pub(crate) fn free(&self) {
        self.stuck.send_modify(BTreeSet::clear);
    }

    /// Runs `prompt` in a runtime of its own until it is stuck at `label`, and destroys that.
    pub(crate) fn kill_at(&self, label: &str, options: &AgentOptions, prompt: &str) {
        let mut options = options.clone();
        options.store = Arc::new(self.memory.reopen());
        self.stick(label);
        let life = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
                start(&options, prompt).await;
                stillness().await;
                assert!(self.seen().busy.iter().any(|it| it == label), "{label} is not reached");
            });
        };
        std::thread::scope(|scope| scope.spawn(life).join().unwrap());
        self.free();
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// The labels of the calls that began, in order.
    pub(crate) fn ran(&self) -> Vec<String> {
        self.seen().calls.iter().map(|(label, _)| label.clone()).collect()
    }

    /// The labels of the requests that were sent, in order.
    pub(crate) fn asked(&self) -> Vec<String> {
        self.seen().requests.iter().map(Asked::label).collect()
    }

    /// The latest request with this label.
    pub(crate) fn request(&self, label: &str) -> Asked {
        let found = self.seen().requests.iter().rfind(|it| it.label() == label).cloned();
        found.unwrap_or_else(|| panic!("{label} is not among {:?}", self.asked()))
    }

    /// The keyed agent.
    pub(crate) fn root(&self) -> AgentId {
        Agent::keyed(KEY, self.options()).id().clone()
    }

    pub(crate) async fn journal(&self) -> Vec<Record> {
        let mut log = inspect::Log::new(self.store.clone(), &self.root(), Seq::ZERO);
        let mut records = Vec::new();
        while let page @ [_, ..] = &log.read().await.unwrap()[..] {
            records.extend_from_slice(page);
        }
        records
    }

    /// The statuses of the keyed agent and all below it.
    pub(crate) async fn statuses(&self) -> Vec<Status> {
        let nodes = inspect::tree(&*self.store, &self.root()).await.unwrap();
        nodes.iter().map(|node| node.agent.status).collect()
    }

    pub(crate) async fn pending(&self) -> Vec<approvals::Approval> {
        approvals::pending(&*self.store, approvals::Filter::default()).await.unwrap()
    }

    pub(crate) async fn decide(&self, id: &str, approved: bool) -> Result<approvals::Approval> {
        let answer = if approved {
            Answer::approve("tester")
        } else {
            Answer::deny("tester").with_reason("not today")
        };
        approvals::answer(&*self.store, id, answer).await
    }

    /// Takes a little while unless `label` starts with `quick`, and for as long as it is stuck.
    async fn work(&self, label: String) {
        struct Busy<'a>(&'a Rig, String);
        impl Drop for Busy<'_> {
            fn drop(&mut self) {
                let busy = &mut self.0.seen().busy;
                busy.remove(busy.iter().position(|label| *label == self.1).unwrap());
            }
        }

        let _busy = Busy(self, label.clone());
        {
            let mut seen = self.seen();
            seen.busy.push(label.clone());
            seen.most_busy = seen.most_busy.max(seen.busy.len());
        }
        if !label.starts_with("quick") {
            sleep(Duration::from_millis(10)).await;
        }
        self.stuck.subscribe().wait_for(|stuck| !stuck.contains(&label)).await.unwrap();
    }
}

pub(crate) fn spec(name: &str) -> ToolSpec {
    ToolSpec::new(name, "A tool.", json!({"type": "object"}))
}

fn specs() -> [ToolSpec; 4] {
    [
        spec("look").with_effect(Effect::Read),
        spec("put").with_effect(Effect::Idempotent),
        spec("send"),
        spec("deploy").with_approval(true),
    ]
}

/// Returns its `label`, repeated `times` if that is given. Some labels name a way to go wrong.
struct Echo(Rig, ToolSpec);

#[async_trait]
impl Tool for Echo {
    fn spec(&self) -> &ToolSpec {
        &self.1
    }

    async fn call(
        &self,
        input: Map<String, Value>,
        on: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        let label = input.get("label").and_then(Value::as_str).unwrap_or("no label");
        self.0.seen().calls.push((label.to_owned(), on.clone()));
        self.0.work(label.to_owned()).await;
        match label {
            "panic" => panic!("it broke"),
            "error" => Err("it failed".into()),
            "invalid" => Err(InvalidArguments::new("wrong label").into()),
            "secret" => Ok(on.session.secrets.value("TOKEN").unwrap().into()),
            _ => Ok(label
                .repeat(input.get("times").and_then(Value::as_u64).unwrap_or(1) as usize)
                .into()),
        }
    }
}

struct Scripted(Rig, String);

#[async_trait]
impl Model for Scripted {
    async fn reply(&self, request: &ModelRequest, on: &OnDelta<'_>) -> Result<Reply, ModelError> {
        let Self(rig, model) = self;
        let mut asked = Asked::new(model, request);
        asked.repeats =
            rig.seen().requests.iter().rev().take_while(|it| it.request == *request).count();
        rig.seen().requests.push(asked.clone());
        rig.work(asked.label()).await;
        let reply = (rig.model)(&asked).unwrap_or_else(|| Ok(asked.scripted()))?;
        on(Delta::Text(&reply.text()));
        let usage = Usage::new(7, 3);
        Ok(if reply.usage == Usage::default() { reply.with_usage(usage) } else { reply })
    }
}
