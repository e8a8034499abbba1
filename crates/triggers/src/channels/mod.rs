//! Webhooks that start runs, and the answers that go back.
//!
//! A delivery is verified (`verify`), read and filtered by its service (`forge`, `slack`, `webhook`),
//! and stored as an [event](crate::Event) before it is acknowledged (`route`). Whichever worker has
//! the run then posts its holds and its end as errands (`post`).

mod api;
mod channel;
mod delivery;
mod filter;
mod forge;
mod post;
mod prompt;
mod replay;
mod route;
mod slack;
mod text;
mod verify;
mod webhook;

use std::sync::Arc;

use abide_project::{Problem, Settings, Severity};
use abide_runner::Secrets;
use futures_util::future::join_all;

use self::channel::Channel;
#[doc(hidden)]
pub use self::replay::{Payload, PullRef, Replay};
pub use self::route::{route, router};
use crate::Sources;

/// The largest body of a delivery.
pub const MAX_BODY_BYTES: usize = 2 << 20;

/// The kind of the origins of channels' runs.
const KIND: &str = "channel";

/// Why a channel cannot do as it is asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelError {
    /// A setting, a variable or an argument is wrong.
    #[error("{0}")]
    Settings(String),
    /// A service refused.
    #[error("{0}")]
    Refused(String),
    /// A service cannot be reached for now.
    #[error("{0}")]
    Unavailable(String),
}

impl From<api::ApiError> for ChannelError {
    fn from(error: api::ApiError) -> Self {
        match error {
            api::ApiError::Settings(message) => Self::Settings(message),
            _ if error.is_passing() => Self::Unavailable(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

/// A project's channels. Cloning is cheap.
#[derive(Clone, Default)]
pub struct Channels(Arc<[Arc<Channel>]>);

impl Channels {
    /// The channels in `settings`, with the values that `secrets` has for their variables.
    ///
    /// One that lacks a value can still be described, but accepts no delivery.
    pub fn new(settings: &Settings, secrets: &Secrets) -> Result<Self, Vec<Problem>> {
        let (mut channels, mut problems) = (Vec::new(), Vec::new());
        for own in &settings.channels {
            match Channel::new(own, settings, secrets) {
                Ok(channel) => channels.push(Arc::new(channel)),
                Err(why) => problems.push(problem(own, format!("[channels.{}]: {why}", own.name))),
            }
        }
        if problems.is_empty() { Ok(Self(channels.into())) } else { Err(problems) }
    }

    /// Fails unless every secret and token has a value, without which they must not be served.
    pub fn require_secrets(&self) -> Result<(), Vec<Problem>> {
        let lacks =
            |it: &Channel| it.lacks().map(|why| problem(it.settings(), why)).collect::<Vec<_>>();
        let problems: Vec<_> = self.iter().flat_map(lacks).collect();
        if problems.is_empty() { Ok(()) } else { Err(problems) }
    }

    /// The prompt that a delivery of `body` to the channel `name`, or to the only one, would give.
    ///
    /// It is not verified or filtered, and nothing is looked up, so what only the service knows is
    /// left out.
    #[doc(hidden)]
    pub fn prompt_for(&self, name: Option<&str>, body: &[u8]) -> Result<String, ChannelError> {
        let fits = |channel: &&Channel| name.is_none_or(|name| name == channel.settings().name);
        let wrong = match (&self.iter().filter(fits).collect::<Vec<_>>()[..], name) {
            ([channel], _) => match channel.preview(body) {
                Ok(prompt) => return Ok(prompt),
                Err(refusal) => format!("the delivery would start no run: {refusal}"),
            },
            ([], name) => format!("abide.toml has no [channels.{}]", name.unwrap_or("NAME")),
            _ => "the project has several channels: set `channel` to one".to_owned(),
        };
        Err(ChannelError::Settings(wrong))
    }

    fn iter(&self) -> impl Iterator<Item = &Channel> {
        self.0.iter().map(Arc::as_ref)
    }

    fn get(&self, name: &str) -> Option<Arc<Channel>> {
        self.0.iter().find(|channel| channel.settings().name == name).cloned()
    }

    /// Lets workers place their runs and post their answers.
    pub fn add_to(&self, sources: &mut Sources) {
        for channel in self.0.iter() {
            sources.insert(KIND, &channel.settings().name, channel.clone());
        }
    }

    /// Asks each service whose account its token is, so that no delivery has to wait for that, and
    /// a token that does not work is logged at once.
    pub async fn introduce(&self) {
        join_all(self.iter().map(Channel::introduce)).await;
    }
}

fn problem(channel: &abide_project::Channel, message: String) -> Problem {
    Problem::new(Severity::Error, "abide.toml", Some(channel.line), message)
}
