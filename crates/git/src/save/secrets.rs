//! Decides which files must not be stored.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use abide_runner::{
    Secrets, Session, ToolOrigin, ToolSpec,
    review::{Permissions, Rule},
};
use serde_json::{Map, Value};

use crate::{
    names::{Oid, RepoPath},
    stored::snapshot::Content,
    workspace::Workspace,
};

pub(super) const CREDENTIAL: &str = "it may contain a credential";
/// Parts of a file's name that suggest credentials.
const CREDENTIAL_WORDS: [&str; 6] = ["cred", "secret", "token", "passw", "id_rsa", "id_ed25519"];
const CREDENTIAL_ENDINGS: [&str; 12] = [
    ".env",
    ".envrc",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".pem",
    ".key",
    ".p12",
    ".pfx",
    ".tfvars",
    "kubeconfig",
];
/// A file with one of these endings is source code or prose, whatever the rest of its name is.
const SOURCE_ENDINGS: [&str; 16] = [
    ".c", ".cpp", ".cs", ".go", ".h", ".java", ".js", ".jsx", ".md", ".py", ".rb", ".rs", ".ts",
    ".tsx", ".example", ".sample",
];

/// Finds secrets and credentials in what is about to be saved.
pub(super) struct SecretFilter {
    /// The session's secrets, which grow as tool calls come across `.env` files.
    session: Arc<Secrets>,
    /// Each secret's name and status, by its value.
    values: BTreeMap<String, (String, Status)>,
    /// Finds the `values` that are not public.
    finder: Secrets,
    /// The tree's first base. A later base could contain a secret that the agent committed.
    first_base: Oid,
    /// The files that earlier checkpoints saved. They can contain a password that the agent made
    /// up, and that a resumed run then finds in a `.env` file.
    pub(super) saved: Vec<Content>,
    permissions: Permissions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Unchecked,
    Secret,
    /// The base or an earlier checkpoint contains the value, so withholding it protects nothing.
    Public,
}

impl SecretFilter {
    pub(super) fn new(session: &Session, permissions: Permissions, first_base: Oid) -> Self {
        let (session, values) = (session.secrets.clone(), BTreeMap::new());
        let (finder, saved) = (finder(&values), Vec::new());
        let mut filter = Self { session, values, finder, first_base, saved, permissions };
        filter.add_new_values();
        filter
    }

    fn add_new_values(&mut self) {
        let count = self.values.len();
        for (name, value) in self.session.values() {
            self.values.entry(value).or_insert((name, Status::Unchecked));
        }
        if self.values.len() > count {
            self.finder = finder(&self.values);
        }
    }

    pub(super) fn redact(&self, text: &str) -> String {
        self.finder.redact(text).into_owned()
    }

    /// Returns whether `content` contains the value of a secret that the base does not contain.
    pub(super) fn finds_secret(&mut self, workspace: &Workspace, content: &[u8]) -> bool {
        self.add_new_values();
        if self.values.is_empty() {
            return false;
        }
        let text = String::from_utf8_lossy(content);
        if !matches(&self.finder, &text) {
            return false;
        }
        let mut has_public = false;
        for (value, (name, status)) in &mut self.values {
            let one = Secrets::default().without_shapes().with_value(name, value);
            if *status == Status::Unchecked && matches(&one, &text) {
                let is_public = tree_contains(workspace, &self.first_base, value)
                    || self.saved.iter().any(|it| matches(&one, &String::from_utf8_lossy(it)));
                *status = if is_public { Status::Public } else { Status::Secret };
                has_public |= is_public;
            }
        }
        if has_public {
            self.finder = finder(&self.values);
        }
        matches(&self.finder, &text)
    }

