//! Translates the other tools' sandbox settings into a request for abide's sandbox.

use std::path::PathBuf;

use abide_runner::{review::CallPattern, sandbox::Domain};

use super::{
    items,
    rules::{self, Use},
};
use crate::{
    Hosting, Problem, Severity,
    field::{Field, Table},
    folder::Folder,
    syntax::Kind,
};

/// The sandbox that another tool's settings ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SandboxRequest {
    /// The key and the file that ask for the sandbox, for messages.
    pub origin: String,
    /// The hosts that processes may reach, unless `egress_domains` in `abide.toml` replaces them.
    pub domains: Vec<Domain>,
    /// Paths that processes must not read. A relative path starts at the workspace.
    pub hidden: Vec<PathBuf>,
    /// Paths that processes must not write. A relative path starts at the workspace.
    pub protected: Vec<PathBuf>,
    /// Further paths that processes must not read or write, which are written with wildcards.
    pub patterns: Vec<CallPattern>,
    /// Whether processes inherit only basic variables.
    pub has_clean_environment: bool,
}

/// The sandbox settings of all files. They apply only if one of the files turns the sandbox on.
#[derive(Default)]
pub(super) struct Settings {
    request: SandboxRequest,
    claude_origin: Option<String>,
    cursor_origin: Option<String>,
    denied_domains: Vec<Domain>,
    /// The errors to report if the sandbox is on.
    errors: Vec<Problem>,
    /// The file and line of each `sandbox` key, which is unused if the sandbox is off.
    keys: Vec<(PathBuf, usize)>,
}

impl Settings {
    /// Reads the value of Claude Code's `sandbox` key.
    pub(super) fn read_claude(&mut self, field: Field<'_>) {
        self.keys.push((field.file.path.clone(), field.node.line));
        let origin = format!("`sandbox.enabled` in {}", field.file.path.display());
        let is_enabled = match field.node.kind {
            Kind::Bool(is_enabled) => Some(is_enabled),
            _ => field.table(|table| self.claude_table(table)).flatten(),
        };
        if let Some(is_enabled) = is_enabled {
            self.claude_origin = is_enabled.then_some(origin);
        }
    }

    fn claude_table(&mut self, table: &mut Table<'_>) -> Option<bool> {
        let mut section = |key, read: &mut dyn FnMut(&mut Table<'_>)| {
            table.get(key).and_then(|field| field.table(|table| read(table)));
        };
        section("network", &mut |table| self.domains(table, ["allowedDomains", "deniedDomains"]));
        section("filesystem", &mut |table| {
            let hidden: Vec<_> =
                items(table.get("denyRead")).filter_map(|it| self.path(it, "Read")).collect();
            let protected: Vec<_> =
                items(table.get("denyWrite")).filter_map(|it| self.path(it, "Edit")).collect();
            self.request.hidden.extend(hidden);
            self.request.protected.extend(protected);
        });
        section("credentials", &mut |table| {
            for entry in items(table.get("files")) {
                let path = entry.table(|table| self.path(table.get("path")?, "Read")).flatten();
                self.request.hidden.extend(path);
            }
            self.request.has_clean_environment |= items(table.get("envVars")).next().is_some();
        });
        // abide's sandbox always behaves as the strict values of these keys ask.
        for key in ["failIfUnavailable", "allowUnsandboxedCommands"] {
            table.get(key);
        }
        table.get("enabled").and_then(Field::boolean)
    }

    /// Reads Cursor's `sandbox.json`, if its `type` asks for a sandbox.
    pub(super) fn read_cursor(&mut self, table: &mut Table<'_>) {
        self.cursor_origin = Some(super::cursor::SANDBOX_FILE.to_owned());
        // abide's sandbox always behaves as the strict values of these keys ask.
        for key in ["readBoundary", "disableTmpWrite"] {
            table.get(key);
        }
        let Some(policy) = table.get("networkPolicy") else { return };
        policy.table(|table| {
            if table.get("default").and_then(Field::scalar).as_deref() == Some("allow") {
                let message = "abide's sandbox cannot allow every host; list the hosts in `allow`";
                policy.report(Severity::Warning, message);
            }
            self.domains(table, ["allow", "deny"]);
        });
    }

