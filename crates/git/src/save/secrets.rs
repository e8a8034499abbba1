//! Decides which files must not be stored.

use std::{borrow::Cow, collections::BTreeMap};

use abide_runner::{
    Secrets, Session, ToolOrigin, ToolSpec,
    review::{Permissions, Rule},
};
use serde_json::{Map, Value};

use crate::{
    names::{Oid, RepoPath},
    workspace::Workspace,
};

const MAX_WORD_LETTERS: usize = 13;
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
    /// Each secret's value, and whether it is known to be absent from `first_base`.
    values: BTreeMap<String, (String, bool)>,
    /// Finds `values`.
    finder: Secrets,
    /// The tree's first base. A later base could contain a secret that the agent committed.
    first_base: Oid,
    permissions: Permissions,
}

impl SecretFilter {
    pub(super) fn new(session: &Session, permissions: Permissions, first_base: Oid) -> Self {
        let values = session.secrets.names().filter_map(|name| {
            let value = session.secrets.value(name)?.trim();
            (!is_ordinary_word(value)).then(|| (name.to_owned(), (value.to_owned(), false)))
        });
        let values = values.collect();
        Self { finder: finder(&values), values, first_base, permissions }
    }

    pub(super) fn redact(&self, text: &str) -> String {
        self.finder.redact(text).into_owned()
    }

    /// Returns whether `content` contains the value of a secret that the base does not contain.
    pub(super) fn finds_secret(&mut self, workspace: &Workspace, content: &[u8]) -> bool {
        if self.values.is_empty() {
            return false;
        }
        let text = String::from_utf8_lossy(content);
        if !matches(&self.finder, &text) {
            return false;
        }
        let count = self.values.len();
        self.values.retain(|name, (value, is_checked)| {
            if *is_checked
                || !matches(&Secrets::default().without_shapes().with(name, &*value), &text)
            {
                return true;
            }
            *is_checked = true;
            !tree_contains(workspace, &self.first_base, value)
        });
        if self.values.len() == count {
            return true;
        }
        self.finder = finder(&self.values);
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
        let relative = path.as_path().strip_prefix(&workspace.scope.folder).ok()?.to_string_lossy();
        let input = Map::from_iter([("path".to_owned(), Value::from(relative))]);
        let read = ToolSpec::new("read", "", Value::Null).with_origin(ToolOrigin::Builtin);
        if matches!(self.permissions.rule(&read, &input), Rule::Deny(_)) {
            return Some("a rule denies reading it");
        }
        let has_key = || matches(&Secrets::default(), &String::from_utf8_lossy(content));
        (has_credential_name(path) || has_key()).then_some("it may contain a credential")
    }
}

fn finder(values: &BTreeMap<String, (String, bool)>) -> Secrets {
    let add = |secrets: Secrets, (name, (value, _)): (_, &(String, _))| secrets.with(name, value);
    values.iter().fold(Secrets::default().without_shapes(), add)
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

/// Returns whether `value` reads like `postgres` or `password`, which any file might contain.
fn is_ordinary_word(value: &str) -> bool {
    let is_lower_case = value.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_pronounceable = value.split(['a', 'e', 'i', 'o', 'u', 'y']).all(|run| run.len() <= 4);
    value.len() <= MAX_WORD_LETTERS && is_lower_case && is_pronounceable
}

fn has_credential_name(path: &RepoPath) -> bool {
    let name = path.as_path().file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let is_suggestive = name.starts_with(".env.")
        || ends_with(&CREDENTIAL_ENDINGS)
        || CREDENTIAL_WORDS.iter().any(|word| name.contains(word));
    is_suggestive && !ends_with(&SOURCE_ENDINGS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_pronounceable_words_are_ordinary() {
        assert!(["postgres", "password", "administrator"].into_iter().all(is_ordinary_word));
        let secrets = ["hunter22", "Password", "xkqzvbnm", "correcthorsebattery"];
        assert!(!secrets.into_iter().any(is_ordinary_word));
    }

    #[test]
    fn credentials_are_told_from_source_code_by_name() {
        let judge = |name: &str| has_credential_name(&RepoPath(name.into()));
        assert!([".env", "a/.env.local", "gha-creds-1.json", "tls.KEY"].into_iter().all(judge));
        assert!(![".env.example", "tokenizer.py", "secret/notes.txt"].into_iter().any(judge));
    }
}
