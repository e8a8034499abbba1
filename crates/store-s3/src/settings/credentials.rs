//! Chooses the source of credentials, in the order that AWS's command uses.

use std::path::{self, PathBuf};

use abide_store_api::Result;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use reqwest::header::HeaderValue;
use url::Url;

use super::{
    Configuration, Variables, invalid, parse_url,
    profile::{self, Environment, Profile},
};
use crate::transport::{ContainerToken, is_metadata_address};

const KEY_VARIABLES: [&str; 3] =
    ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const PROFILE_KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
const WEB_TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
const CONTAINER_TOKEN: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN";
const CONTAINER_TOKEN_FILE: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
const CONTAINER_URL: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const METADATA_ENDPOINT: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
const HOW_TO_SET: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE";

/// The settings of a profile that select a source of credentials that abide cannot use.
const UNSUPPORTED: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "login_session", "credential_process"];

pub(crate) enum Credentials {
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    WebIdentity {
        token_file: String,
        role: String,
        session: String,
        endpoint: String,
    },
    /// The path of the credentials at the address that ECS uses.
    Task(String),
    Container {
        url: Url,
        token_file: Option<String>,
        token: Option<HeaderValue>,
    },
    /// The address of the metadata service.
    Instance(String),
}

impl Credentials {
    pub(super) fn choose(config: &Configuration<'_>, region: &str) -> Result<Self> {
        let Configuration { environment, profile } = config;
        let web_identity = |token_file, role: Option<String>| -> Result<Self> {
            let missing = || invalid("a web identity token needs a role: set AWS_ROLE_ARN");
            let session = config.get("AWS_ROLE_SESSION_NAME", "role_session_name");
            let default = || format!("https://sts.{region}.{}", super::domain(region));
            Ok(Self::WebIdentity {
                token_file,
                role: role.ok_or_else(missing)?,
                session: session.unwrap_or_else(|| "abide".to_owned()),
                endpoint: config.endpoint("sts")?.unwrap_or_else(default),
            })
        };
        if let Some(keys) = Self::keys(KEY_VARIABLES, |name| environment.get(name))? {
            return Ok(keys);
        }
        if let Some(token_file) = environment.get(WEB_TOKEN_FILE) {
            return web_identity(token_file, config.get("AWS_ROLE_ARN", "role_arn"));
        }
        if let Some(token_file) = profile.get("web_identity_token_file") {
            return web_identity(token_file, profile.get("role_arn"));
        }
        if let Some(key) = UNSUPPORTED.into_iter().find(|key| profile.get(key).is_some()) {
            return Err(invalid(format_args!(
                "the AWS profile {:?} uses {key}, which abide does not support: first run \
                 eval \"$(aws configure export-credentials --format env)\"",
                profile.name
            )));
        }
        if let Some(keys) = Self::keys(PROFILE_KEYS, |key| profile.get(key))? {
            return Ok(keys);
        }
        if let Some(path) = environment.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
            return match path.starts_with('/') {
                true => Ok(Self::Task(path)),
                false => Err(invalid("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must start with /")),
            };
        }
        if let Some(url) = environment.get(CONTAINER_URL) {
            return Self::container(parse_url(CONTAINER_URL, &url)?, *environment);
        }
        Self::instance(config)
    }

    fn keys(names: [&str; 3], get: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let values = names.map(get);
        for (name, value) in names.iter().zip(&values) {
            if value.as_ref().is_some_and(|it| it.chars().any(|it| !matches!(it, ' '..='~'))) {
                return Err(invalid(format_args!("{name} must be one line of ASCII text")));
            }
        }
        match values {
            [Some(id), Some(secret), token] => Ok(Some(Self::Keys { id, secret, token })),
            [None, None, _] => Ok(None),
            _ => Err(invalid(format_args!("set both {} and {}, or neither", names[0], names[1]))),
        }
    }

    fn container(url: Url, environment: Environment<'_>) -> Result<Self> {
        if url.scheme() != "https" && !abide_http::is_local(&url) && !is_metadata_address(&url) {
            return Err(invalid(format_args!(
                "{CONTAINER_URL} must use HTTPS, unless it is on this machine or is the address \
                 that ECS or EKS provides"
            )));
        }
        let token = environment.get(CONTAINER_TOKEN).map(HeaderValue::try_from).transpose();
        let mut token = token
            .map_err(|_| invalid(format_args!("{CONTAINER_TOKEN} must be one line of text")))?;
        token.iter_mut().for_each(|token| token.set_sensitive(true));
        Ok(Self::Container { url, token_file: environment.get(CONTAINER_TOKEN_FILE), token })
    }

    fn instance(config: &Configuration<'_>) -> Result<Self> {
        let is_disabled = config.environment.get("AWS_EC2_METADATA_DISABLED");
        if is_disabled.is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Err(invalid(format_args!("there are no AWS credentials: {HOW_TO_SET}")));
        }
        let mode = config
            .get("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ec2_metadata_service_endpoint_mode");
        let default = match mode {
            Some(mode) if mode.eq_ignore_ascii_case("ipv6") => "http://[fd00:ec2::254]",
            _ => "http://169.254.169.254",
        };
        let endpoint = config.get(METADATA_ENDPOINT, "ec2_metadata_service_endpoint");
        let endpoint = parse_url(METADATA_ENDPOINT, endpoint.as_deref().unwrap_or(default))?;
        Ok(Self::Instance(endpoint.as_str().trim_end_matches('/').to_owned()))
    }

    pub(super) fn add_to(&self, builder: AmazonS3Builder) -> AmazonS3Builder {
        match self {
            Self::Keys { id, secret, token } => {
                let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
                token.iter().fold(builder, |builder, token| builder.with_token(token))
            }
            Self::WebIdentity { token_file, role, session, endpoint } => builder
                .with_config(Key::WebIdentityTokenFile, token_file)
                .with_config(Key::RoleArn, role)
                .with_config(Key::RoleSessionName, session)
                .with_config(Key::StsEndpoint, endpoint),
            Self::Task(path) => builder.with_config(Key::ContainerCredentialsRelativeUri, path),
            // `object_store` ignores the URL unless it has a file. If there is no file, it gets an
            // empty one, and the transport sends the `container_token` instead.
            Self::Container { url, token_file, .. } => {
                builder.with_config(Key::ContainerCredentialsFullUri, url.as_str()).with_config(
                    Key::ContainerAuthorizationTokenFile,
                    token_file.as_deref().unwrap_or("/dev/null"),
                )
            }
            Self::Instance(endpoint) => builder.with_metadata_endpoint(endpoint),
        }
    }

    pub(crate) fn container_token(&self) -> Option<ContainerToken> {
        match self {
            Self::Container { url, token_file: None, token } => Some((url.clone(), token.clone())),
            _ => None,
        }
    }

    /// Adds to `problem` which source of credentials had it.
    pub(crate) fn explain(&self, problem: &str) -> String {
        match self {
            Self::Keys { .. } => problem.to_owned(),
            Self::WebIdentity { role, .. } => format!("assuming the role {role:?}: {problem}"),
            Self::Task(_) | Self::Container { .. } => format!("the container's role: {problem}"),
            Self::Instance(_) => {
                format!("none are set, and this machine has no role ({problem}): {HOW_TO_SET}")
            }
        }
    }
}

