//! The events that a run's whole state is computed from.
//!
//! In a store, an event's `kind` is the name of its variant and its payload is the variant's
//! fields, both in camelCase.

mod batch;
pub(crate) mod codec;
mod discard;
mod event;
pub(crate) mod format;
mod hold;
mod kinds;
mod raise;
mod request;
mod result;
mod steer;

use abide_store_api::{AgentId, RunId, Seq, Timestamp};
use serde::{Serialize, Serializer, ser};
use serde_json::{Map, Value, json};

pub(crate) use self::batch::{EventBatch, Root};
pub use self::{
    discard::{Discard, DiscardCause},
    event::Event,
    hold::{Answer, Hold, HoldCause, Review},
    raise::Raise,
    request::Request,
    result::{CallOutcome, CallResult, ErrandResult},
    steer::SteerMessage,
};
pub use crate::plan::{Plan, Profile};

/// An [`Event`], with its position, time, agent and run.
///
/// A record serialises as one flat object: `type`, `seq`, `at`, `agentId`, `runId`, and then the
/// event's own fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The event's position in the tree's journal.
    pub seq: Seq,
    /// When the event happened.
    pub at: Timestamp,
    /// The agent that the event belongs to.
    pub agent: AgentId,
    /// The run that the event belongs to.
    pub run: RunId,
    /// What happened.
    pub event: Event,
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { seq, at, agent, run, event } = self;
        let (kind, payload) = codec::split(event);
        let fields: Map<String, Value> = payload.decode().map_err(ser::Error::custom)?;
        let mut flat = json!({"type": kind, "seq": seq, "at": at, "agentId": agent, "runId": run});
        fields.into_iter().for_each(|(name, value)| flat[name] = value);
        flat.serialize(serializer)
    }
}
