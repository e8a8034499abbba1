//! How a channel authenticates to its service's API.

use abide_project::{Channel, ChannelKind};
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::header::HeaderValue;

use super::github_app::App;

pub(super) enum Credentials {
    None,
    /// The value of the `Authorization` header.
    Token(HeaderValue),
    App(Box<App>),
    /// A message for the operator, who must fix the variable before any request can be sent.
    Unusable(String),
}

impl Credentials {
    /// Creates credentials from the value of the channel's [variable](Channel::credential_env), or
    /// from the message that explains why it has none.
    pub(super) fn new(settings: &Channel, variable: Option<Result<String, String>>) -> Self {
        let Some(variable) = variable else { return Self::None };
        variable.and_then(|value| Self::parse(settings, &value)).unwrap_or_else(Self::Unusable)
    }

    fn parse(settings: &Channel, value: &str) -> Result<Self, String> {
        let name = &settings.name;
        if let Some(app) = &settings.app {
            let invalid = |why| {
                let variable = &app.private_key_env;
                format!("{variable} does not contain a private key for the channel {name}: {why}")
            };
            return Ok(Self::App(Box::new(App::new(&app.id, value).map_err(invalid)?)));
        }
        // An Atlassian API token is written as `email:token` and uses basic authentication. An
        // access token is a bearer token.
        let header = match settings.kind {
            ChannelKind::Bitbucket if value.contains(':') => {
                authorization("Basic", &STANDARD.encode(value))
            }
            _ => authorization("Bearer", value),
        };
        let invalid = || format!("the token of the channel {name} contains a control character");
        header.map(Self::Token).ok_or_else(invalid)
    }

    pub(super) fn problem(self) -> Option<String> {
        if let Self::Unusable(why) = self { Some(why) } else { None }
    }
}

/// Returns the value of an `Authorization` header, or `None` if a header cannot contain `token`.
pub(super) fn authorization(scheme: &str, token: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(&format!("{scheme} {token}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}
