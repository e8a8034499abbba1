//! The connection parameters that abide accepts, and the values that it cannot honour.
//!
//! Every libpq parameter that has an environment variable is listed here, even if abide does not
//! support it. A missing one would be ignored, and the user would not find out.

use abide_store_api::Result;

use super::params::{Params, invalid};

/// Each parameter's name, and its environment variable if it has one.
pub(super) const PARAMETERS: &[(&str, &str)] = &[
    // The store.
    ("schema", ""),
    ("pool_size", ""),
    ("timeout", ""),
    ("pgbouncer", ""),
    // The choice of server.
    ("service", "PGSERVICE"),
    ("servicefile", "PGSERVICEFILE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    // The socket.
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    ("requirepeer", "PGREQUIREPEER"),
    // TLS.
    ("sslmode", "PGSSLMODE"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    // Authentication.
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    // The session.
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION"),
    // These have no effect, because abide always uses UTF-8, and never compression or GSSAPI.
    ("client_encoding", "PGCLIENTENCODING"),
    ("sslcompression", "PGSSLCOMPRESSION"),
    ("krbsrvname", "PGKRBSRVNAME"),
    ("gsslib", "PGGSSLIB"),
    ("gssdelegation", "PGGSSDELEGATION"),
];

/// The parameters of which abide can honour only some values.
const RESTRICTED: &[(&str, &[&str])] = &[
    ("gssencmode", &["disable", "prefer"]),
    ("sslcertmode", &["disable", "allow"]),
    // The driver speaks only protocol 3.0.
    ("min_protocol_version", &["3.0"]),
    ("max_protocol_version", &["3.0", "3.2", "latest"]),
];

/// Returns the name as it appears in [`PARAMETERS`], or `None` if abide does not accept it.
pub(super) fn known(name: &str) -> Option<&'static str> {
    PARAMETERS.iter().map(|(known, _)| *known).find(|known| *known == name)
}

/// Returns a parameter's name for a message. The variable is included, because the user may not
/// know that it is set.
pub(super) fn describe(name: &str) -> String {
    match PARAMETERS.iter().find(|(known, _)| *known == name) {
        Some((_, variable)) if !variable.is_empty() => format!("{name} (or {variable})"),
        _ => name.to_owned(),
    }
}

/// Fails if a parameter asks for something that abide cannot do.
pub(super) fn check_supported(params: &Params) -> Result<()> {
    for (name, supported) in RESTRICTED {
        if params.get(name).is_some_and(|value| !supported.contains(&value)) {
            let (name, supported) = (describe(name), supported.join(" or "));
            return Err(invalid(format_args!("abide supports {name} only as {supported}")));
        }
    }
    Ok(())
}
