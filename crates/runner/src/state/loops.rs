//! Detects an agent that keeps repeating a call that fails.
//!
//! Two failures are identical if they have the same tool and arguments. Their output is ignored,
//! because it often contains a duration or a temporary path. A successful call that may
//! have changed something is progress, and resets the counts. Reading a file between two attempts
//! at one edit is not, and neither is a call that is only repeated with the same output.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::{Deserialize, Serialize};

use super::{
    call::{Attempt, Call},
    phase::Active,
};
use crate::{Effect, journal::CallOutcome, task};

/// The model is told after this many identical failures, and the tree is suspended after each
/// further set of this many.
const REPEATS: u32 = 3;
/// How many distinct failures, and how many distinct successes, are remembered.
const REMEMBERED: usize = 32;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Loops {
    failures: VecDeque<Failure>,
    successes: VecDeque<u64>,
    /// Whether this owner recorded the latest results, and no reply has followed them. An owner
    /// that did not record them gives no verdict, because the request that follows them may have
    /// been sent already, or a person may have resumed the run.
    pub(super) is_fresh: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Failure {
    fingerprint: u64,
    tool: String,
    /// The number of replies in which the call failed.
    count: u32,
    /// The `count` at which the model was told.
    told_at: Option<u32>,
    is_in_latest_reply: bool,
}

/// What to do about a loop.
pub(super) enum Verdict {
    /// Add this text to the latest results.
    Tell(String),
    /// Suspend the tree for this reason.
    Suspend(String),
}

impl Loops {
    /// Records the results of one reply's calls.
    pub(super) fn observe(&mut self, calls: &[Call]) {
        self.is_fresh = true;
        self.failures.iter_mut().for_each(|failure| failure.is_in_latest_reply = false);
        for Call { call, result, attempt, hold, .. } in calls {
            // A subagent and a client's tool can change things without a `CallStarted` event.
            let is_read = matches!(attempt, Attempt::None | Attempt::Lost(Effect::Read))
                && call.name != task::NAME
                && hold.is_none();
            let Some((outcome, output)) = result else { continue };
            let fingerprint = |with_output: bool| {
                let mut hasher = DefaultHasher::new();
                (&call.name, &call.input, with_output.then_some(output)).hash(&mut hasher);
                hasher.finish()
            };
            match outcome {
                CallOutcome::Ok if is_read || self.failures.is_empty() => {}
                CallOutcome::Ok => self.succeed(fingerprint(true)),
                CallOutcome::Error | CallOutcome::Invalid | CallOutcome::Denied => {
                    self.fail(fingerprint(false), &call.name);
                }
                CallOutcome::Interrupted | CallOutcome::Cancelled => {}
            }
        }
    }

    fn succeed(&mut self, fingerprint: u64) {
        if !self.successes.contains(&fingerprint) {
            self.failures.clear();
            remember(&mut self.successes, fingerprint);
        }
    }

    fn fail(&mut self, fingerprint: u64, tool: &str) {
        match self.failures.iter_mut().find(|failure| failure.fingerprint == fingerprint) {
            Some(failure) if failure.is_in_latest_reply => {}
            Some(failure) => {
                (failure.count, failure.is_in_latest_reply) = (failure.count + 1, true)
            }
            None => {
                let tool = tool.to_owned();
                let failure = Failure {
                    fingerprint,
                    tool,
                    count: 1,
                    told_at: None,
                    is_in_latest_reply: true,
                };
                remember(&mut self.failures, failure);
            }
        }
    }

    /// Records that the model has been told about the failures in the latest reply.
    pub(super) fn mark_told(&mut self) {
        let repeated = |it: &&mut Failure| it.is_in_latest_reply && it.count >= REPEATS;
        for failure in self.failures.iter_mut().filter(repeated) {
            failure.told_at.get_or_insert(failure.count);
        }
    }

    pub(super) fn verdict(&self) -> Option<Verdict> {
        let mut latest = self.failures.iter().filter(|it| self.is_fresh && it.is_in_latest_reply);
        latest.find_map(|Failure { tool, count, told_at, .. }| match told_at {
            None if *count >= REPEATS => Some(Verdict::Tell(format!(
                "The same call to {tool} has failed {count} times. Repeating it will not help. \
                 Try another approach, or stop and say what is blocking you. If you are waiting \
                 for something, wait inside one command, with a loop and a time limit."
            ))),
            Some(told_at) if count > told_at && (count - told_at).is_multiple_of(REPEATS) => {
                Some(Verdict::Suspend(format!(
                    "an agent made the same call to {tool} {count} times, and it failed each time"
                )))
            }
            _ => None,
        })
    }
}

impl Active {
    /// Returns why the tree must be suspended, if the run is in a loop.
    pub(crate) fn loop_reason(&self) -> Option<String> {
        if let Verdict::Suspend(reason) = self.loops.verdict()? { Some(reason) } else { None }
    }
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    if recent.len() == REMEMBERED {
        recent.pop_front();
    }
    recent.push_back(item);
}
