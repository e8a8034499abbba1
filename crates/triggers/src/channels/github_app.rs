//! Authenticates as a GitHub App.
//!
//! The app signs a short-lived JSON Web Token (JWT) with its private key, and exchanges that for an
//! installation token, which lasts an hour. Each installation token is limited to one repository,
//! and exists only in this process's memory.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderValue;
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls_pki_types::{PrivateKeyDer, pem::PemObject};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use super::{
    api::{Api, ApiError, Result},
    credentials::authorization,
};

/// A JWT is dated this far in the past, in case this machine's clock is ahead of GitHub's.
const CLOCK_DRIFT_SECONDS: i64 = 60;
/// GitHub refuses a JWT that expires more than ten minutes from now.
const JWT_LIFETIME_SECONDS: i64 = 600;
/// An installation token is renewed when it has less time left than this.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct App {
    id: String,
    key: RsaKeyPair,
    /// The installation tokens, by `owner/name`. The lock is held while a token is created, so that
    /// concurrent requests share one.
    tokens: Mutex<HashMap<String, Token>>,
}

struct Token {
    header: HeaderValue,
    expires_at: Timestamp,
}

impl App {
    /// Reads the app's private key. The error explains what is wrong with `pem`.
    pub(super) fn new(id: &str, pem: &str) -> std::result::Result<Self, String> {
        // A key in an environment file often has `\n` in place of each line break.
        let pem = pem.trim_start_matches('\u{feff}').replace("\\n", "\n");
        let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()),
            _ => return Err("set it to the contents of the app's .pem file".to_owned()),
        };
        let key = key.map_err(|why| format!("it is not a usable RSA key ({why})"))?;
        Ok(Self { id: id.to_owned(), key, tokens: Mutex::default() })
    }

    /// Returns the `Authorization` header for a request to `path`, never the `refused` one.
    pub(super) async fn authorization(
        &self,
        api: &Api,
        path: &[&str],
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue> {
        let ["repos", owner, name, ..] = *path else { return self.jwt() };
        let (repository, mut tokens) = (format!("{owner}/{name}"), self.tokens.lock().await);
        let is_usable = |token: &&Token| {
            token.expires_at.duration_since(Timestamp::now()) > RENEWAL_MARGIN
                && Some(&token.header) != refused
        };
        if let Some(token) = tokens.get(&repository).filter(is_usable) {
            return Ok(token.header.clone());
        }
        let token = self.create_token(api, owner, name).await?;
        let header = token.header.clone();
        tokens.insert(repository, token);
        Ok(header)
    }

    /// Creates an installation token. The installation is looked up each time, because its id
    /// changes if the app is installed again.
    async fn create_token(&self, api: &Api, owner: &str, name: &str) -> Result<Token> {
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
        }
        #[derive(Deserialize)]
        struct Created {
            token: String,
            expires_at: String,
        }
        // Report a refusal as a problem with the settings, so that the caller does not mistake it
        // for the response to its own request.
        let explain = |error: ApiError| match error.is_transient() {
            true => error,
            false => ApiError::Settings(format!(
                "{error}; check `app_id` and the key, and that the app is installed on \
                 {owner}/{name}"
            )),
        };
        let (jwt, path) = (self.jwt()?, ["repos", owner, name, "installation"]);
        let Installation { id } = api.call_as(&jwt, &path, None).await.map_err(explain)?;
        let path = ["app", "installations", &id.to_string(), "access_tokens"];
        let scope = json!({"repositories": [name]});
        let created: Created = api.call_as(&jwt, &path, Some(&scope)).await.map_err(explain)?;
        match (authorization("Bearer", &created.token), created.expires_at.parse()) {
            (Some(header), Ok(expires_at)) => Ok(Token { header, expires_at }),
            _ => Err(ApiError::Unusable {
                call: path.join("/"),
                reason: "its token or its expiry time is not valid".to_owned(),
            }),
        }
    }

    fn jwt(&self) -> Result<HeaderValue> {
        let issued = Timestamp::now().as_second() - CLOCK_DRIFT_SECONDS;
        let claims = json!({"iat": issued, "exp": issued + JWT_LIFETIME_SECONDS, "iss": self.id});
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| ApiError::Settings("the app's private key cannot sign".to_owned()))?;
        let jwt = format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature));
        Ok(authorization("Bearer", &jwt).expect("a JWT is ASCII"))
    }
}