/// The places that contain AWS credentials, which should be hidden from an agent.
#[non_exhaustive]
pub struct CredentialSources {
    /// The names and values of the variables that are set.
    pub variables: Vec<(&'static str, String)>,
    /// The secret keys and tokens in the files, each with the name of its setting.
    pub profile_values: Vec<(&'static str, String)>,
    /// The absolute paths of the files that contain keys or tokens.
    pub files: Vec<PathBuf>,
}

impl CredentialSources {
    /// Finds the credentials that `variables` contain or refer to, whether they are used or not.
    pub fn find(variables: Variables<'_>) -> Self {
        let environment = Environment(variables);
        let names = KEY_VARIABLES.into_iter().chain([CONTAINER_TOKEN]);
        let variables = names.filter_map(|name| Some((name, environment.get(name)?))).collect();
        let tokens = [
            environment.get(WEB_TOKEN_FILE),
            environment.get(CONTAINER_TOKEN_FILE),
            Profile::load(environment).ok().and_then(|it| it.get("web_identity_token_file")),
        ];
        let mut files: Vec<_> = tokens.into_iter().flatten().map(PathBuf::from).collect();
        let mut profile_values = Vec::new();
        for file in [environment.config_file(), environment.credentials_file()] {
            let before = profile_values.len();
            for mut section in profile::read(file.clone()).unwrap_or_default().into_values() {
                let secret = PROFILE_KEYS[1..].iter();
                profile_values.extend(secret.filter_map(|key| Some((*key, section.remove(*key)?))));
            }
            files.extend(file.filter(|_| profile_values.len() > before));
        }
        let files = files.into_iter().filter_map(|file| path::absolute(file).ok()).collect();
        Self { variables, profile_values, files }
    }
}
