//! The models and tools that follow a scenario. They are stateless, as real ones may be.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use abide_runner::{
    Agent, AgentOptions, AskUser, Block, Content, Effect, Message, Model, ModelError, ModelOptions,
    ModelRequest, OnDelta, OnInterrupted, Price, Reply, Secrets, StopReason, Tool, ToolCall,
    ToolContext, ToolError, ToolOutput, ToolSpec, Usage, Usd, async_trait, safeguards::Safeguard,
    todo::TodoTool,
};
use serde_json::{Map, Value, json};

use crate::{
    Tapped,
    briefing::FakeBriefing,
    command,
    fault::Process,
    guard::FakeGuard,
    images,
    late_tools::{self, LateTools},
    limits::FIRST_STEPS,
    oracle::Oracle,
    scenario::{Kind, Mishap, Place, last_mark, mark},
    sender::Sender,
    workspace::Workspace,
};

const CONTEXT_TOKENS: u64 = 1_000_000;
/// The text of every reply that the runner must discard.
pub(crate) const DISCARDED: &str = "Discard this.";

/// Returns the scenario's agent for one process, which has its own workspace.
pub(crate) fn agent(process: &Arc<Process>, process_number: usize) -> Agent {
    Agent::keyed(&process.world.scenario.seed.to_string(), options(process, process_number))
}

pub(crate) fn options(process: &Arc<Process>, process_number: usize) -> AgentOptions {
    let scenario = &process.world.scenario;
    let store = Arc::new(Tapped { store: process.direct_store.clone(), tap: process.clone() });
    let provider = Arc::new(FakeModel(process.clone()));
    let models = move |_: &str| Ok(provider.clone() as Arc<dyn Model>);
    let workspace = Workspace::new(process.world.clone());
    let tools = [
        (Kind::Read, Effect::Read),
        (Kind::Idempotent, Effect::Idempotent),
        (Kind::Write, Effect::Write),
        (Kind::Guarded, Effect::Write),
        (Kind::Stuck, Effect::Read),
    ];
    let tools = tools.map(|(kind, effect)| {
        let mut spec = ToolSpec::new(kind.tool(), "", json!({})).with_effect(effect);
        spec.needs_approval = kind == Kind::Guarded;
        if scenario.has_many_tools {
            spec = late_tools::on_server(spec);
        }
        Arc::new(FakeTool { spec, process: process.clone(), workspace: workspace.clone() }) as _
    });
    // The instructions differ in each process, so a request repeats only if they are pinned.
    let mut options = AgentOptions::new(store, models, "model")
        .instructions(format!("Life {process_number}."))
        .custom_tools(Vec::<Arc<dyn Tool>>::from(tools));
    // Once every prompt is stored, a process asks for no safeguards. They hold only if the journal
    // has kept them.
    let has_prompts_left = process.world.oracle().journal.root_runs() < scenario.prompts.len();
    options.auto_review = scenario.auto_review && has_prompts_left;
    options.secrets = Secrets::default().without_shapes();
    options.snapshot_interval = scenario.snapshot_interval();
    options.answer_timeout = Duration::from_millis(50);
    options.limits.max_concurrency = scenario.max_concurrency;
    options.limits.context_tokens = Some(CONTEXT_TOKENS);
    options.checkpoints = scenario.has_checkpoints.then(|| Arc::new(workspace) as _);
    if scenario.has_origin {
        options.errands = Some(Arc::new(Sender(process.clone())));
        // Either limit stalls the run after its first step.
        if scenario.seed % 4 == 3 {
            options.limits.max_steps = (process_number == 0).then_some(FIRST_STEPS);
        } else {
            options.limits.max_cost = (process_number == 0).then_some(Usd::from_nanos(1));
            options.lifted.extend((process_number > 0).then_some(Safeguard::MaxCost));
        }
    }
    // The price differs in each process, so totals match the journal only if nothing is repriced.
    let price = Usd::from_nanos((process_number as u64 + 1) * 1_000_000);
    options.prices.insert("model".to_owned(), Price::new(price, price));
    options = options.tools(AskUser);
    if scenario.has_guard {
        options = options.guard(FakeGuard(process.clone()));
    }
    if scenario.has_many_tools {
        options = options.tools(late_tools::many());
        options = options.tools(vec![Arc::new(TodoTool) as Arc<dyn Tool>]);
    }
    // Every process has another workspace. The notices of the moves need room in the conversation.
    if scenario.max_messages == usize::MAX {
        options = options.workspace(format!("/workspace-{process_number}"));
        options.shared_instructions = format!("Rule {process_number}.");
        options.briefing = Some(Arc::new(FakeBriefing(process_number)));
    }
    if scenario.has_late_tools {
        options = options.tools(LateTools(process_number));
    }
    if scenario.asks_when_interrupted && has_prompts_left {
        options.on_interrupted = OnInterrupted::Ask;
    }
    options
}