    /// Claude Code's sandbox can also reach the hosts in its `WebFetch(domain:…)` allow rules.
    pub(super) fn allow_fetched_domain(&mut self, rule: Field<'_>) {
        self.request.domains.extend(fetched_domain(rule));
    }

    pub(super) fn deny_fetched_domain(&mut self, rule: Field<'_>) {
        self.denied_domains.extend(fetched_domain(rule));
    }

    /// Reads two lists of hosts. An entry that is not a host name, such as an address, is never
    /// reachable from abide's sandbox.
    fn domains(&mut self, table: &mut Table<'_>, [allow, deny]: [&'static str; 2]) {
        let parse = |item: Field<'_>| item.scalar()?.trim().to_lowercase().parse::<Domain>().ok();
        for item in items(table.get(allow)) {
            match parse(item) {
                Some(domain) => self.request.domains.push(domain),
                None => item.note_unused(format!("{allow}: {}", item.node.to_json())),
            }
        }
        self.denied_domains.extend(items(table.get(deny)).filter_map(parse));
    }

    /// Returns a literal path. A path with wildcards is stored as a pattern for `tool` instead.
    fn path(&mut self, item: Field<'_>, tool: &str) -> Option<PathBuf> {
        let written = item.text()?;
        let path = written.strip_suffix("/**").or(written.strip_suffix("/*")).unwrap_or(&written);
        if path.contains(['*', '?', '[']) {
            // A rule needs two slashes for an absolute path.
            let rule = format!("{tool}({}{path})", if path.starts_with('/') { "/" } else { "" });
            match rules::patterns(&rule, item.file, Use::Restrict, &[]) {
                Ok(patterns) => self.request.patterns.extend(patterns),
                Err(fix) => {
                    let message =
                        format!("abide cannot enforce `{written}` in `{}`; {fix}", item.key);
                    let line = Some(item.node.line);
                    self.errors.push(Problem::new(Severity::Error, &item.file.path, line, message));
                }
            }
            return None;
        }
        Some(match path.strip_prefix('~') {
            Some(rest) => item.file.folder.home.join(rest.trim_start_matches('/')),
            None => PathBuf::from(path).components().collect(),
        })
    }

    /// Returns the request, if a file turns the sandbox on.
    pub(super) fn request(self, folder: &Folder, hosting: &Hosting) -> Option<SandboxRequest> {
        let Self { mut request, claude_origin, cursor_origin, denied_domains, errors, keys } = self;
        let Some(origin) = claude_origin.or(cursor_origin) else {
            for (file, line) in keys {
                folder.note_unused(&file, Some((line, "sandbox".to_owned())));
            }
            return None;
        };
        errors.into_iter().for_each(|error| folder.add(error));

        // The sandbox has only a list of allowed hosts, so drop those that overlap a denied host.
        let is_denied = |allowed: &Domain| {
            denied_domains.iter().any(|denied| denied.covers(allowed) || allowed.covers(denied))
        };
        request.domains.retain(|domain| !is_denied(domain));
        request.domains.sort();
        request.domains.dedup();
        for domain in hosting.egress_domains.iter().flatten().filter(|it| is_denied(it)) {
            let message = format!("`egress_domains` allows {domain}, which {origin} must block");
            folder.report(Severity::Error, crate::settings::FILE.as_ref(), message);
        }
        Some(SandboxRequest { origin, ..request })
    }
}

fn fetched_domain(rule: Field<'_>) -> Option<Domain> {
    let Kind::Text(text) = &rule.node.kind else { return None };
    text.trim().strip_prefix("WebFetch(domain:")?.strip_suffix(')')?.parse().ok()
}
