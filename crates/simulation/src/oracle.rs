//! Checks each commit, request and call against what had been stored when it was made.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use abide_runner::{Block, Message, ModelRequest, Outcome, Reply, Tally, inspect::Node};
use abide_store_api::{CommitId, Event, NewEvent, RunRecord, TreeCommit};

use crate::{
    fakes, guard,
    images::{self, StoredImages},
    journal::Journal,
    late_tools,
    scenario::{Kind, Place, Scenario},
};

pub(crate) struct Oracle {
    scenario: Arc<Scenario>,
    pub(crate) journal: Journal,
    pub(crate) violations: Vec<String>,
    commits: HashSet<CommitId>,
    /// The first request that was sent for each script, number of replies, number of compactions,
    /// and number of mishaps and deliveries.
    requests: HashMap<(usize, usize, usize, usize), ModelRequest>,
    /// How many times each call has started.
    begun: HashMap<Place, usize>,
    images: StoredImages,
}

/// Records a violation with this message, unless the condition holds.
macro_rules! require {
    ($oracle:ident, $holds:expr, $($message:tt)+) => {
        if !$holds {
            $oracle.violations.push(format!($($message)+));
        }
    };
}

impl Oracle {
    pub(crate) fn new(scenario: Arc<Scenario>) -> Self {
        let (violations, commits, requests, begun) = Default::default();
        let journal = Journal::new(scenario.has_guard);
        Self {
            scenario,
            journal,
            violations,
            commits,
            requests,
            begun,
            images: StoredImages::default(),
        }
    }

    pub(crate) fn report(&mut self, violation: impl Into<String>) {
        self.violations.push(violation.into());
    }

