//! A model of the stored journal. It is built from the commits' JSON, without the runner's code.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use abide_runner::{Tally, Usage};
use abide_store_api::{AgentId, Change, NewEvent, RunId, TreeCommit};
use serde_json::Value;

use crate::{
    command,
    limits::StepLimit,
    messages::{Inbox, Steers},
    scenario::{Place, mark},
};

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) root: Option<AgentId>,
    pub(crate) has_guard: bool,
    pub(crate) steers: Steers,
    pub(crate) events: Vec<NewEvent>,
    /// The runs, by script.
    pub(crate) runs: BTreeMap<usize, Run>,
    pub(crate) calls: BTreeMap<Place, Call>,
    /// The errands, by call id.
    pub(crate) errands: HashMap<String, Errand>,
    pub(crate) summaries: BTreeSet<String>,
    /// The files that checkpoints contain.
    pub(crate) files: BTreeSet<Place>,
    /// The files of the background commands that an owner has seen end.
    pub(crate) command_files: BTreeSet<Place>,
    pub(crate) kinds: BTreeSet<String>,
    /// A short form of each event, for the report of a failure.
    pub(crate) trace: Vec<String>,
    pub(crate) scripts: HashMap<RunId, usize>,
    places: HashMap<String, Place>,
    /// The id of each agent's latest background command.
    last_commands: HashMap<Option<AgentId>, u64>,
    holds: HashMap<(usize, u64), Place>,
}

#[derive(Debug, Default)]
pub(crate) struct Run {
    pub(crate) agent: Option<AgentId>,
    /// The status in the run's record.
    pub(crate) recorded: String,
    pub(crate) has_started: bool,
    pub(crate) is_prompt_checked: bool,
    pub(crate) replies: usize,
    pub(crate) compactions: usize,
    /// Whether an event has removed the conversation's reasoning since the last reply.
    pub(crate) has_lost_reasoning: bool,
    /// The payload of the event that recorded a failed attempt, by the number of earlier replies.
    pub(crate) mishaps: BTreeMap<usize, Value>,
    /// The options of the latest `requestAdapted` event.
    pub(crate) adapted: Option<Value>,
    was_told_of_loop: bool,
    pub(crate) rejected_answers: usize,
    /// The JSON of the latest reply, if it has been accepted.
    pub(crate) output: Option<String>,
    pub(crate) has_overflowed: bool,
    /// The names of the tools that the run has been given since it started.
    pub(crate) late_tools: BTreeSet<String>,
    pub(crate) is_cancelled: bool,
    suspended_for: Option<String>,
    has_origin: bool,
    /// The outcome of the latest errand with each name.
    errand_outcomes: HashMap<String, String>,
    pub(crate) is_stalled: bool,
    pub(crate) conclusion: Option<String>,
    pub(crate) ending: Option<String>,
    pub(crate) own: Tally,
    /// The files of its running background commands, by id.
    commands: BTreeMap<u64, Place>,
    /// The notices that its model has yet to receive.
    pub(crate) pending_notices: Vec<String>,
    /// The notices that have joined the conversation since the last reply or summary.
    pub(crate) new_notices: Vec<String>,
    pub(crate) inbox: Inbox,
    pub(crate) limit: StepLimit,
}

#[derive(Debug, Default)]
pub(crate) struct Errand {
    pub(crate) intents: usize,
    pub(crate) begun: usize,
    pub(crate) has_result: bool,
}

