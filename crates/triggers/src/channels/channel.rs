//! One channel: from a delivery to a stored run, and from an errand to a post.

use std::time::{Duration, SystemTime};

use abide_project::{self as project, ChannelKind, Settings};
use abide_runner::{
    AgentOptions, Effect, Secrets, async_trait,
    origin::{Errand, ErrandError, Errands, Moment, Origin},
    queue::Submission,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::header::HeaderValue;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use url::Url;

use super::{
    ChannelError, KIND,
    api::{Api, ApiError},
    delivery::{Delivery, Head, Heard, Place, Service, Stop},
    forge::{Bitbucket, ForgeChannel, GitHub, GitLab},
    post::{Courier, Post},
    slack::Slack,
    verify::Unverified,
    webhook::Webhook,
};
use crate::{Event, Intake, Placement, Revision, Source, template};

/// The fields that every channel's prompt has, beside its service's.
const COMMON_FIELDS: [&str; 3] = ["channel", "payload", "default_prompt"];
const LOOKUP_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
const MAX_TITLE_CHARS: usize = 80;

/// One of a project's [`Channels`](super::Channels).
pub(super) struct Channel {
    settings: project::Channel,
    service: Box<dyn Service>,
    secret: Variable,
    token: Option<Variable>,
    /// The `[repositories]` that its repositories are cloned as, by their paths.
    clones: Vec<(String, String)>,
    courier: Courier,
}

/// A variable's value, or what to tell the operator, who has given it none.
type Variable = Result<String, String>;

/// What a run's origin holds.
#[derive(Serialize, Deserialize)]
struct Data {
    place: Place,
    head: Option<Head>,
}

/// Why a delivery has no run.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the channel has no secret")]
    NoSecret,
    #[error(transparent)]
    Unverified(#[from] Unverified),
    #[error(transparent)]
    Stop(#[from] Stop),
    #[error("the channel's prompt cannot be filled in: {0}")]
    Prompt(String),
    #[error("it is not stored: {0}")]
    Store(#[from] abide_runner::Error),
    #[error("it is not stored yet: send it again")]
    Slow,
}

impl Channel {
    pub(super) fn new(
        settings: &project::Channel,
        project: &Settings,
        secrets: &Secrets,
    ) -> Result<Self, String> {
        let name = &settings.name;
        if let Some(profile) = &settings.profile
            && !project.triggers.profiles.contains_key(profile)
        {
            return Err(format!("there is no [agents.profiles.{profile}]"));
        }
        let variable = |variable: &String| match secrets.value(variable).map(str::trim) {
            None | Some("") => {
                Err(format!("the channel {name} needs the variable {variable}: set it"))
            }
            Some(value) => Ok(value.to_owned()),
        };
        let (secret, token) =
            (variable(&settings.secret_env), settings.token_env.as_ref().map(variable));
        let url = settings.url.as_deref().map(Url::parse).transpose();
        let url = url.map_err(|error| format!("its URL is not valid: {error}"))?;
        let api = url.map(|url| Api::new(url, authorization(settings, token.clone())));
        let service: Box<dyn Service> = match (settings.kind, api) {
            (ChannelKind::GitHub, Some(api)) => {
                Box::new(ForgeChannel::new(GitHub(api), settings.clone()))
            }
            (ChannelKind::GitLab, Some(api)) => {
                Box::new(ForgeChannel::new(GitLab(api), settings.clone()))
            }
            (ChannelKind::Bitbucket, Some(api)) => {
                Box::new(ForgeChannel::new(Bitbucket(api), settings.clone()))
            }
            (ChannelKind::Slack, Some(api)) => Box::new(Slack::new(api, settings.clone())),
            (ChannelKind::Webhook, replies) => Box::new(Webhook {
                settings: settings.webhook.clone(),
                replies,
                secret: secret.clone(),
            }),
            _ => return Err("its type is not supported".to_owned()),
        };
        let fields = [service.fields(), &COMMON_FIELDS].concat();
        if let Some(prompt) = &settings.prompt {
            template::check(prompt, Some(&fields)).map_err(|error| error.to_string())?;
        }
        Ok(Self {
            clones: clones(settings, project)?,
            settings: settings.clone(),
            service,
            secret,
            token,
            courier: Courier::default(),
        })
    }

    pub(super) fn settings(&self) -> &project::Channel {
        &self.settings
    }

    /// What is wrong with the values of its variables.
    pub(super) fn lacks(&self) -> impl Iterator<Item = String> {
        let token = authorization(&self.settings, self.token.clone());
        self.secret.clone().err().into_iter().chain(token.err())
    }

    pub(super) fn preview(&self, body: &[u8]) -> Result<String, Refusal> {
        let delivery = Delivery { headers: Default::default(), body: body.to_vec().into() };
        self.prompt(&self.service.preview(&delivery)?, &delivery)
    }

    pub(super) fn secret(&self) -> Result<&str, ChannelError> {
        self.secret.as_deref().map_err(|advice| ChannelError::Settings(advice.clone()))
    }

    /// Its service's API, with its token if it has one. What is public can be read without.
    pub(super) fn reader(&self) -> Option<Api> {
        let token = self.token.clone().filter(Result::is_ok);
        Some(Api::new(
            self.settings.url.as_ref()?.parse().ok()?,
            authorization(&self.settings, token),
        ))
    }

    /// How long a delivery may take before its sender gives up, less a little for the network.
    pub(super) fn senders_patience(&self) -> Duration {
        match self.settings.kind {
            ChannelKind::Slack => Duration::from_millis(2_500),
            _ => Duration::from_secs(9),
        }
    }

    pub(super) async fn introduce(&self) {
        if let Err(error) = self.service.introduce().await {
            tracing::warn!("the channel {} cannot find out who it is: {error}", self.settings.name);
        }
    }

    pub(super) async fn accept(
        &self,
        delivery: Delivery,
        options: &AgentOptions,
    ) -> Result<Submission, Refusal> {
        let secret = self.secret().map_err(|_| Refusal::NoSecret)?;
        self.service.verify(&delivery, secret, SystemTime::now())?;
        let heard = self.hear(&delivery).await?;
        let prompt = self.prompt(&heard, &delivery)?;
        let Heard { conversation, key, title, place, head, .. } = heard;
        let mut origin =
            Origin::new(KIND, &self.settings.name, serde_json::json!(Data { place, head }));
        if self.settings.url.is_some() {
            origin = origin.errand(Moment::Hold, "announce", Effect::Idempotent);
            origin = origin.errand(Moment::Stall, "explain", Effect::Idempotent);
            origin = origin.errand(Moment::End, "reply", Effect::Idempotent);
        }
        let mut event = Event::new(origin, conversation, key, prompt);
        // Redacted first, since a secret that is cut in two would not be found.
        event.title = Some(options.secrets.redact(&title).chars().take(MAX_TITLE_CHARS).collect());
        Ok(Intake::new(options.clone()).accept(event).await?)
    }

    /// Looks again after a lookup that may work later, since the sender may never send it again.
    async fn hear(&self, delivery: &Delivery) -> Result<Heard, Stop> {
        for pause in LOOKUP_PAUSES {
            match self.service.hear(delivery).await {
                Err(Stop::Lookup(ApiError::Limited(wait))) if wait <= pause => sleep(wait).await,
                Err(Stop::Lookup(limit @ ApiError::Limited(_))) => return Err(limit.into()),
                Err(Stop::Lookup(error)) if error.is_passing() => sleep(pause).await,
                result => return result,
            }
        }
        self.service.hear(delivery).await
    }

    fn prompt(&self, heard: &Heard, delivery: &Delivery) -> Result<String, Refusal> {
        let Some(prompt) = &self.settings.prompt else { return Ok(heard.default_prompt.clone()) };
        let payload = String::from_utf8_lossy(&delivery.json()).into_owned();
        let values =
            heard.values.iter().chain([&self.settings.name, &payload, &heard.default_prompt]);
        let names = self.service.fields().iter().copied().chain(COMMON_FIELDS);
        let fields: Vec<_> = names.zip(values.map(String::as_str)).collect();
        template::render(prompt, &fields).map_err(|error| Refusal::Prompt(error.to_string()))
    }
}

fn authorization(
    settings: &project::Channel,
    token: Option<Variable>,
) -> Result<Option<HeaderValue>, String> {
    let Some(token) = token.transpose()? else { return Ok(None) };
    // An Atlassian API token goes with an email address, and an access token alone.
    let value = match settings.kind {
        ChannelKind::Bitbucket if token.contains(':') => {
            format!("Basic {}", STANDARD.encode(token))
        }
        _ => format!("Bearer {token}"),
    };
    let mut value = HeaderValue::from_str(&value).map_err(|_| {
        format!("the token of the channel {} holds a control character", settings.name)
    })?;
    value.set_sensitive(true);
    Ok(Some(value))
}

/// Pairs each of a channel's repositories with the one of `[repositories]` whose remote it is.
fn clones(channel: &project::Channel, project: &Settings) -> Result<Vec<(String, String)>, String> {
    let (mut clones, mut others) = (Vec::new(), Vec::new());
    for path in &channel.repositories {
        let is_it = |remote: &str| {
            let remote = remote.trim_end_matches('/').trim_end_matches(".git").to_lowercase();
            remote.strip_suffix(&path.to_lowercase()).is_some_and(|host| host.ends_with(['/', ':']))
        };
        match project.triggers.repositories.iter().find(|(_, it)| is_it(&it.remote)) {
            Some((alias, _)) => clones.push((path.clone(), alias.clone())),
            None => others.push(path.as_str()),
        }
    }
    if others.len() > 1 {
        return Err(format!(
            "only one of {} can be the project's own repository: give the others' remotes under [repositories]",
            others.join(", ")
        ));
    }
    Ok(clones)
}

impl Source for Channel {
    fn placement(&self, origin: &Origin) -> Placement {
        let mut placement =
            Placement { profile: self.settings.profile.clone(), ..Placement::default() };
        if let Ok(Data { head: Some(head), .. }) = Data::deserialize(&origin.data) {
            let clone =
                self.clones.iter().find(|(path, _)| path.eq_ignore_ascii_case(&head.repository));
            placement.repository = clone.map(|(_, alias)| alias.clone());
            placement.revision = Revision::Commit { id: head.commit, reference: head.reference };
        }
        placement
    }
}

#[async_trait]
impl Errands for Channel {
    async fn run(&self, errand: Errand) -> Result<String, ErrandError> {
        let data = Data::deserialize(&errand.origin.data);
        let data = data
            .map_err(|error| ErrandError::Failed(format!("its origin cannot be read: {error}")))?;
        let agent = errand.agent_id.clone();
        let Some(post) = Post::of(errand) else { return Ok("there is nothing to post".to_owned()) };
        let posted = self.courier.deliver(&*self.service, &data.place, post).await;
        if let Err(ErrandError::Failed(_)) = posted {
            let channel = &self.settings.name;
            tracing::error!(
                "the channel {channel} refused a post for good: see `abide logs {agent}`"
            );
        }
        posted.map(|()| "posted".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use abide_store_api::assert_reads_back;

    use super::*;

    #[test]
    fn format_1_reads_back_whole() {
        assert_reads_back::<Data>(serde_json::json!({
            "place": {"type": "pull", "repository": "acme/app", "number": 7, "thread": "t"},
            "head": {"repository": "acme/app", "commit": "c0ffee", "reference": "refs/pull/7/head"},
        }));
        assert_reads_back::<Data>(serde_json::json!({
            "place": {"type": "chat", "room": "r", "thread": "t", "after": "1.2"}, "head": null,
        }));
        assert_reads_back::<Data>(serde_json::json!({
            "place": {"type": "caller", "conversation": "c", "event": "e"}, "head": null,
        }));
    }
}