    pub(crate) fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        self.violations.extend((!holds).then(violation));
    }

    /// Checks a commit that the store has accepted, which may be a retry.
    pub(crate) fn check_commit(&mut self, commit: &TreeCommit, is_stale: bool) {
        if !self.commits.insert(commit.id) {
            return;
        }
        require!(self, !is_stale, "a stale owner committed");
        self.images.add(commit);
        match self.journal.add(commit) {
            Ok(finished) => finished.into_iter().for_each(|place| self.check_result(place)),
            Err(problem) => self.report(problem),
        }
        let is_saved = self.journal.command_files.is_subset(&self.journal.files);
        let is_saved = is_saved || !self.scenario.has_checkpoints;
        require!(self, is_saved, "the end of a background command was stored without its file");
        require!(self, self.journal.is_within_step_limit(), "a run has exceeded its limit");
        // A raise, and a commit without a lease, leave the records for the next owner to update.
        let is_raise = commit.events().any(|event| event.kind == "limitsRaised");
        let is_owners = commit.fence.is_some() && !is_raise;
        for (script, run) in self.journal.runs.iter().filter(|_| is_owners) {
            let (recorded, status) = (&run.recorded, self.journal.status(*script));
            require!(self, recorded == status, "run {script} is {status}, not {recorded}");
        }
    }

    fn check_result(&mut self, place: Place) {
        let (plan, call) = (self.scenario.call(place), &self.journal.calls[&place]);
        let Some((outcome, output)) = &call.result else { return };
        let begun = self.begun.get(&place).copied().unwrap_or_default();
        let is_cancelled = self.journal.runs[&place.0].is_cancelled;
        let is_abandoned = is_cancelled || self.journal.runs[&place.0].inbox.has_had_urgent_steer;
        let child = match plan.kind {
            Kind::Task(script) => self.journal.runs.get(&script).map(|run| run.ending.as_deref()),
            _ => None,
        };
        let task = if let Kind::Task(script) = plan.kind { Some(script) } else { None };
        let note = format!("\n\n<hook-note>{}</hook-note>", guard::NOTE);
        let has_note = output.ends_with(&note);
        let output = images::without_label(output.strip_suffix(&note).unwrap_or(output));
        let is_right = match (outcome.as_str(), child) {
            ("ok", None) if plan.guard_adds_note && !has_note => is_cancelled && call.has_run,
            _ if call.has_run != has_note => false,
            (_, Some(_)) if task.is_some_and(|it| self.scenario.is_background(it)) => {
                outcome == "ok" && output.contains("in the background")
            }
            ("ok", Some(ending)) => {
                ending == Some("finished")
                    && task.is_some_and(|it| output == self.journal.answer(it))
            }
            ("error", Some(ending)) => ending == Some("failed"),
            ("interrupted", Some(ending)) => ending == Some("cancelled"),
            ("ok", None) if plan.kind == Kind::Question => {
                call.approvals == 1 && output == format!("The user answered: {place:?}")
            }
            ("ok", None) if plan.kind == Kind::Todo => output.ends_with("0 of 1 completed"),
            ("ok", None) if plan.kind == Kind::Load => {
                self.journal.runs[&place.0].late_tools.contains("spare0")
            }
            ("ok", None) if plan.is_large => {
                begun > 0 && output.starts_with(&format!("{place:?}")) && output.len() < 40_000
            }
            ("ok", None) => begun > 0 && *output == self.scenario.output(place),
            ("error", None) => plan.kind == Kind::Stuck,
            ("denied", None) => call.is_denied && begun == 0,
            ("interrupted", None) => call.intents > 0 && (plan.kind.is_write() || is_abandoned),
            ("cancelled", None) => is_abandoned && (begun == 0 || !plan.kind.has_effect()),
            _ => false,
        };
        require!(self, is_right, "call {place:?} ({plan:?}) began {begun} times and is {outcome}");
        if outcome == "ok" && plan.kind.has_effect() && self.scenario.has_checkpoints {
            let is_saved = self.journal.files.contains(&place);
            require!(self, is_saved, "the result of {place:?} was stored without its file");
        }
    }

    /// Checks the files that a workspace was restored with.
    pub(crate) fn check_restore(&mut self, files: &BTreeSet<Place>) {
        require!(self, *files == self.journal.files, "a restore gave {files:?}");
    }

    /// Checks the request for the reply that follows `replies` earlier replies.
    pub(crate) fn check_request(&mut self, script: usize, replies: usize, request: &ModelRequest) {
        let name = format!("request {script}/{replies}");
        self.journal.runs.entry(script).and_modify(|run| run.inbox.is_in_flight = true);
        let Some(run) = self.journal.runs.get(&script).filter(|run| run.has_started) else {
            return self.report(format!("{name} was sent before its run was stored"));
        };
        let is_checked = run.is_prompt_checked
            || !(self.scenario.has_guard && self.scenario.prompts.contains(&script));
        require!(self, is_checked, "{name} was sent before its prompt was checked");
        let is_over = run.ending.is_some() || run.conclusion.is_some();
        let is_answered = run.replies > replies || is_over || run.has_overflowed;
        require!(self, !is_answered, "{name} was sent again after its reply was stored");
        require!(self, run.replies >= replies, "{name} was sent before the last reply was stored");
        self.violations.extend(run.inbox.problem_with(request).map(|it| format!("{name} {it}")));
        let changes = run.mishaps.len() + run.inbox.deliveries;
        let first = self.requests.entry((script, replies, run.compactions, changes));
        let is_same = first.or_insert_with(|| request.clone()) == request;
        require!(self, is_same, "{name} changed when it was sent again");
        // The root agent keeps the tools that its earlier runs loaded.
        let prompts = &self.scenario.prompts;
        let earlier = prompts.iter().filter(|it| **it < script && prompts.contains(&script));
        let earlier = earlier.filter_map(|it| self.journal.runs.get(it));
        let loaded = earlier.flat_map(|it| &it.late_tools);
        let loaded = loaded.filter(|name| !name.starts_with(late_tools::PREFIX));
        let stored: BTreeSet<_> = loaded.chain(&run.late_tools).collect();
        let late = request.tools.iter().filter(|tool| late_tools::is_late(tool));
        let is_stored = late.map(|tool| &tool.name).eq(stored);
        require!(self, is_stored, "{name} does not have the tools that are stored");

        let options = serde_json::to_value(&request.options).ok();
        let is_adapted = run.adapted.is_none() || run.adapted == options;
        require!(self, is_adapted, "{name} does not have the adapted options");
        let reminder = run.mishaps.get(&replies).and_then(|mishap| mishap["reminder"].as_str());
        if let Some(reminder) =
            reminder.filter(|_| !run.has_lost_reasoning && !run.inbox.has_new_delivery)
        {
            let is_reminded = request.messages.last() == Some(&Message::User(reminder.into()));
            require!(self, is_reminded, "{name} does not end with the stored reminder");
        }

        let notices = request.messages.iter().filter_map(|message| match message {
            Message::User(content) => content.as_notice().map(str::to_owned),
            _ => None,
        });
        let has_notices = notices.collect::<Vec<_>>().ends_with(&run.new_notices);
        require!(self, has_notices, "{name} does not end with the stored notices");

        require!(self, self.images.are_in(request), "{name} does not have the stored images");

        let (mut open, mut last_reply) = (Vec::new(), None);
        for message in request.messages.iter() {
            let results = if let Message::Results(results) = message { &results[..] } else { &[] };
            let is_paired = open.drain(..).eq(results.iter().map(|result| &result.call));
            require!(self, is_paired, "{name} does not have one result for each call");
            for result in results {
                let call = self.journal.calls.values().find(|it| it.id == result.call.as_str());
                let is_stored = call.is_some_and(|call| {
                    call.result.as_ref().is_some_and(|(outcome, output)| {
                        (outcome != "ok") == result.is_error
                            && output == images::as_stored(&result.output)
                    })
                });
                require!(self, is_stored, "{name} contains a result that is not the stored one");
            }
            if let Message::Assistant(blocks) = message
                && let Some(first) = blocks.first()
            {
                let is_discarded = *first == Block::text(fakes::DISCARDED)
                    || *first == fakes::reasoning(fakes::DISCARDED);
                require!(self, !is_discarded, "{name} contains a discarded reply");
                open.extend(blocks.iter().filter_map(|block| Some(&block.as_call()?.id)));
                last_reply = Some(blocks);
            }
        }
        require!(self, open.is_empty(), "{name} ends with a call");
        if let Some(blocks) = last_reply.filter(|_| replies > 0) {
            let is_kept = blocks[0] == fakes::reasoning(&Reply::new(blocks.clone()).text());
            require!(self, is_kept != run.has_lost_reasoning, "{name} has the wrong reasoning");
        }
    }

    pub(crate) fn check_summary(&mut self, summary: &str) {
        let is_new = !self.journal.summaries.contains(summary);
        require!(self, is_new, "the stored summary {summary:?} was asked for again");
    }

    pub(crate) fn check_review(&mut self, place: Place) {
        let reviews = self.journal.calls.get(&place).map(|call| call.reviews);
        require!(self, reviews == Some(0), "call {place:?} was reviewed with {reviews:?} stored");
    }

    /// Checks a call, or with `is_after` its result, that the guard is being asked about.
    pub(crate) fn check_guard(&mut self, place: Place, is_after: bool) {
        let is_due = self.journal.calls.get(&place).is_some_and(|call| {
            call.has_run == is_after && call.verdicts[usize::from(is_after)].is_none()
        });
        require!(self, is_due, "the guard was asked about {place:?} too early or again");
    }

    /// Checks a call that a tool is starting.
    pub(crate) fn check_call(&mut self, place: Place, id: &str) {
        let (plan, name) = (self.scenario.call(place), format!("call {place:?}"));
        let begun = *self.begun.entry(place).and_modify(|count| *count += 1).or_insert(1);
        let Some(call) = self.journal.calls.get(&place) else {
            return self.check_read_ahead(place);
        };
        require!(self, call.id == id, "{name} began under another id");
        let has_result = call.result.is_some() || call.has_run;
        require!(self, !has_result, "{name} ran again after its result was stored");
        let is_checked = plan.guard_decides.is_none() || call.verdicts[0].is_some();
        require!(self, is_checked, "{name} ran before its guard's verdict was stored");
        require!(self, !call.is_denied, "{name} ran though it was denied");
        if plan.kind.has_effect() {
            require!(self, begun <= call.intents, "{name} began with no intent stored");
        }
        if plan.kind.is_write() {
            let allowed = 1 + call.interrupted_holds.min(call.approvals);
            require!(self, begun <= allowed, "{name} is a write, and ran again without approval");
        }
        if self.scenario.is_held(plan) {
            require!(self, call.approvals > 0, "{name} ran with no approval");
        } else if self.scenario.auto_review {
            require!(self, call.reviews > 0, "{name} ran with no verdict");
        }
        for (earlier, call) in self.journal.calls.range((place.0, place.1, 0)..place) {
            let may_overlap =
                !plan.kind.has_effect() && !self.scenario.call(*earlier).kind.has_effect();
            require!(
                self,
                may_overlap || call.result.is_some(),
                "{name} started before {earlier:?}"
            );
        }
    }

    /// Checks a call that starts before its reply is stored. Only a read that waits for nothing
    /// may.
    fn check_read_ahead(&mut self, place @ (script, reply, position): Place) {
        let is_due = self.journal.runs.get(&script).is_some_and(|run| run.replies == reply);
        let is_read = |position| self.scenario.call((script, reply, position)).kind == Kind::Read;
        let is_checked =
            self.scenario.auto_review || self.scenario.call(place).guard_decides.is_some();
        let is_free = is_due && !is_checked && (0..=position).all(is_read);
        require!(self, is_free, "call {place:?} began before its reply was stored");
        self.journal.kinds.insert("readAhead".to_owned());
    }

    /// Compares a finished tree, as it is read back, with the commits that were seen.
    pub(crate) fn audit(&mut self, events: &[Event], records: &[RunRecord], nodes: &[Node]) {
        let Journal { runs, scripts, .. } = &self.journal;
        let is_same = events.iter().cloned().map(NewEvent::from).eq(self.journal.events.clone());
        require!(self, is_same, "the store does not contain each committed event once, in order");
        require!(self, records.len() == runs.len(), "runs and their records differ in number");
        let steer = self.journal.steers.lost_or_doubled();
        require!(self, steer.is_none(), "the steer {steer:?} was lost or doubled");
        for RunRecord { id, status, .. } in records {
            let (script, run) = (scripts[id], &runs[&scripts[id]]);
            let plan = &self.scenario.scripts[script];
            let is_right = match status.as_str() {
                // A message that follows an answer makes the model answer again.
                "finished" => {
                    let answers = run.replies.saturating_sub(plan.turns.len());
                    let most = run.inbox.deliveries + run.rejected_answers + 1;
                    let output = self.scenario.has_schema(script).then(|| run.replies - 1);
                    !plan.fails
                        && (1..=most).contains(&answers)
                        && run.output == output.map(|it| it.to_string())
                }
                "failed" => plan.fails && run.replies == plan.turns.len(),
                "cancelled" => run.is_cancelled,
                _ => false,
            };
            let agrees = run.ending.as_ref() == Some(status);
            require!(self, is_right && agrees, "run {script} is {status}: {run:?}");
        }
        let agents: HashSet<_> = runs.values().map(|run| &run.agent).collect();
        require!(self, nodes.len() == agents.len(), "the tree lists {} agents", nodes.len());
        for Node { agent, own, .. } in nodes {
            let its = || runs.values().filter(|run| run.agent.as_ref() == Some(&agent.agent_id));
            let agrees = its().any(|run| run.recorded == agent.status.as_str())
                && its().map(|run| run.own).sum::<Tally>() == *own
                && agent.own_cost == Some(own.usage.cost.unwrap_or_default())
                && agent.activity.is_none();
            require!(self, agrees, "{agent:?} with {own:?} disagrees with its journal");
        }
    }

    pub(crate) fn audit_outcome(&mut self, script: usize, outcome: &Outcome) {
        let run = &self.journal.runs[&script];
        let expected = (run.ending.as_deref(), run.own, self.total(script));
        let agrees = expected == (Some(outcome.status.as_str()), outcome.own, outcome.tree);
        require!(self, agrees, "{outcome:?} should have {expected:?}");
    }

    fn total(&self, script: usize) -> Tally {
        let calls = self.scenario.scripts[script].turns.iter().flat_map(|turn| &turn.calls);
        let below = calls.filter_map(|call| match call.kind {
            Kind::Task(child) => Some(self.total(child)),
            _ => None,
        });
        below.chain(self.journal.runs.get(&script).map(|run| run.own)).sum()
    }
}
