//! Learns the secrets in `.env` files as tool calls run.

use std::path::Path;

use serde_json::{Map, Value};

use super::{
    Secrets, Source,
    env_files::{EnvFiles, is_env_file, words},
};

impl Secrets {
    /// Returns whether [`with_env_files`](Self::with_env_files) has been called. If not, the
    /// `learn` methods do nothing.
    pub fn reads_env_files(&self) -> bool {
        self.env_files.is_some()
    }

    /// Reads the `.env` files that a call with the arguments `input` may reveal. This function
    /// blocks.
    ///
    /// Call it before the tool runs, because the tool may print a file and then delete it.
    pub fn learn_before_call(&self, workspace: &Path, input: &Map<String, Value>) {
        self.read_env_files(Source::Inferred, |files| files.find(workspace, paths_in(input)));
    }

    /// Reads the `.env` files that a call has written, or has named in its `output`. This function
    /// blocks.
    pub fn learn_after_call(&self, workspace: &Path, input: &Map<String, Value>, output: &str) {
        self.read_env_files(Source::Call, |files| {
            files.find(workspace, paths_in(input));
            add_named_in(output, workspace, files);
        });
    }

    /// Like [`learn_after_call`](Self::learn_after_call), for a call that has changed no file but
    /// `path`. This function blocks.
    pub fn learn_after_file_call(&self, workspace: &Path, path: &str, output: &str) {
        self.read_env_files(Source::Call, |files| {
            files.add(&workspace.join(path));
            add_named_in(output, workspace, files);
        });
    }

    /// Reads the secrets in `file`, if it is a `.env` file. This function blocks.
    pub fn learn_from_file(&self, file: &Path) {
        if is_env_file(file) {
            self.read_env_files(Source::Inferred, |files| files.add(file));
        }
    }

    /// Reads the files that have changed, and the new ones that `find` adds.
    pub(super) fn read_env_files(&self, source: Source, find: impl FnOnce(&mut EnvFiles)) {
        // The lock is held until the values are added. Otherwise a concurrent call could skip a
        // file as already read, and return its secrets.
        let Some(mut files) = self.env_files.as_ref().map(|files| files.lock()) else { return };
        find(&mut files);
        let found = files.read(source);
        self.values.lock().extend(found);
    }
}

fn add_named_in(output: &str, workspace: &Path, files: &mut EnvFiles) {
    if output.contains(".env") {
        let lines = output.lines().filter(|line| line.contains(".env"));
        let mut named: Vec<_> =
            lines.flat_map(words).filter(|word| is_env_file(Path::new(word))).collect();
        named.dedup();
        named.iter().for_each(|path| files.add(&workspace.join(path)));
    }
}

/// Returns the arguments that could be paths, and then the words in them.
fn paths_in(input: &Map<String, Value>) -> impl Iterator<Item = &str> {
    // Longer text is a file's content, or a script whose start is the most likely to name files.
    const MAX_BYTES: usize = 4096;

    let texts = || input.values().filter_map(Value::as_str);
    let whole = texts().filter(|text| text.len() < MAX_BYTES);
    whole.chain(texts().flat_map(|text| words(&text[..text.floor_char_boundary(MAX_BYTES)])))
}
