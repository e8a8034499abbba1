//! Repositories to work in, and a tree that stores its checkpoints as the runner would.

use std::{
    fmt,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex, Once},
    time::SystemTime,
};

use abide_git::{CheckpointOptions, GitCheckpoints};
use abide_runner::{
    Secrets, Session, WrittenFile,
    checkpoint::{
        Checkpoint, Checkpointer, Checkpoints, History, NewCheckpoint, Occasion, blob_id,
    },
};
use abide_store_api::{
    AgentRecord, Bytes, Change, Expect, Json, LocalAgentStore, MemoryLocalAgentStore, Timestamp,
    TreeCommit, TreeId,
};
use tempfile::TempDir;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

pub(super) const SECRET: &str = "QQQQ-hunter2-QQQQ";
pub(super) const CHANGES_SIGNATURE: &[u8] = b"ABIDE-FILES\n";

/// Runs a script that must succeed, and returns what it printed.
pub(super) fn sh(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "t").env(format!("GIT_{role}_EMAIL"), "t@test");
    }
    let output = command.output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

/// Returns every file's name, kind, executable bit and content, outside `.git`.
pub(super) fn files(folder: &Path) -> String {
    let script = r#"find . -name .git -prune \
        -o -type l -exec sh -c 'echo "$0 -> $(readlink "$0")"' {} \; \
        -o -type f -perm -100 -print -exec cksum {} + -o -type f -exec cksum {} + | LC_ALL=C sort"#;
    sh(folder, script)
}

/// Returns [`files`], and the commit and branch that are checked out.
pub(super) fn state(folder: &Path) -> String {
    let head = sh(folder, "git rev-parse -q --verify HEAD || true; git branch --show-current");
    format!("{head}\n{}", files(folder))
}

/// A repository `origin` with one commit, and room for clones beside it.
pub(super) struct World {
    pub(super) root: PathBuf,
    _folder: TempDir,
}

impl World {
    pub(super) fn new() -> Self {
        Self::with("", "")
    }

    /// Creates a world with options for `git init`, and a script to run before the first commit.
    pub(super) fn with(init_options: &str, script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let script = format!(
            "git init -q -b main {init_options} origin; cd origin; mkdir src
             seq 200 > a; echo b > b; echo lib > src/lib; echo '*.log' > .gitignore
             {script}
             git add -A; git commit -qm base"
        );
        sh(&root, &script);
        Self { root, _folder: folder }
    }

    pub(super) fn origin(&self) -> PathBuf {
        self.root.join("origin")
    }

    pub(super) fn checkout(&self, name: &str) -> PathBuf {
        self.checkout_with(name, "")
    }

    pub(super) fn checkout_with(&self, name: &str, options: &str) -> PathBuf {
        sh(&self.root, &format!("git clone -q {options} \"file://$PWD/origin\" {name}"));
        self.root.join(name)
    }

    /// Returns a tree that has run `script` in a clone named `first`.
    pub(super) async fn worked(&self, script: &str) -> (Tree, PathBuf) {
        let (mut tree, first) = (Tree::new(), self.checkout("first"));
        tree.start(&first).await;
        tree.step(script).await;
        (tree, first)
    }
}

pub(super) struct Tree {
    pub(super) id: TreeId,
    pub(super) options: CheckpointOptions,
    pub(super) saved: Vec<NewCheckpoint>,
    pub(super) secrets: Secrets,
    pub(super) is_retry: bool,
    owner: Option<(Box<dyn Checkpointer>, PathBuf)>,
}

impl Tree {
    pub(super) fn new() -> Self {
        listen();
        let id = format!("tree-{}", fastrand::u64(..)).into();
        let (options, saved, is_retry, owner) = Default::default();
        let secrets = Secrets::default().with("TOKEN", SECRET);
        Self { id, options, saved, secrets, is_retry, owner }
    }

    /// Returns another tree with this one's first `count` checkpoints.
    pub(super) fn fork(&self, count: usize) -> Self {
        Self { saved: self.saved[..count].to_vec(), ..Self::new() }
    }

    pub(super) async fn history(&self) -> History {
        let store = Arc::new(MemoryLocalAgentStore::new());
        let root = AgentRecord {
            id: self.id.as_str().into(),
            parent: None,
            origin: "test".into(),
            project: "test".into(),
            status: "idle".into(),
            updated_at: Timestamp::now(),
            body: Json::default(),
        };
        let mut changes = vec![Change::PutAgent(root, Expect::Any)];
        let mut checkpoints = Vec::new();
        for NewCheckpoint { manifest, blobs, warnings, .. } in self.saved.iter().cloned() {
            let ids = blobs.iter().map(|blob| blob_id(blob)).collect();
            for blob in blobs {
                changes.push(Change::PutBlob(blob_id(&blob), blob, Expect::Any));
            }
            checkpoints.push(Checkpoint::new(manifest, ids, warnings));
        }
        for change in changes {
            store.commit(TreeCommit::new(self.id.clone()).with(change).into()).await.unwrap();
        }
        let mut history = History::new(store, self.id.clone(), checkpoints);
        history.is_retry = self.is_retry;
        history
    }

    /// Attaches as a new owner, and returns whether files will be saved.
    pub(super) async fn attach(&mut self, workspace: &Path) -> Result<bool, String> {
        self.owner = None;
        let session = Session::new(self.id.clone(), workspace, self.secrets.clone());
        let checkpoints = GitCheckpoints::new(self.options.clone());
        let attached = checkpoints.attach(&session, &self.history().await).await;
        self.owner = attached.map_err(|it| it.to_string())?.map(|it| (it, workspace.to_owned()));
        Ok(self.owner.is_some())
    }

