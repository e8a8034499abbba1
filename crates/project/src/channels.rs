//! Parses the `[channels.NAME]` tables, which define the services whose webhooks start runs.

use crate::{
    Severity,
    field::{Field, Table},
};

const MAX_NAME_BYTES: usize = 64;

/// The settings of one channel, from a `[channels.NAME]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Channel {
    /// The channel's name, which is used in its route and in the keys of its conversations.
    pub name: String,
    /// The service that sends the channel's webhooks.
    pub kind: ChannelKind,
    /// The name of the variable that contains the secret for verifying deliveries.
    pub secret_env: String,
    /// The name of the variable that contains the API token. This is `None` for a generic webhook,
    /// and for a channel that has an [`app`](Self::app).
    pub token_env: Option<String>,
    /// The GitHub App that the channel authenticates as.
    pub app: Option<GitHubApp>,
    /// The base URL of the service's API. For a generic webhook, this is the optional URL to which
    /// answers are sent.
    pub url: Option<String>,
    /// The GitHub, GitLab or Bitbucket repositories whose events are accepted, as `owner/name`.
    pub repositories: Vec<String>,
    /// The ids of the Slack channels whose messages are accepted. An empty list accepts them all.
    pub rooms: Vec<String>,
    /// The events that start a run.
    pub events: Vec<ChannelEvent>,
    /// The only accounts whose events are accepted, whether or not they are members. An empty list
    /// does not restrict the accounts.
    pub authors: Vec<String>,
    /// The accounts whose events are always ignored.
    pub ignore_authors: Vec<String>,
    /// Whether to accept events from people who cannot write to the repository, or who are not full
    /// members of the Slack workspace.
    pub allow_outsiders: bool,
    /// Whether a comment must mention the bot to start a run.
    pub require_mention: bool,
    /// The account that the token posts as. If this is `None`, abide asks the service.
    pub bot: Option<String>,
    /// The settings that apply only to a generic webhook.
    pub webhook: WebhookSettings,
    /// The template for the channel's prompts.
    pub prompt: Option<String>,
    /// The profile that sets the model and limits of the channel's runs.
    pub profile: Option<String>,
    /// The line in `abide.toml` on which the channel is defined.
    pub line: usize,
}

/// The credentials of a GitHub App.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GitHubApp {
    /// The app's id or its client id.
    pub id: String,
    /// The name of the variable that contains the app's private key, in PEM format.
    pub private_key_env: String,
}

/// The service that sends a [`Channel`]'s webhooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChannelKind {
    /// GitHub, or GitHub Enterprise.
    GitHub,
    /// GitLab, either gitlab.com or a self-hosted instance.
    GitLab,
    /// Bitbucket Cloud.
    Bitbucket,
    /// Slack's Events API.
    Slack,
    /// A generic webhook, for any service that can send an HTTP request.
    Webhook,
}

impl ChannelKind {
    const ALL: [Self; 5] =
        [Self::GitHub, Self::GitLab, Self::Bitbucket, Self::Slack, Self::Webhook];

    /// Returns the value of the `type` key that selects this service.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::GitHub => "github",
            Self::GitLab => "gitlab",
            Self::Bitbucket => "bitbucket",
            Self::Slack => "slack",
            Self::Webhook => "webhook",
        }
    }

    fn default_url(self) -> Option<&'static str> {
        match self {
            Self::GitHub => Some("https://api.github.com"),
            Self::GitLab => Some("https://gitlab.com/api/v4"),
            Self::Bitbucket => Some("https://api.bitbucket.org/2.0"),
            Self::Slack => Some("https://slack.com/api"),
            Self::Webhook => None,
        }
    }

    fn events(self) -> &'static [ChannelEvent] {
        use ChannelEvent::*;
        match self {
            Self::Slack => &[Message, DirectMessage],
            Self::Webhook => &[Request],
            _ => &[PullRequest, Push, Comment, CiFailure, CiSuccess],
        }
    }
}

/// An event that can start a run on a [`Channel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChannelEvent {
    /// A pull request was opened, reopened or marked as ready.
    PullRequest,
    /// A pull request received a new head commit.
    Push,
    /// Someone commented on a pull request.
    Comment,
    /// A check failed on a pull request's head commit.
    CiFailure,
    /// A check passed on a pull request's head commit.
    CiSuccess,
    /// Someone posted a message in a Slack channel.
    Message,
    /// Someone sent the bot a direct message in Slack.
    DirectMessage,
    /// A generic webhook received a request.
    Request,
}