impl Run {
    /// Returns whether the errand `name` is done. Only a write may be left interrupted.
    fn has_made_errand(&self, name: &str) -> bool {
        let is_done = |outcome: &String| outcome == "ok" || name.ends_with("write");
        !self.has_origin || self.errand_outcomes.get(name).is_some_and(is_done)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Call {
    pub(crate) id: String,
    pub(crate) reviews: usize,
    /// The guard's decisions before and after the call.
    pub(crate) verdicts: [Option<String>; 2],
    /// Whether the tool's result is stored, and is waiting for the guard.
    pub(crate) has_run: bool,
    pub(crate) intents: usize,
    is_held: bool,
    pub(crate) approvals: usize,
    /// How many times the call was held because it had been interrupted.
    pub(crate) interrupted_holds: usize,
    pub(crate) is_denied: bool,
    /// The call's outcome and output.
    pub(crate) result: Option<(String, String)>,
}

impl Journal {
    pub(crate) fn new(has_guard: bool) -> Self {
        Self { has_guard, ..Self::default() }
    }

    /// Applies a commit, and returns the calls whose results it contains.
    pub(crate) fn add(&mut self, commit: &TreeCommit) -> Result<Vec<Place>, String> {
        self.root = Some(commit.tree.root());
        let mut finished = Vec::new();
        for event in commit.events() {
            let payload: Value = event.payload.decode().map_err(|error| error.to_string())?;
            let place = self.apply(event, &payload);
            let place = place.ok_or_else(|| format!("{event:?} does not follow what is stored"))?;
            finished.extend(place);
            self.trace.push(format!("{}:{}", self.scripts[&event.run], event.kind));
            self.kinds.insert(event.kind.clone());
            self.events.push(event.clone());
        }
        self.trace.push("|".to_owned());
        for change in &commit.changes {
            if let Change::PutRun(record, _) = change {
                let run = self.scripts.get(&record.id).and_then(|it| self.runs.get_mut(it));
                let run = run.ok_or("a run has a record and no events")?;
                (run.agent, run.recorded) = (Some(record.agent.clone()), record.status.clone());
            }
        }
        Ok(finished)
    }

    /// Returns `None` if the event is invalid, and otherwise the call that it finishes, if any.
    fn apply(&mut self, event: &NewEvent, payload: &Value) -> Option<Option<Place>> {
        let text = |key: &str| payload[key].as_str().map(str::to_owned);
        if event.kind == "runQueued" {
            let script = text("prompt")?.strip_prefix('#')?.parse().ok()?;
            self.scripts.insert(event.run.clone(), script);
            let mut run = Run { has_origin: payload.get("origin").is_some(), ..Run::default() };
            run.limit.apply(&event.kind, payload)?;
            return self.runs.insert(script, run).is_none().then_some(None);
        }
        let script = *self.scripts.get(&event.run)?;
        self.apply_to_inbox(script, &event.kind, payload)?;
        let run = self.runs.get_mut(&script).filter(|run| run.ending.is_none())?;
        run.limit.apply(&event.kind, payload)?;
        if let Some(usage) = payload.get("usage") {
            let usage: Usage = serde_json::from_value(usage.clone()).ok()?;
            // Every call has a cost, which is a whole number of billionths for each token.
            let nanos = usage.cost?.nanos();
            (nanos > 0 && nanos.is_multiple_of(usage.total_tokens())).then_some(())?;
            run.own.steps += 1;
            run.own.priced_steps += 1;
            run.own.usage += usage;
        }
        let place = match event.kind.as_str() {
            "holdAnswered" => self.holds.get(&(script, payload["number"].as_u64()?)).copied(),
            _ => text("call").and_then(|id| self.places.get(&id).copied()),
        };
        let call = place.and_then(|it| self.calls.get_mut(&it)).filter(|it| it.result.is_none());
        match event.kind.as_str() {
            "runStarted" if run.has_made_errand("start write") => {
                run.new_notices.append(&mut run.pending_notices);
                run.has_started = true;
            }
            "claimed" => run.suspended_for = None,
            "suspended" if payload["cause"] == "loop" && !run.was_told_of_loop => return None,
            "suspended" if payload["cause"] == "limit" || payload["cause"] == "loop" => {
                (run.has_made_errand("stall") || run.is_cancelled).then_some(())?;
                (run.suspended_for, run.is_stalled) = (text("cause"), false);
            }
            "suspended" => {
                run.is_stalled &= payload["cause"] != "crashLoop";
                run.suspended_for = text("cause");
            }
            "runStalled" if !run.is_stalled => {
                run.errand_outcomes.remove("stall");
                run.is_stalled = true;
            }
            "runConcluded" if run.conclusion.is_none() => run.conclusion = text("status"),
            "errandStarted" => {
                let errand = self.errands.entry(text("call")?).or_default();
                (!errand.has_result).then(|| errand.intents += 1)?;
            }
            "errandFinished" => {
                let outcome = text("outcome").unwrap_or("ok".to_owned());
                let errand = self.errands.get_mut(&text("call")?).filter(|it| !it.has_result)?;
                (outcome != "ok" || errand.begun > 0).then(|| errand.has_result = true)?;
                self.kinds.insert(format!("errandFinished:{outcome}"));
                run.errand_outcomes.insert(text("name")?, outcome);
            }
            "steered" | "steerChecked" | "messagesDelivered" | "subagentReported" => {}
            "limitsRaised" => {}
            "cancelRequested" => run.is_cancelled = true,
            "overflowed" => run.has_overflowed = true,
            "replyDiscarded" if payload["cause"] == "summary" => {}
            "replyDiscarded" | "requestAdapted" | "reasoningDropped" => {
                run.mishaps.insert(run.replies, payload.clone()).is_none().then_some(())?;
                run.has_overflowed |= payload["cause"] == "contextFull";
                run.has_lost_reasoning |= event.kind != "replyDiscarded";
                run.adapted = payload.get("options").cloned().or(run.adapted.take());
            }
            "loopNoticed" if run.replies >= 3 && !run.was_told_of_loop => {
                run.was_told_of_loop = true;
                run.new_notices.push(text("text")?);
            }
            "answerRejected" if run.rejected_answers == 0 && run.output.is_none() => {
                run.rejected_answers += 1;
                run.new_notices.push(text("text")?);
            }
            "answerAccepted" if run.output.is_none() => run.output = Some(text("output")?),
            "subagentStarted" => run.own.subagents += 1,
            "guardsAnswered" if payload["stage"] == "prompt" => {
                (!run.is_prompt_checked && !run.has_started).then_some(())?;
                run.is_prompt_checked = true;
            }
            "guardsAnswered" => {
                let (call, decision) = (call?, payload["verdict"]["decision"].as_str()?);
                (call.has_run == (payload["stage"] == "after")).then_some(())?;
                self.kinds.insert(format!("guardsAnswered:{decision}"));
                let earlier = call.verdicts[usize::from(call.has_run)].replace(decision.to_owned());
                earlier.is_none().then_some(())?;
                call.is_denied |= decision == "deny";
            }
            "callRan" => call.filter(|call| !call.has_run)?.has_run = true,
            "callReviewed" => call?.reviews += 1,
            "callStarted" => call?.intents += 1,
            "checkpointed" => {
                self.files.append(&mut serde_json::from_value(payload["manifest"].clone()).ok()?);
            }
            "noticed" => run.pending_notices.push(text("text")?),
            "workspaceMoved" if run.has_started => run.pending_notices.push(text("text")?),
            "commandStarted" => {
                let id = payload["id"].as_u64()?;
                let last = self.last_commands.insert(run.agent.clone(), id);
                (last < Some(id)).then_some(())?;
                run.commands.insert(id, serde_json::from_str(&text("command")?).ok()?);
            }
            "commandEnded" => {
                let (file, notice) =
                    (run.commands.remove(&payload["id"].as_u64()?)?, text("text")?);
                if notice.contains(command::LOST) {
                    self.kinds.insert("commandEnded:lost".to_owned());
                } else {
                    self.command_files.insert(file);
                }
                run.pending_notices.push(notice);
            }
            "answerAwaited" if !self.last_commands.is_empty() => {}
            "runEnded" if !run.commands.is_empty() && !run.is_cancelled => return None,
            "toolsChanged" => {
                for tool in payload["tools"].as_array()? {
                    run.late_tools.insert(tool["name"].as_str()?.to_owned()).then_some(())?;
                }
                run.has_lost_reasoning = true;
            }
            "compacted" => {
                run.compactions += 1;
                run.new_notices.clear();
                (run.has_overflowed, run.has_lost_reasoning) = (false, true);
                self.summaries.insert(text("summary")?);
            }
            "modelReplied" if payload.get("stop").is_none() => {
                let ids = payload["blocks"].as_array()?.iter().filter_map(|it| it["id"].as_str());
                for (position, id) in ids.enumerate() {
                    let place = (script, run.replies, position);
                    self.places.insert(id.to_owned(), place).is_none().then_some(())?;
                    self.calls.insert(place, Call { id: id.to_owned(), ..Call::default() });
                }
                (run.replies, run.has_lost_reasoning) = (run.replies + 1, false);
                run.output = None;
                run.new_notices.clear();
            }
            "callHeld" => {
                let call = call?;
                call.is_held = true;
                call.interrupted_holds += usize::from(payload["cause"] == "interrupted");
                self.holds.insert((script, payload["number"].as_u64()?), place?);
            }
            "holdAnswered" => {
                let (call, approved) = (call?, payload["approved"].as_bool()?);
                (call.is_held, call.is_denied) = (false, !approved);
                call.approvals += usize::from(approved);
            }
            "callFinished" => {
                let (call, outcome) = (call?, text("outcome").unwrap_or("ok".to_owned()));
                self.kinds.insert(format!("callFinished:{outcome}"));
                (call.is_held, call.result) = (false, Some((outcome, text("output")?)));
                run.own.calls += 1;
                let (_, reply, _) = place?;
                let mut calls = self.calls.range((script, reply, 0)..(script, reply + 1, 0));
                if calls.all(|(_, call)| call.result.is_some()) {
                    run.new_notices.append(&mut run.pending_notices);
                    run.inbox.reports.clear();
                }
                return Some(place);
            }
            "runEnded" if run.has_made_errand("end") && run.has_made_errand("end write") => {
                (!run.has_origin || run.conclusion == text("status")).then_some(())?;
                self.kinds.insert(format!("runEnded:{}", text("status")?));
                run.ending = text("status");
            }
            _ => return None,
        }
        Some(None)
    }

    /// Returns the status that a run's record should have.
    pub(crate) fn status(&self, script: usize) -> &str {
        let run = &self.runs[&script];
        let is_held = self.calls.iter().any(|(place, call)| place.0 == script && call.is_held);
        match (&run.ending, run.suspended_for.as_deref()) {
            (Some(status), _) => status,
            (None, Some("approval")) => "waiting",
            (None, Some(_)) => "suspended",
            _ if !run.has_started => "queued",
            _ if is_held => "waiting",
            _ => "running",
        }
    }

    pub(crate) fn root_runs(&self) -> usize {
        self.runs.values().filter(|run| run.agent == self.root).count()
    }

    /// Returns whether a run has a result and has not ended. A steer would then be a follow-up.
    pub(crate) fn is_concluding(&self) -> bool {
        self.runs.values().any(|run| run.conclusion.is_some() && run.ending.is_none())
    }

    /// Returns the answer of a run that has finished, which is the text of its last reply.
    pub(crate) fn answer(&self, script: usize) -> String {
        mark(script, self.runs[&script].replies)
    }

    pub(crate) fn unfinished_agent(&self, pick: usize) -> Option<AgentId> {
        self.runs.values().filter(|run| run.ending.is_none()).cycle().nth(pick)?.agent.clone()
    }
}
