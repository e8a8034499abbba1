//! What comes in, and what a service makes of it.

use std::{borrow::Cow, time::SystemTime};

use abide_runner::async_trait;
use axum::{body::Bytes, http::HeaderMap};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::form_urlencoded;

use super::{
    api::{self, ApiError},
    post::Post,
    verify,
};

/// One request to a channel's route.
pub(super) struct Delivery {
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

impl Delivery {
    /// A header's value, unless it is missing or blank.
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        let value = std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok()?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    /// The body, or the JSON in it if it is a form of one `payload`, as GitHub's may be.
    pub(super) fn json(&self) -> Cow<'_, [u8]> {
        match self.body.starts_with(b"payload=").then(|| form_urlencoded::parse(&self.body).next())
        {
            Some(Some((_, json))) => json.into_owned().into_bytes().into(),
            _ => Cow::Borrowed(&self.body),
        }
    }
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    serde_json::from_slice(json).map_err(|error| Stop::Malformed(error.to_string()))
}

/// One kind of channel, with its settings.
#[async_trait]
pub(super) trait Service: Send + Sync {
    fn verify(&self, delivery: &Delivery, secret: &str, now: SystemTime) -> verify::Result;

    /// What a verified delivery asks for, if it passes the filters. It may ask the service.
    async fn hear(&self, delivery: &Delivery) -> Result<Heard>;

    /// What a delivery would ask for, with no filter applied and nothing looked up.
    fn preview(&self, delivery: &Delivery) -> Result<Heard>;

    /// The names of the fields of all that it hears.
    fn fields(&self) -> &'static [&'static str];

    /// Posts those parts of `post` that are not at `place` yet.
    async fn post(&self, place: &Place, post: &Post) -> api::Result<()>;

    /// Asks the service who the bot is, which is then remembered.
    async fn introduce(&self) -> api::Result<()>;
}

/// A delivery that is to start a run.
#[derive(Debug)]
pub(super) struct Heard {
    /// The same for all that one agent is to hear.
    pub(super) conversation: String,
    /// The same for every delivery of one event. It comes only from what the sender has vouched for.
    pub(super) key: String,
    /// What to call the agent.
    pub(super) title: String,
    pub(super) default_prompt: String,
    /// In the order of [`Service::fields`].
    pub(super) values: Vec<String>,
    /// Where the answer goes.
    pub(super) place: Place,
    pub(super) head: Option<Head>,
}

/// The commit that a run is to work on.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Head {
    /// As the settings spell it.
    pub(super) repository: String,
    pub(super) commit: String,
    /// A ref that leads to it, for a server that gives out nothing else.
    pub(super) reference: Option<String>,
}

/// Where an answer goes. It is stored with the run, so it holds no URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub(super) enum Place {
    Pull { repository: String, number: u64, thread: Option<String> },
    Chat { room: String, thread: Option<String>, after: String },
    Caller { conversation: String, event: String },
}

impl Place {
    pub(super) fn mismatch() -> ApiError {
        ApiError::Withdrawn("the channel is no longer of the type that started the run".to_owned())
    }
}

/// Why a verified delivery starts no run.
#[derive(Debug, thiserror::Error)]
pub(super) enum Stop {
    #[error("{0}")]
    Ignored(String),
    #[error("it only checks the URL")]
    Challenge(String),
    #[error("the body is not what the service sends: {0}")]
    Malformed(String),
    #[error("a lookup failed, so it is not known whether this should run: {0}")]
    Lookup(#[from] ApiError),
}

pub(super) type Result<T> = std::result::Result<T, Stop>;

pub(super) fn ignore<T>(reason: impl Into<String>) -> Result<T> {
    Err(Stop::Ignored(reason.into()))
}