/// Returns the call that has these arguments.
pub(crate) fn place(input: &Map<String, Value>) -> Place {
    serde_json::from_value(input["place"].clone()).expect("every call says its place")
}

/// Returns the signed reasoning block that starts the reply with this text.
pub(crate) fn reasoning(text: &str) -> Block {
    Block::Reasoning { text: "Hm.".to_owned(), native: Some(json!({"signs": text, "at": 0.1})) }
}

fn has_reasoning(message: &Message) -> bool {
    let Message::Assistant(blocks) = message else { return false };
    matches!(blocks.first(), Some(Block::Reasoning { .. }))
}

impl Process {
    /// Reports to the oracle that this process is starting some work.
    pub(crate) fn begin(&self, show: impl FnOnce(&mut Oracle)) {
        let mut oracle = self.world.oracle();
        oracle.require(!self.is_stale.load(Relaxed), || "a stale owner began work".into());
        show(&mut oracle);
    }
}

struct FakeModel(Arc<Process>);

#[async_trait]
impl Model for FakeModel {
    async fn reply(&self, request: &ModelRequest, _: &OnDelta<'_>) -> Result<Reply, ModelError> {
        let mut reply = match &request.messages[..] {
            [Message::User(Content::Text(case))] if request.tools.is_empty() => {
                Ok(match serde_json::from_str::<Value>(case) {
                    Ok(case) => Reply::new([Block::text(self.review(&case["arguments"]))]),
                    // Half of the summaries are truncated until a shorter one is requested.
                    Err(_) if case.len() % 2 == 0 && !request.system.contains("at most") => {
                        Reply::new([Block::text(DISCARDED)]).with_stop(StopReason::Length)
                    }
                    Err(_) => Reply::new([Block::text(self.summarise(case))]),
                })
            }
            _ => self.converse(request),
        };
        if let Ok(reply) = &mut reply {
            reply.usage.output_tokens = fastrand::u64(1..100);
        }
        self.0.world.random_delay().await;
        reply
    }

    fn max_images(&self, _: &ModelOptions) -> usize {
        usize::MAX
    }
}

impl FakeModel {
    fn review(&self, arguments: &Value) -> String {
        let place = place(arguments.as_object().expect("arguments are an object"));
        self.0.begin(|oracle| oracle.check_review(place));
        let allows = self.0.world.scenario.call(place).reviewer_allows;
        json!({"verdict": if allows { "allow" } else { "hold" }}).to_string()
    }

    fn summarise(&self, transcript: &str) -> String {
        let (script, replies) = last_mark(transcript).expect("a transcript holds a prompt");
        let mut hasher = DefaultHasher::new();
        transcript.hash(&mut hasher);
        let summary = format!("{}\n{:x}", mark(script, replies), hasher.finish());
        self.0.begin(|oracle| oracle.check_summary(&summary));
        summary
    }

