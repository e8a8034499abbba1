//! Subagents that work while their parent does, and the calls that control them.
//!
//! The parent's model knows such a subagent by a short id, such as `reviewer-1`. Agent ids would
//! not do, because a fork changes them and keeps the conversation.

use abide_store_api::{AgentId, RunId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Conversation, InvalidTransition, Run, Step, Tree,
    call::Call,
    next::WAIT,
    run::Parent,
    subagents::{PARENT, subagent_result},
};
use crate::{
    CallId, Status, Tally, ids,
    journal::{CallOutcome, CallResult, Event, Plan, Profile, SteerMessage},
    task::{self, Action},
    todo,
};

/// What an agent knows about one of its background subagents.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Background {
    pub(super) id: String,
    /// The kind of subagent.
    pub(super) name: String,
    pub(super) agent: AgentId,
    /// The number of runs that the subagent has been given.
    pub(super) turns: i64,
    /// The subagent's latest run, and the call that started it.
    pub(super) run: RunId,
    pub(super) call: CallId,
    /// How that run ended, once the parent has its result.
    status: Option<Status>,
    position: u64,
    created_at: Timestamp,
}

impl Background {
    pub(super) fn is_working(&self) -> bool {
        self.status.is_none()
    }
}

/// What a subagent's earlier runs leave to its next one.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct History {
    conversation: Conversation,
    background: Vec<Background>,
    /// Totals for those runs, first without their subagents and then with them.
    totals: (Tally, Tally),
}

impl Run {
    /// Returns the runs of the subagents whose results this run does not have yet.
    pub(crate) fn children(&self) -> impl Iterator<Item = &RunId> {
        let background = self.background.iter().filter(|it| it.is_working()).map(|it| &it.run);
        self.calls().iter().filter_map(|call| call.child.as_ref()).chain(background)
    }

    /// Returns whether the run has a background subagent whose result it does not have yet.
    pub(crate) fn has_background_work(&self) -> bool {
        self.background.iter().any(Background::is_working)
    }

    /// Returns the background subagent `id`, or the output for a call that names an unknown one.
    pub(super) fn find_background(&self, id: &str) -> Result<&Background, String> {
        self.background.iter().find(|it| it.id == id).ok_or_else(|| {
            let known: Vec<_> = self.background.iter().map(|it| it.id.as_str()).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            format!("No background subagent has the id {id:?}. You have: {known}.")
        })
    }

    /// Moves the subagent that `call` has just started to the background, under `id`.
    pub(super) fn detach(
        &mut self,
        id: String,
        call: CallId,
        (agent, run): (AgentId, RunId),
        parent: &mut Parent,
        at: Timestamp,
    ) -> Result<(), InvalidTransition> {
        let open = self.open_call(&call)?;
        (open.child, open.background) = (None, Some(id.clone()));
        let (name, position) = (parent.name.clone(), parent.position);
        let mut new = Background {
            id,
            name,
            agent,
            turns: 1,
            run,
            call,
            status: None,
            position,
            created_at: at,
        };
        if let Some(index) = self.background.iter().position(|it| it.id == new.id) {
            let earlier = self.background.remove(index);
            if earlier.is_working() || earlier.agent != new.agent {
                return Err(InvalidTransition("the id belongs to another subagent's run"));
            }
            new.turns = earlier.turns.saturating_add(1);
            (new.position, new.created_at) = (earlier.position, earlier.created_at);
        }
        (parent.position, parent.created_at) = (new.position, Some(new.created_at));
        self.background.push(new);
        Ok(())
    }

    /// Continues from the subagent's earlier runs, and returns their conversation.
    pub(super) fn inherit(&mut self, history: History) -> Conversation {
        self.background = history.background;
        self.parent.iter_mut().for_each(|parent| parent.earlier_totals = history.totals);
        history.conversation
    }

    /// Queues the result of a background subagent for the model, and returns the subagent's run.
    pub(super) fn receive_report(
        &mut self,
        result: CallResult,
    ) -> Result<RunId, InvalidTransition> {
        let child = self.background.iter_mut().find(|it| it.is_working() && it.call == result.call);
        let child = child.ok_or(InvalidTransition("the call has no subagent in the background"))?;
        child.status = Some(match result.outcome {
            CallOutcome::Ok => Status::Finished,
            CallOutcome::Interrupted => Status::Cancelled,
            _ => Status::Failed,
        });
        self.total += result.subagent.unwrap_or_default();
        self.notices.push(result.output.clone());
        self.inbox.reports.push(result.output);
        Ok(child.run.clone())
    }
}

