//! What a run knows about its guards' verdicts, and the steps that follow from them.

use std::mem;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{InvalidTransition, Rules, Run, Step, Work, call::Call};
use crate::{
    CallId, ToolSpec,
    guards::{self, Decision, Query, Stage, Subject, Verdict},
    journal::{CallResult, Event},
    review,
};

/// The guards' part in one call.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Guarding {
    /// The verdict before the call, and the digest of the guards that gave it.
    before: Option<(Verdict, Option<String>)>,
    /// The arguments that the model sent, if a guard has replaced them.
    sent_input: Option<Map<String, Value>>,
    /// The tool's result, which is waiting for the guards.
    pub(crate) ran: Option<CallResult>,
    after: Option<Verdict>,
}

/// The state of the guards' verdict on a call that has not run.
pub(super) enum Before<'a> {
    /// No guard applies to the call.
    Unguarded,
    /// The guards have not been asked, or have changed since they were.
    Unasked,
    Answered(&'a Verdict),
}

impl Call {
    /// Returns the arguments as the model sent them.
    pub(crate) fn sent_input(&self) -> &Map<String, Value> {
        self.guarding.sent_input.as_ref().unwrap_or(&self.call.input)
    }

    /// Returns `output` with the note that the guards added before the call.
    pub(super) fn annotate(&self, output: String) -> String {
        match &self.guarding.before {
            Some((verdict, _)) => verdict.annotate(output),
            None => output,
        }
    }

    fn set_verdict(&mut self, verdict: Verdict, digest: Option<String>) {
        let input = verdict.input.as_ref().unwrap_or(self.sent_input());
        if *input != self.call.input {
            let input = input.clone();
            let replaced = mem::replace(&mut self.call.input, input);
            self.guarding.sent_input.get_or_insert(replaced);
            // A review or an approval covers only the arguments that it was given for.
            (self.review, self.hold, self.approved_for) = (None, None, None);
        }
        self.guarding.before = Some((verdict, digest));
    }
}

impl Run {
    /// Returns the kinds of subagent above this run, and then its own.
    pub(crate) fn subagents(&self) -> &[String] {
        self.parent.as_ref().map_or(&[], |parent| &parent.kinds)
    }

    fn query<'a>(&'a self, subject: Subject<'a>, call_id: Option<&'a CallId>) -> Query<'a> {
        let (subagents, purpose) = (self.subagents(), self.request.purpose);
        Query { subject, call_id, agent_id: &self.agent, subagents, purpose }
    }

    /// Returns the step that asks the guards about the prompt, if the run needs it before starting.
    pub(super) fn prompt_check(&self, rules: &Rules) -> Option<Step> {
        let is_needed =
            self.prompt_verdict.is_none() && self.guards_prompt(&self.request.full_text(), rules);
        is_needed.then(|| Step::Work(vec![Work::GuardPrompt]))
    }

    /// Returns whether any guard applies to `prompt`.
    pub(super) fn guards_prompt(&self, prompt: &str, rules: &Rules) -> bool {
        let query = self.query(Subject::Prompt(prompt), None);
        rules.options.guards.iter().any(|guard| guard.applies_to(&query))
    }

    /// Returns whether any guard applies to `output`, as the successful result of `call`.
    pub(super) fn guards_output(&self, call: &Call, output: &str, rules: &Rules) -> bool {
        let checked =
            review::Call::new(self.tool_of(call, rules), &call.call.input, &rules.workspace);
        let subject = Subject::Result { call: checked, output, is_error: false };
        let query = self.query(subject, Some(&call.call.id));
        rules.options.guards.iter().any(|guard| guard.applies_to(&query))
    }

    /// Returns the tool of a call that has reached the guards. If the tool has been removed since,
    /// this is the definition that the model was given.
    pub(crate) fn tool_of<'a>(&'a self, call: &Call, rules: &'a Rules) -> &'a ToolSpec {
        let name = &call.call.name;
        let current = rules.tools.get(name).map(|tool| &tool.spec);
        let tool = current.or_else(|| self.active()?.conversation.view.tool(name));
        tool.expect("the gate refuses a call to a tool that the model was not given")
    }

    pub(super) fn verdict_before<'a>(
        &self,
        call: &'a Call,
        tool: &ToolSpec,
        rules: &Rules,
    ) -> Before<'a> {
        let subject = Subject::Call(review::Call::new(tool, call.sent_input(), &rules.workspace));
        let current =
            guards::digest(&rules.options.guards, &self.query(subject, Some(&call.call.id)));
        match &call.guarding.before {
            Some((verdict, digest)) if current.is_none() || *digest == current => {
                Before::Answered(verdict)
            }
            _ if current.is_some() => Before::Unasked,
            _ => Before::Unguarded,
        }
    }

    /// Records the result of a call whose guards have seen the tool's output.
    pub(super) fn collect_guarded(&self) -> Option<Step> {
        self.calls().iter().filter(|call| call.result.is_none()).find_map(|call| {
            let (ran, verdict) = call.guarding.ran.as_ref().zip(call.guarding.after.as_ref())?;
            let result = match &verdict.output {
                Some(output) => CallResult::new(&ran.call, ran.outcome, output),
                None => ran.clone(),
            };
            let output = verdict.annotate(result.output);
            Some(self.record(Event::CallFinished(CallResult { output, ..result })))
        })
    }

    pub(super) fn apply_verdict(
        &mut self,
        stage: Stage,
        call: Option<&CallId>,
        verdict: Verdict,
        digest: Option<String>,
    ) -> Result<(), InvalidTransition> {
        let stops = if stage == Stage::Prompt { Decision::Ask } else { Decision::Stop };
        if verdict.decision >= stops {
            let subject = if stage == Stage::Prompt { "the prompt was not sent: " } else { "" };
            self.stopped_by_guard.get_or_insert(format!("{subject}{}", verdict.reason));
        }
        match (stage, call) {
            (Stage::Prompt, None) => self.prompt_verdict = Some(verdict),
            (Stage::Before, Some(call)) => self.open_call(call)?.set_verdict(verdict, digest),
            (Stage::After, Some(call)) => self.open_call(call)?.guarding.after = Some(verdict),
            _ => return Err(InvalidTransition("the verdict's call does not fit its stage")),
        }
        Ok(())
    }
}