    fn converse(&self, request: &ModelRequest) -> Result<Reply, ModelError> {
        let found = request.messages.iter().rev().find_map(|message| match message {
            Message::User(Content::Text(text)) => last_mark(&format!("User: {text}")),
            Message::Assistant(blocks) => last_mark(&Reply::new(blocks.clone()).text()),
            _ => None,
        });
        let (index, number) = found.expect("a conversation holds a prompt");
        self.0.begin(|oracle| oracle.check_request(index, number, request));

        let scenario = &self.0.world.scenario;
        let (script, mut text) = (&scenario.scripts[index], mark(index, number + 1));
        // The first answer to a schema is not JSON, and every later answer fits.
        if scenario.has_schema(index) && number > script.turns.len() {
            text += &format!("\n```json\n{number}\n```");
        }
        if request.messages.len() > scenario.max_messages {
            return Err(ModelError::TooLong("too many messages".to_owned()));
        }
        if let Some(result) = self.go_wrong(index, number, request) {
            return result;
        }
        let mut reply = Reply::new([reasoning(&text), Block::text(text)]);
        let Some(turn) = script.turns.get(number) else {
            return if script.fails {
                Err(ModelError::Rejected("no".to_owned()))
            } else {
                Ok(reply)
            };
        };
        reply.blocks.extend(turn.calls.iter().enumerate().map(|(position, call)| {
            let input = match call.kind {
                Kind::Task(child) => {
                    let (prompt, background) = (format!("#{child}"), scenario.is_background(child));
                    json!({"subagent_type": "general", "prompt": prompt, "background": background})
                }
                Kind::Stuck => json!({}),
                Kind::Todo => json!({"todos": [{"content": "Finish", "status": "pending"}]}),
                Kind::Load => json!({"names": ["spare0"]}),
                Kind::Question => json!({"question": "Why?", "place": [index, number, position]}),
                _ => json!({"place": [index, number, position]}),
            };
            Block::Call(ToolCall::new(call.kind.tool(), input))
        }));
        let input_tokens = if turn.fills_context { CONTEXT_TOKENS } else { 10 };
        Ok(reply.with_usage(Usage::new(input_tokens, 0)))
    }

    /// Returns the scenario's mishap for this reply, until the journal has recorded it.
    fn go_wrong(
        &self,
        script: usize,
        number: usize,
        request: &ModelRequest,
    ) -> Option<Result<Reply, ModelError>> {
        let world = &self.0.world;
        let is_due = !world.oracle().journal.runs.get(&script)?.mishaps.contains_key(&number);
        let write = Block::Call(ToolCall::new(Kind::Write.tool(), json!({})));
        let unusable = Reply::new([Block::text(DISCARDED), write]);
        Some(match world.scenario.mishap(script, number).filter(|_| is_due)? {
            Mishap::Empty => Ok(Reply::new([reasoning(DISCARDED)])),
            Mishap::Refused => Ok(unusable.with_stop(StopReason::Refusal)),
            Mishap::ContextFull if number == 0 && world.scenario.has_schema(script) => return None,
            Mishap::ContextFull if request.messages.len() > 2 => {
                Ok(unusable.with_stop(StopReason::ContextFull))
            }
            Mishap::Incompatible => {
                let mut options = Box::new(request.options.clone());
                options.dialect.insert(mark(script, number));
                Err(ModelError::Incompatible { message: "not like that".to_owned(), options })
            }
            Mishap::InvalidReasoning if request.messages.iter().any(has_reasoning) => {
                Err(ModelError::InvalidReasoning("not that reasoning".to_owned()))
            }
            Mishap::ContextFull | Mishap::InvalidReasoning => return None,
        })
    }
}

struct FakeTool {
    spec: ToolSpec,
    process: Arc<Process>,
    workspace: Workspace,
}

#[async_trait]
impl Tool for FakeTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(
        &self,
        input: Map<String, Value>,
        on: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        if self.spec.name == Kind::Stuck.tool() {
            return Err("it is stuck".into());
        }
        let (place, world) = (place(&input), &self.process.world);
        self.process.begin(|oracle| oracle.check_call(place, on.call_id.as_str()));
        let call = world.scenario.call(place);
        world.sleep_ticks(call.ticks).await;
        if call.kind.has_effect() {
            self.workspace.write(place);
            command::start(world, &self.workspace, place, &on);
            // Half of the calls declare their file, as file tools do.
            if (place.1 + place.2) % 2 == 0 {
                on.written.declare(vec![crate::workspace::declaration(place)]);
            }
        }
        Ok(images::output(&world.scenario, place))
    }
}