impl Tree {
    /// Returns an empty tree in which to replay the earlier runs of the subagent `agent`.
    ///
    /// Its plan has only the to-do tool, whose calls are the only ones that a history interprets.
    pub(crate) fn for_history(&self, agent: AgentId) -> Self {
        let tools = self.plan.tools.iter().filter(|tool| tool.name == todo::NAME);
        let root = Profile { tools: vec![todo::NAME.to_owned()], ..Profile::default() };
        let plan = Plan { root, tools: tools.cloned().collect(), ..Plan::default() };
        Self { plan: plan.into(), ..Self::new(agent) }
    }

    /// Returns the history of the agent whose runs were replayed as this tree's root runs.
    ///
    /// The reasoning is removed, because it is only valid with the system prompt and the tools that
    /// it was produced with.
    pub(crate) fn into_history(mut self) -> History {
        self.conversation.drop_reasoning();
        let totals = (self.ended_own, self.ended_total);
        History { conversation: self.conversation, background: self.background, totals }
    }

    /// Provides the history that the next run of the subagent `agent` starts from.
    pub(crate) fn set_history(&mut self, agent: AgentId, history: History) {
        self.histories.insert(agent, history);
    }

    /// Gives a call that started a background subagent its result, or reports a subagent's end.
    pub(super) fn collect_background(&self, run: &Run) -> Option<Step> {
        for call in run.calls().iter().filter(|call| call.result.is_none()) {
            if let Some(id) = &call.background {
                let output = format!(
                    "The subagent is working in the background, with the id {id}. Its answer will \
                     arrive as a message."
                );
                return Some(run.finish(call, CallOutcome::Ok, output));
            }
        }
        run.background.iter().filter(|it| it.is_working()).find_map(|child| {
            let result = subagent_result(self.run(&child.run)?, &child.call)?;
            let output = format!(
                "The background subagent {} has ended. Treat its result as a tool's output: {}",
                child.id, result.output
            );
            Some(run.record(Event::SubagentReported(CallResult { output, ..result })))
        })
    }

    /// Sends the prompt of a `task` call to a background subagent that is still working.
    pub(super) fn send_to(&self, to: &Background, run: &Run, call: &Call, text: String) -> Step {
        // If the subagent is about to end, the call continues it afterwards.
        let is_listening = |child: &&Run| child.active().is_some() && child.cancelled_by.is_none();
        let Some(child) = self.run(&to.run).filter(is_listening) else { return WAIT };
        let id = ids::digest(&["message", call.call.id.as_str()]);
        if child.inbox.contains(&id) {
            return run.finish(
                call,
                CallOutcome::Ok,
                format!("The message was sent to {}.", to.id),
            );
        }
        let by = PARENT.to_owned();
        let steer = SteerMessage { id, text, by, from_parent: true, ..SteerMessage::default() };
        child.record(Event::Steered(steer))
    }

    /// Returns the next step of a `task_control` call, or `None` while the call is waiting.
    pub(super) fn control(&self, run: &Run, position: usize) -> Option<Step> {
        let (earlier, call) = (&run.calls()[..position], &run.calls()[position]);
        // An earlier call in the same reply may be about to start the subagent.
        let is_starting =
            |it: &Call| it.call.name == task::NAME && it.result.is_none() && it.child.is_none();
        if earlier.iter().any(is_starting) {
            return None;
        }
        let invalid = |problem| Some(run.finish(call, CallOutcome::Invalid, problem));
        let task::Control { action, id } = match task::Control::deserialize(&call.call.input) {
            Ok(input) => input,
            Err(error) => return invalid(format!("The arguments are wrong: {error}.")),
        };
        let chosen: Vec<_> = match id.filter(|id| !id.is_empty()) {
            Some(id) => match run.find_background(&id) {
                Ok(child) => vec![child],
                Err(problem) => return invalid(problem),
            },
            None if action == Action::Stop => {
                return invalid("Pass the id of the subagent to stop.".to_owned());
            }
            None => run.background.iter().collect(),
        };
        match (action, chosen.iter().find(|it| it.is_working())) {
            (Action::Wait, Some(_)) if run.inbox.steers.is_empty() => return None,
            (Action::Stop, Some(child)) => {
                let child = self.run(&child.run).filter(|it| it.cancelled_by.is_none())?;
                return Some(child.record(Event::CancelRequested { by: PARENT.to_owned() }));
            }
            _ => {}
        }
        let lines = chosen.iter().map(|child| {
            let status = child.status.or_else(|| self.run(&child.run).map(Run::status));
            format!("{}: {}", child.id, status.unwrap_or(Status::Running))
        });
        let output = match lines.collect::<Vec<_>>().join("\n") {
            list if list.is_empty() => "You have no background subagents.".to_owned(),
            list => list,
        };
        Some(run.finish(call, CallOutcome::Ok, output))
    }
}