impl ChannelEvent {
    /// Returns the name that selects this event in the `events` list.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PullRequest => "pull_request",
            Self::Push => "push",
            Self::Comment => "comment",
            Self::CiFailure => "ci_failure",
            Self::CiSuccess => "ci_success",
            Self::Message => "message",
            Self::DirectMessage => "direct_message",
            Self::Request => "request",
        }
    }
}

/// Settings for authenticating and parsing a generic webhook's deliveries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WebhookSettings {
    /// How the sender authenticates.
    pub auth: WebhookAuth,
    /// The name of the header that contains a [`WebhookAuth::Hmac`] signature.
    pub signature_header: Option<String>,
    /// The dotted path of the field in the body that uniquely identifies the event.
    pub id_field: Option<String>,
    /// The dotted path of the field in the body that identifies the conversation.
    pub conversation_field: Option<String>,
}

/// How the sender of a generic webhook proves that it knows the secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WebhookAuth {
    /// The sender includes the HMAC-SHA256 of the body, in hexadecimal.
    #[default]
    Hmac,
    /// The sender includes the secret itself as a bearer token.
    Bearer,
    /// The sender signs the request according to the Standard Webhooks specification.
    Standard,
}

impl Channel {
    /// Returns the names of the variables that contain the channel's secrets.
    pub fn secret_names(&self) -> impl Iterator<Item = &str> {
        [Some(self.secret_env.as_str()), self.credential_env()].into_iter().flatten()
    }

    /// Returns the name of the variable that contains the API token or the app's private key.
    pub fn credential_env(&self) -> Option<&str> {
        self.app.as_ref().map(|app| app.private_key_env.as_str()).or(self.token_env.as_deref())
    }
}

pub(crate) fn read(channels: Option<Field<'_>>) -> Vec<Channel> {
    let entries = channels.and_then(Field::entries).unwrap_or_default();
    entries.into_iter().filter_map(|entry| entry.table(|table| channel(entry, table))?).collect()
}

fn channel(entry: Field<'_>, table: &mut Table<'_>) -> Option<Channel> {
    let name = entry.key;
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_word) {
        let rule = format!("1 to {MAX_NAME_BYTES} letters, digits, `_` and `-`");
        entry.report(Severity::Error, format!("the channel `{name}` needs a name of {rule}"));
    }
    let Some(kind) = kind(name, table) else {
        table.ignore_rest();
        return None;
    };
    table.reject_misplaced(
        &["secret"],
        "into a variable, and set `secret_env` to the variable's name",
    );
    table.reject_misplaced(
        &["token"],
        "into a variable, and set `token_env` to the variable's name",
    );
    let secret_env =
        table.require("secret_env", "the name of the variable that contains the secret");
    let by_default = |event: &ChannelEvent| *event != ChannelEvent::CiSuccess;
    let mut channel = Channel {
        name: name.to_owned(),
        kind,
        secret_env: secret_env.and_then(variable).unwrap_or_default(),
        token_env: None,
        app: None,
        url: None,
        repositories: Vec::new(),
        rooms: Vec::new(),
        events: kind.events().iter().copied().filter(by_default).collect(),
        authors: Vec::new(),
        ignore_authors: Vec::new(),
        allow_outsiders: false,
        require_mention: true,
        bot: None,
        webhook: WebhookSettings::default(),
        prompt: table.get("prompt").and_then(Field::text),
        profile: table.get("profile").and_then(Field::text),
        line: entry.node.line,
    };
    match kind {
        ChannelKind::Webhook => read_webhook(table, &mut channel),
        _ => read_service(table, &mut channel),
    }
    Some(channel)
}

/// Reads the channel's `type`, which is optional if the channel is named after its service.
fn kind(name: &str, table: &mut Table<'_>) -> Option<ChannelKind> {
    let choices = ChannelKind::ALL.map(|kind| (kind.as_str(), kind));
    match ChannelKind::ALL.into_iter().find(|kind| kind.as_str() == name) {
        Some(named) => table.get("type").map_or(Some(named), |field| field.choice(&choices)),
        None => {
            table.require("type", "github, gitlab, bitbucket, slack or webhook")?.choice(&choices)
        }
    }
}

