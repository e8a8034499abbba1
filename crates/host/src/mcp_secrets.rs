//! Finds the secrets in an MCP server's settings, and in the variables of other settings files.

use abide_project::{McpServer, McpTransport};
use abide_runner::Secrets;

/// The minimum length of a part of a URL's path that may be a token.
const MIN_SEGMENT_BYTES: usize = 24;

/// Adds the secrets in a variable or a header that a settings file defines.
pub(crate) fn add_setting(all: Secrets, name: &str, value: &str, declared: &[String]) -> Secrets {
    let is_declared = declared.iter().any(|it| it == name);
    let all = if is_declared { all.with_value(name, value) } else { all };
    all.with_inferred(name, value)
}

/// Adds the secrets of `server`. `declared` lists the project's `secret_names`.
pub(crate) fn add(mut secrets: Secrets, server: &McpServer, declared: &[String]) -> Secrets {
    for (name, value) in &server.secrets {
        secrets = secrets.with_variable(name, value);
    }
    let (settings, words) = match &server.transport {
        McpTransport::Stdio { env, args, .. } => (env, args.as_slice()),
        McpTransport::Http { headers, url } => (headers, std::slice::from_ref(url)),
    };
    for (name, value) in settings {
        secrets = add_setting(secrets, name, value, declared);
    }

    let mut flag = None;
    for word in words {
        // The forms are `--token VALUE`, `--token=VALUE`, `TOKEN=VALUE` and `Header: VALUE`.
        let (mut name, mut value) = (flag.unwrap_or("mcp"), word.as_str());
        flag = word.strip_prefix('-').map(|rest| rest.trim_start_matches('-'));
        if flag.is_none() {
            secrets = secrets.with_inferred(name, value);
        }
        while let Some((before, rest)) = value.split_once(['=', ':'])
            && !rest.starts_with("//")
        {
            (name, value, flag) = (before.trim_start_matches('-'), rest, None);
            secrets = secrets.with_inferred(name, value);
        }
        // Some hosted servers put the token in the URL's path.
        if value.starts_with("https://") || value.starts_with("http://") {
            let path = value.split(['?', '#']).next().unwrap_or_default().split('/').skip(3);
            let segments = path.filter(|segment| segment.len() >= MIN_SEGMENT_BYTES);
            secrets = segments.fold(secrets, |all, it| all.with_inferred("mcp-url-key", it));
        }
    }
    secrets
}