    /// Returns why an untracked file of the user's must not be stored, if there is a reason.
    ///
    /// This test is too broad for the agent's own files, since tests are full of made-up keys.
    pub(super) fn judge_users_file(
        &self,
        workspace: &Workspace,
        path: &RepoPath,
        content: &[u8],
    ) -> Option<&'static str> {
        self.judge_name(workspace, path).or_else(|| has_key(content).then_some(CREDENTIAL))
    }

    /// Works like [`judge_users_file`](Self::judge_users_file), but without the file's content.
    pub(super) fn judge_name(
        &self,
        workspace: &Workspace,
        path: &RepoPath,
    ) -> Option<&'static str> {
        let relative = path.as_path().strip_prefix(&workspace.scope.folder).ok()?.to_string_lossy();
        let is_denied = || {
            let input = Map::from_iter([("path".to_owned(), Value::from(relative))]);
            let read = ToolSpec::new("read", "", Value::Null).with_origin(ToolOrigin::Builtin);
            matches!(self.permissions.rule(&read, &input), Rule::Deny(_))
        };
        if self.permissions != Permissions::default() && is_denied() {
            return Some("a rule denies reading it");
        }
        has_credential_name(path).then_some(CREDENTIAL)
    }

    /// Returns whether the tree's first base contains `text`, which is therefore no secret.
    pub(super) fn is_public(&self, workspace: &Workspace, text: &[u8]) -> bool {
        str::from_utf8(text).is_ok_and(|text| tree_contains(workspace, &self.first_base, text))
    }
}

/// Returns whether a file of unknown origin contains a key, and is not source code or prose.
pub(super) fn is_key_file(path: &RepoPath, content: &[u8]) -> bool {
    !ends_with(&file_name(path), &SOURCE_ENDINGS) && has_key(content)
}

/// Returns whether `path` has one of the names that tools give to files of credentials.
///
/// A `.pem` file is often only a certificate, so its content has to decide.
pub(super) fn is_credential_store(path: &RepoPath) -> bool {
    let name = file_name(path);
    (name.starts_with(".env.") || ends_with(&name, &CREDENTIAL_ENDINGS))
        && !ends_with(&name, &SOURCE_ENDINGS)
        && !name.ends_with(".pem")
}

fn has_key(content: &[u8]) -> bool {
    matches(&Secrets::default(), &String::from_utf8_lossy(content))
}

fn finder(values: &BTreeMap<String, (String, Status)>) -> Secrets {
    let secret = values.iter().filter(|(_, (_, status))| *status != Status::Public);
    let none = Secrets::default().without_shapes();
    secret.fold(none, |secrets, (value, (name, _))| secrets.with_value(name, value))
}

fn matches(secrets: &Secrets, text: &str) -> bool {
    matches!(secrets.redact(text), Cow::Owned(_))
}

/// Returns whether a file in `tree` is known to contain `value`.
fn tree_contains(workspace: &Workspace, tree: &Oid, value: &str) -> bool {
    // The value goes through standard input, because other users can read a process's arguments.
    let search = ["grep", "-q", "-a", "-F", "--no-textconv", "-f", "-", tree.as_str(), "--"];
    !value.contains(['\n', '\0']) && workspace.scratch.feed(&search, value.as_bytes()).is_ok()
}

fn has_credential_name(path: &RepoPath) -> bool {
    let name = file_name(path);
    let is_suggestive = name.starts_with(".env.")
        || ends_with(&name, &CREDENTIAL_ENDINGS)
        || CREDENTIAL_WORDS.iter().any(|word| name.contains(word));
    is_suggestive && !ends_with(&name, &SOURCE_ENDINGS)
}

fn file_name(path: &RepoPath) -> String {
    path.as_path().file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn ends_with(name: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_source_code_by_name() {
        let judge = |name: &str| has_credential_name(&RepoPath(name.into()));
        assert!([".env", "a/.env.local", "gha-creds-1.json", "tls.KEY"].into_iter().all(judge));
        assert!(![".env.example", "tokenizer.py", "secret/notes.txt"].into_iter().any(judge));
    }
}