fn read_service(table: &mut Table<'_>, channel: &mut Channel) {
    let kind = channel.kind;
    if kind == ChannelKind::GitHub && (table.has("app_id") || table.has("private_key_env")) {
        channel.app = github_app(table);
    } else {
        let token_env =
            table.require("token_env", "the name of the variable that contains the API token");
        channel.token_env = token_env.and_then(variable);
    }
    channel.url = table.get("api_url").and_then(url).or(kind.default_url().map(str::to_owned));
    if kind == ChannelKind::Slack {
        channel.rooms = list(table.get("channels"), slack_channel_id);
        // Anyone can send a direct message, which would bypass the list. `events` can allow them.
        if !channel.rooms.is_empty() {
            channel.events.retain(|event| *event != ChannelEvent::DirectMessage);
        }
    } else {
        let repositories = table.require("repositories", r#"a list such as ["owner/name"]"#);
        channel.repositories = list(repositories, repository);
        channel.bot = table.get("bot").and_then(account);
    }
    if let Some(events) = table.get("events") {
        let choices: Vec<_> = kind.events().iter().map(|event| (event.as_str(), *event)).collect();
        channel.events = list(Some(events), |item| item.choice(&choices));
    }
    channel.authors = list(table.get("authors"), account);
    channel.ignore_authors = table
        .get("ignore_authors")
        .into_iter()
        .flat_map(Field::items)
        .filter_map(account)
        .collect();
    channel.allow_outsiders = table.get("allow_outsiders").and_then(Field::boolean) == Some(true);
    channel.require_mention = table.get("require_mention").and_then(Field::boolean) != Some(false);
}

fn github_app(table: &mut Table<'_>) -> Option<GitHubApp> {
    if let Some(token_env) = table.get("token_env") {
        token_env.report(Severity::Error, "an app creates its own tokens; remove `token_env`");
    }
    let id = table.require("app_id", "the app's id or client id").and_then(Field::scalar);
    let key = table.require("private_key_env", "the name of the variable that contains the key");
    let private_key_env = key.and_then(variable)?;
    Some(GitHubApp { id: id?.trim().to_owned(), private_key_env })
}

fn read_webhook(table: &mut Table<'_>, channel: &mut Channel) {
    use WebhookAuth::{Bearer, Hmac, Standard};
    let choices = [("hmac", Hmac), ("bearer", Bearer), ("standard", Standard)];
    let header = |field: Field<'_>| match field.text()? {
        name if name.chars().all(is_word) => Some(name),
        _ => field.expected("the name of a header, such as X-Signature"),
    };
    channel.url = table.get("reply_url").and_then(url);
    channel.webhook = WebhookSettings {
        auth: table.get("auth").and_then(|field| field.choice(&choices)).unwrap_or_default(),
        signature_header: table.get("signature_header").and_then(header),
        id_field: table.get("id_field").and_then(Field::text),
        conversation_field: table.get("conversation_field").and_then(Field::text),
    };
}

/// Reads the items of a filter. An empty list is an error, because it could mean all or none.
fn list<T>(field: Option<Field<'_>>, item: impl FnMut(Field<'_>) -> Option<T>) -> Vec<T> {
    let Some(field) = field else { return Vec::new() };
    if field.items().next().is_none() {
        field.expected::<()>("a list with at least one item");
    }
    field.items().filter_map(item).collect()
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Reads the name of a variable.
///
/// Lower-case letters are rejected. Otherwise a secret that was pasted here could be accepted as a
/// name, and later printed in a message.
fn variable(field: Field<'_>) -> Option<String> {
    let name = field.text()?;
    let is_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
        && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_name {
        Some(name)
    } else {
        field.expected("a variable's name in capitals, not its value")
    }
}

fn url(field: Field<'_>) -> Option<String> {
    let url = field.text()?;
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    match rest.and_then(|rest| rest.split(['/', '?', '#']).next()) {
        None | Some("") => field.expected("a URL that begins with https:// or http://"),
        Some(host) if host.contains('@') => field.expected("a URL with no user or password in it"),
        Some(_) => Some(url),
    }
}

fn repository(field: Field<'_>) -> Option<String> {
    let path = field.text()?;
    let is_part = |part: &str| {
        !matches!(part, "" | "." | "..") && part.chars().all(|c| is_word(c) || c == '.')
    };
    if path.contains('/') && path.split('/').all(is_part) {
        Some(path)
    } else {
        field.expected(r#"paths such as "owner/name", with no host"#)
    }
}

fn slack_channel_id(field: Field<'_>) -> Option<String> {
    match field.text()? {
        id if id.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit()) => Some(id),
        _ => field.expected(r#"ids such as "C0123ABCD", not names"#),
    }
}

fn account(field: Field<'_>) -> Option<String> {
    Some(field.text()?.trim_start_matches('@').to_owned())
}
