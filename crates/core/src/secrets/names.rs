//! Finds the secrets in a setting that nobody has declared secret, from its name and its value.

use percent_encoding::percent_decode_str;

use super::{
    labelled,
    words::{self, is_among, looks_random},
};

/// Final words that describe a secret instead of naming one, as in `PASSWORD_FILE`.
const DESCRIPTIONS: &str = "alg algorithm arn backend class command dir directory enabled \
    endpoint expiration expiry field file format hasher header hint host id issuer label length \
    lifetime message method mode name path pattern policy prefix prompt provider regex region \
    route scope source template timeout ttl type uri url user username version";
/// Words that make a key a credential, as in `API_KEY`.
const SECRET_KEYS: &str =
    "access api auth encrypt encryption licence license master private signing";
/// Words that make a key an identifier, however random it looks.
const PUBLIC_KEYS: &str = "abide cache gpg idempotency pgp pub public publishable";
/// Words that may name a credential, wherever they are in a name.
const POSSIBLE_SECRETS: &str =
    "apikey auth cookie credential credentials key keys pat salt token tokens";
/// Words that make a number a quantity, as in `MAX_TOKEN=4096`.
const QUANTITIES: &str =
    "age attempts budget cost count days hours limit max min minutes num per rounds seconds size";
/// The minimum length of a URL's user name that may be a token.
const MIN_USER_TOKEN_BYTES: usize = 16;

/// How strongly a name suggests that its value is a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    None,
    /// A name such as `SORT_KEY` or `STRIPE_KEY`, which only a random value confirms.
    Weak,
    /// A name such as `DB_PASSWORD`, whose value may be made of words.
    Strong,
}

impl Evidence {
    pub(super) fn of(name: &str) -> Self {
        let words = words::pieces(name).filter(|it| !it.starts_with(|c: char| c.is_ascii_digit()));
        let words: Vec<_> = words.map(str::to_ascii_lowercase).collect();
        let Some((last, earlier)) = words.split_last() else { return Self::None };
        let previous = earlier.last().map_or("", String::as_str);
        let has = |list| words.iter().any(|word| is_among(word, list));
        let contains = |part| words.iter().any(|word| word.contains(part));

        if is_among(last, DESCRIPTIONS) {
            // Vault's `SECRET_ID` is itself a credential.
            if previous == "secret" && last == "id" { Self::Weak } else { Self::None }
        } else if contains("passw")
            || contains("passphrase")
            || contains("secret") && (last.contains("secret") || is_among(last, "key value"))
        {
            Self::Strong
        } else if has("public publishable") || last == "key" && is_among(previous, PUBLIC_KEYS) {
            Self::None
        } else if last.ends_with("token")
            || is_among(last, "apikey authorization pass pw pwd")
            || last == "key" && is_among(previous, SECRET_KEYS)
        {
            Self::Strong
        } else if contains("secret") || has(POSSIBLE_SECRETS) {
            Self::Weak
        } else {
            Self::None
        }
    }

    /// Returns whether `value` is a secret, given this evidence from its name.
    pub(super) fn confirms(self, value: &str) -> bool {
        match self {
            Self::None => false,
            _ if words::is_plain(value) => false,
            Self::Strong if !value.contains("://") => !words::is_identifier(value),
            Self::Strong | Self::Weak => looks_random(value),
        }
    }
}

fn has_word(name: &str, list: &str) -> bool {
    words::pieces(name).any(|word| is_among(word, list))
}

/// Returns whether `value` is a credential when it follows `name`, however ordinary it looks.
pub(super) fn is_credential(name: &str, value: &str) -> bool {
    let is_named = match Evidence::of(name) {
        // A shell sets `PWD` to the working directory.
        Evidence::Strong => name != "PWD" || !value.starts_with('/'),
        // `SORT_KEY=created_at` has no digit, and `AUTH_PORT=8080` has no letter.
        Evidence::Weak => value.contains(|c: char| c.is_ascii_digit()) && !words::is_plain(value),
        Evidence::None => false,
    };
    let is_quantity = words::is_number(value) && has_word(name, QUANTITIES);
    is_named && !is_quantity && !value.contains("://") && may_be_password(value)
}

/// Returns whether `value` needs to be hidden where a password is expected.
pub(super) fn may_be_password(value: &str) -> bool {
    !words::is_reference_or_switch(value) && !words::is_well_known(value)
}

/// Returns the user names of the URLs in `text`.
fn url_users(text: &str) -> impl Iterator<Item = &str> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c.is_whitespace() || "/?#".contains(c)).next()?;
        authority.split_once('@')?.0.split(':').next()
    })
}

/// Returns the secrets in the setting `name`: its whole value, or the credentials of a URL in it.
pub(super) fn secrets_in(name: &str, value: &str) -> Vec<String> {
    let value = value.trim();
    let mut found = Vec::new();
    for (range, _) in labelled::url_passwords(value).filter(|(_, is_secret)| *is_secret) {
        found.push(percent_decode_str(&value[range.clone()]).decode_utf8_lossy().into_owned());
        found.push(value[range].to_owned());
    }
    // Sentry's DSNs and some git remotes have a token in place of the user's name.
    if !has_word(name, "public publishable") {
        let is_token = |user: &&str| user.len() >= MIN_USER_TOKEN_BYTES && looks_random(user);
        let tokens = url_users(value).filter(is_token).filter(|user| !words::is_plain(user));
        found.extend(tokens.map(str::to_owned));
    }
    // A URL's query and a connection string such as `Server=a;Password=b` have settings of their
    // own.
    if value.contains("://") || value.contains(';') {
        let settings = value.split(['?', '&', ';', '#']).filter_map(|it| it.split_once('='));
        let secret = settings.filter(|(name, value)| Evidence::of(name).confirms(value.trim()));
        found.extend(secret.map(|(_, value)| value.trim().to_owned()));
    }
    let credential = match value.split_once(' ') {
        Some((scheme, rest)) if is_among(scheme, "basic bearer token") => rest.trim_start(),
        _ => value,
    };
    if Evidence::of(name).confirms(credential) && !credential.eq_ignore_ascii_case(name) {
        found.push(credential.to_owned());
    }
    found
}
