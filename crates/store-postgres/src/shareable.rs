//! Removes the secrets from a URL, and keeps all of its other settings.

use crate::display_url;

/// The parameters whose values are secrets.
const SECRET_PARAMETERS: [&str; 2] = ["password", "sslpassword"];

/// Returns `url` without its passwords, for a command that a user will run.
///
/// Unlike [`display_url`], this keeps settings such as `sslmode`, so that the command's connection
/// is as secure as the original. An invalid URL is shown as `postgres://…`, because any part of it
/// may be the password.
///
/// # Examples
///
/// ```
/// use abide_store_postgres::without_password;
///
/// let url = "postgres://app:secret@db.test/app?sslmode=verify-full&password=secret";
/// assert_eq!(without_password(url), "postgres://app@db.test/app?sslmode=verify-full");
/// assert_eq!(without_password("postgres://app:sec/ret@db.test"), "postgres://…");
/// ```
pub fn without_password(url: &str) -> String {
    let (shown, invalid) = (display_url(url), display_url(""));
    let Some((scheme, rest)) = url.trim().split_once("://").filter(|_| shown != invalid) else {
        return invalid;
    };
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let address = match address.rsplit_once('@') {
        Some((login, place)) => format!("{}@{place}", login.split(':').next().unwrap_or_default()),
        None => address.to_owned(),
    };
    let is_kept = |pair: &&str| {
        pair.split_once('=').is_some_and(|(name, _)| !SECRET_PARAMETERS.contains(&name))
    };
    let query = query.split('&').filter(is_kept).collect::<Vec<_>>().join("&");
    format!("{scheme}://{address}{}{query}", if query.is_empty() { "" } else { "?" })
}
