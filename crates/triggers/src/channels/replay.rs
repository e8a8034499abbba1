//! Reconstructs the webhooks that GitHub would have sent for a pull request, using its API.

use std::{fmt, str::FromStr};

use abide_project::ChannelKind;
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::{
    Channel, ChannelError, Channels,
    api::{self, Api, ApiError},
    credentials::Credentials,
    route, verify,
};

const PAGE_SIZE: usize = 100;
const MAX_PAGES: usize = 100;

/// A reference to a pull request on GitHub.
///
/// It parses from `owner/name#1` or from the pull request's URL. The URL's host is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PullRef {
    owner: String,
    name: String,
    number: u64,
}

impl FromStr for PullRef {
    type Err = ChannelError;

    fn from_str(text: &str) -> Result<Self, ChannelError> {
        let path = match Url::parse(text.trim()) {
            Ok(url) => url.path().to_owned(),
            Err(_) => text.trim().replace('#', "/pull/"),
        };
        if let [owner, name, "pull", number, ..] =
            path.trim_matches('/').split('/').collect::<Vec<_>>()[..]
            && let Ok(number) = number.parse()
        {
            return Ok(Self { owner: owner.to_owned(), name: name.to_owned(), number });
        }
        let forms = "https://github.com/OWNER/NAME/pull/NUMBER or OWNER/NAME#NUMBER";
        Err(ChannelError::Settings(format!("write a pull request as {forms}")))
    }
}

impl fmt::Display for PullRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}#{}", self.owner, self.name, self.number)
    }
}

/// A reconstructed webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Payload {
    /// One of [`Replay::EVENTS`].
    pub event: &'static str,
    /// A name that is unique among the repository's payloads, and safe to use as a file name.
    pub name: String,
    /// The webhook's body.
    pub json: Value,
}

/// Reconstructs a pull request's webhooks, and sends them to a channel for testing.
///
/// # Examples
///
/// ```no_run
/// use abide_triggers::channels::{ChannelError, Channels, Replay};
///
/// # async fn replay(channels: Channels) -> Result<(), ChannelError> {
/// let replay = Replay::open(&channels, None, "acme/app#7".parse()?).await?;
/// for payload in replay.payloads("issue_comment").await? {
///     println!("{}", replay.deliver("http://127.0.0.1:7077", &payload).await?);
/// }
/// # Ok(()) }
/// ```
pub struct Replay<'c> {
    channel: &'c Channel,
    api: Api,
    at: PullRef,
    pull: Value,
}

impl<'c> Replay<'c> {
    /// GitHub's names for the events that can be reconstructed.
    pub const EVENTS: [&'static str; 6] = [
        "pull_request",
        "issue_comment",
        "pull_request_review",
        "pull_request_review_comment",
        "check_run",
        "status",
    ];

    /// Fetches the pull request through the GitHub channel that lists its repository.
    ///
    /// If several channels list the repository, `name` selects one.
    ///
    /// # Errors
    ///
    /// Returns [`ChannelError::Settings`] unless exactly one channel matches. Also returns an error
    /// if the request to GitHub fails.
    pub async fn open(
        channels: &'c Channels,
        name: Option<&str>,
        at: PullRef,
    ) -> Result<Self, ChannelError> {
        let repository = format!("{}/{}", at.owner, at.name);
        let is_match = |channel: &&Channel| {
            let settings = channel.settings();
            settings.kind == ChannelKind::GitHub
                && name.is_none_or(|name| name == settings.name)
                && settings.repositories.iter().any(|it| it.eq_ignore_ascii_case(&repository))
        };
        let channel = match channels.iter().filter(is_match).collect::<Vec<_>>()[..] {
            [channel] => channel,
            [] => {
                let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
                return Err(ChannelError::Settings(format!(
                    "no GitHub channel{named} has {repository} in its `repositories`; see \
                     abide.toml"
                )));
            }
            _ => {
                return Err(ChannelError::Settings(format!(
                    "several channels list {repository}: name the one to use"
                )));
            }
        };
        let api = channel.reader().expect("a GitHub channel was made with a valid URL");
        let mut replay = Self { channel, api, at, pull: Value::Null };
        replay.pull = replay.get(&["pulls", &replay.at.number.to_string()], &[]).await?;
        Ok(replay)
    }

    /// Returns the payloads for one of [`EVENTS`](Self::EVENTS), oldest first.
    ///
    /// Returns an empty list for any other event.
    ///
    /// # Errors
    ///
    /// Returns an error if a request to GitHub fails or its response is unusable.
    pub async fn payloads(&self, event: &str) -> Result<Vec<Payload>, ChannelError> {
        let Some(event) = Self::EVENTS.into_iter().find(|known| *known == event) else {
            return Ok(Vec::new());
        };
        let (number, pull) = (&self.at.number.to_string(), &self.pull);
        let head = pull["head"]["sha"].as_str().unwrap_or_default();
        let items = match event {
            "pull_request" => vec![pull.clone()],
            "issue_comment" => self.list(&["issues", number, "comments"], "").await?,
            "pull_request_review" => self.list(&["pulls", number, "reviews"], "").await?,
            "pull_request_review_comment" => self.list(&["pulls", number, "comments"], "").await?,
            "check_run" => self.list(&["commits", head, "check-runs"], "/check_runs").await?,
            _ => self.list(&["commits", head, "status"], "/statuses").await?,
        };
        Ok(items.into_iter().map(|item| self.payload(event, item)).collect())
    }