    pub(super) async fn start(&mut self, workspace: &Path) {
        assert!(self.attach(workspace).await.unwrap());
        self.save(Occasion::RunStart).await;
    }

    pub(super) async fn resume(&mut self, workspace: &Path) {
        assert!(self.attach(workspace).await.unwrap());
        self.save(Occasion::Resume).await;
    }

    /// Resumes after a kill that interrupted a call.
    pub(super) async fn recover(&mut self, workspace: &Path) {
        assert!(self.attach(workspace).await.unwrap());
        self.save(Occasion::Progress).await;
    }

    /// Checks that the tree refuses to resume, reports `expected`, and leaves the checkout as it
    /// was.
    pub(super) async fn refuses(&mut self, workspace: &Path, expected: &str) {
        let everything = || format!("{}\n{}", state(workspace), sh(workspace, "git for-each-ref"));
        let before = everything();
        let error = self.attach(workspace).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert_eq!(everything(), before);
    }

    /// Runs a script as a tool would, and saves. Returns the warnings.
    pub(super) async fn step(&mut self, script: &str) -> String {
        sh(&self.owner.as_ref().unwrap().1, script);
        self.save(Occasion::Progress).await
    }

    /// Writes a file as a file tool would, and saves. Returns the warnings.
    pub(super) async fn write(&mut self, path: &str, content: impl AsRef<[u8]>) -> String {
        let (saver, workspace) = self.owner.as_mut().unwrap();
        let file = workspace.join(path);
        saver.note_written(vec![WrittenFile::new(path, !file.exists())]);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, content).unwrap();
        self.save(Occasion::FilesWritten).await
    }

    /// Returns why the run would fail if it ended now, or an empty string.
    pub(super) fn failure(&self) -> String {
        self.saved.last().unwrap().report.failure.clone().unwrap_or_default()
    }

    /// Returns everything that the model has been told.
    pub(super) fn told(&self) -> String {
        self.saved.iter().filter_map(|saved| saved.notice.as_deref()).collect()
    }

    /// Returns everything that is in the store, decompressed with the help of a new clone.
    pub(super) fn stored(&self, world: &World) -> String {
        let (reader, mut text) = (world.checkout("reader"), String::new());
        for saved in &self.saved {
            text += &format!("{saved:?}");
            for blob in &saved.blobs {
                if let Some(changes) = blob.strip_prefix(CHANGES_SIGNATURE) {
                    let changes = miniz_oxide::inflate::decompress_to_vec_zlib(changes).unwrap();
                    text += &String::from_utf8_lossy(&changes);
                } else {
                    std::fs::write(reader.join("pack"), blob).unwrap();
                    sh(&reader, "git unpack-objects -q < pack");
                }
            }
        }
        text + &sh(&reader, "git cat-file --batch-all-objects --batch")
    }

    pub(super) async fn patch(&self, repository: &Path) -> String {
        let diff = abide_git::diff(&self.history().await, repository).await.unwrap();
        String::from_utf8_lossy(&diff.patch).into_owned()
    }

    pub(super) async fn save(&mut self, occasion: Occasion) -> String {
        let saved = self.owner.as_mut().unwrap().0.save(occasion).await;
        self.saved.extend(saved.clone());
        saved.unwrap_or_default().warnings.join("\n")
    }

    /// Runs a script as the user would, just before a command starts.
    pub(super) async fn idle(&mut self, script: &str) {
        self.idle_before(None, script).await;
    }

    /// Runs a script as the user would, just before a file tool writes `path`, or a command starts.
    pub(super) async fn idle_before(&mut self, path: Option<&str>, script: &str) {
        let (saver, workspace) = self.owner.as_mut().unwrap();
        // File times lag by up to one clock tick, which is far less than a model's reply takes.
        let (now, mut clock) = (SystemTime::now(), tempfile::tempfile().unwrap());
        while clock.metadata().unwrap().modified().unwrap() <= now {
            clock.write_all(b".").unwrap();
        }
        sh(workspace, script);
        saver.note_idle(path.map(|path| vec![path.into()])).await;
    }

    /// Runs a script as a hook would.
    pub(super) async fn hook(&mut self, script: &str) {
        let (saver, workspace) = self.owner.as_mut().unwrap();
        saver.note_idle(None).await;
        sh(workspace, script);
        saver.note_hook_ended().await;
    }

    pub(super) fn last_blob_bytes(&self) -> usize {
        self.saved.last().unwrap().blobs.iter().map(Bytes::len).sum()
    }

    /// Returns the files in the tree's diff.
    pub(super) async fn changed(&self, repository: &Path) -> Vec<String> {
        let patch = self.patch(repository).await;
        let headers = patch.lines().filter(|line| line.starts_with("diff --git"));
        headers.map(|line| line.rsplit_once(" b/").unwrap().1.to_owned()).collect()
    }
}

static NOTICES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Returns how many of this process's notices have `text` in them.
pub(super) fn notices(text: &str) -> usize {
    NOTICES.lock().unwrap().iter().filter(|notice| notice.contains(text)).count()
}

pub(super) fn listen() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| tracing::subscriber::set_global_default(Listener).unwrap());
}

struct Listener;

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| {
            NOTICES.lock().unwrap().push(format!("{value:?}"));
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