    /// Returns the payload of a made-up comment from the pull request's author.
    pub fn comment(&self, text: &str) -> Payload {
        // Derive the id from the text, so that the same text is the same event. Real ids are much
        // smaller, so they cannot collide with it.
        let digest = Sha256::digest(text);
        let id = digest[..6].iter().fold(1, |id, byte| id << 8 | u64::from(*byte));
        let (user, association) = (&self.pull["user"], &self.pull["author_association"]);
        let comment =
            json!({"id": id, "body": text, "user": user, "author_association": association});
        self.payload("issue_comment", comment)
    }

    /// Signs `payload`, sends it to the channel on `server`, and returns the response's body.
    ///
    /// # Errors
    ///
    /// Returns [`ChannelError::Settings`] if `server` is not an HTTP URL or the channel has no
    /// secret. Also returns an error if the server is unreachable or refuses the delivery.
    pub async fn deliver(&self, server: &str, payload: &Payload) -> Result<Value, ChannelError> {
        let base = Url::parse(server).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base =
            base.ok_or_else(|| ChannelError::Settings(format!("{server} is not an HTTP URL")))?;
        let body = payload.json.to_string();
        let signature = verify::sign_body(body.as_bytes(), self.channel.secret()?);
        let mut headers = HeaderMap::new();
        headers.insert("x-github-event", HeaderValue::from_static(payload.event));
        headers.insert(
            "x-hub-signature-256",
            HeaderValue::from_str(&signature).expect("the signature is ASCII"),
        );
        let route = route(&self.channel.settings().name);
        let path: Vec<_> = route.split('/').skip(1).collect();
        let answer = Api::new(base, Credentials::None).post_with(&path, headers, body).await?;
        Ok(serde_json::from_slice(&answer).unwrap_or_default())
    }

    fn payload(&self, event: &'static str, item: Value) -> Payload {
        let pull = &self.pull;
        let name = match event {
            "pull_request" => format!("{}-{event}", self.at.number),
            _ => format!("{}-{event}-{}", self.at.number, item["id"].as_u64().unwrap_or_default()),
        };
        let sender = item.get("user").unwrap_or(&pull["user"]).clone();
        let mut json = match event {
            "pull_request" => {
                json!({"action": "opened", "number": self.at.number, "pull_request": item})
            }
            "issue_comment" => json!({"action": "created", "issue": self.issue(), "comment": item}),
            "pull_request_review" => {
                json!({"action": "submitted", "pull_request": pull, "review": item})
            }
            "pull_request_review_comment" => {
                json!({"action": "created", "pull_request": pull, "comment": item})
            }
            "check_run" => json!({"action": "completed", "check_run": item}),
            _ => {
                let fields = ["id", "state", "context", "description", "target_url"];
                let mut status = pick(&item, &fields);
                status["sha"] = pull["head"]["sha"].clone();
                status
            }
        };
        (json["repository"], json["sender"]) = (pull["base"]["repo"].clone(), sender);
        Payload { event, name, json }
    }

    /// Returns the pull request in the form that it has in a comment's payload.
    fn issue(&self) -> Value {
        let fields =
            ["number", "html_url", "title", "body", "user", "author_association", "state", "draft"];
        let mut issue = pick(&self.pull, &fields);
        issue["pull_request"] = pick(&self.pull, &["url", "html_url", "diff_url", "patch_url"]);
        issue
    }

    async fn get(&self, path: &[&str], query: &[(&str, &str)]) -> api::Result<Value> {
        self.api.get(&[&["repos", &self.at.owner, &self.at.name], path].concat(), query).await
    }

    /// Returns the items at the JSON `pointer` from every page.
    async fn list(&self, path: &[&str], pointer: &str) -> api::Result<Vec<Value>> {
        let unusable =
            |reason: &str| ApiError::Unusable { call: path.join("/"), reason: reason.into() };
        let mut items = Vec::new();
        for page in 1..=MAX_PAGES {
            let query = [("per_page", &*PAGE_SIZE.to_string()), ("page", &page.to_string())];
            let page = self.get(path, &query).await?;
            let page = page.pointer(pointer).and_then(Value::as_array);
            let page = page.ok_or_else(|| unusable("it is not a list"))?;
            items.extend_from_slice(page);
            if page.len() < PAGE_SIZE {
                return Ok(items);
            }
        }
        Err(unusable(&format!("it has over {MAX_PAGES} pages")))
    }
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    Value::Object(
        fields.iter().filter_map(|&it| Some((it.to_owned(), object.get(it)?.clone()))).collect(),
    )
}
