//! A temporary folder for a store, optionally a git checkout, and helpers that fill the store.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::{Mutex, Once},
    time::Duration,
};

use abide_store_api::{
    AgentQuery, AgentRecord, Change, Claim, ClaimTarget, Claimed, EntryChange, EntryCommit,
    EntryQuery, EventRange, Expect, Json, Lease, LocalAgentStore, NewEvent, Receipt, Result,
    RunRecord, Seq, StoreError, StoreExt, Timestamp, TreeCommit,
};
use abide_store_jsonl::JsonlLocalAgentStore;
use futures_util::TryStreamExt;
use tempfile::TempDir;

pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn plain() -> Self {
        record_warnings();
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn repository() -> Self {
        let folder = Self::plain();
        folder.init();
        folder
    }

    pub(crate) fn init(&self) {
        self.git("init -b main");
        self.git("commit --allow-empty -m start");
    }

    /// Clones the repository, passing `options` to `git clone`.
    pub(crate) fn clone_with(&self, options: &str) -> Self {
        let clone = Self::plain();
        clone.git(&format!("clone {options} {} .", self.root().display()));
        clone
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.root().join("history")
    }

    /// Returns the path of the first segment of a tree's log.
    pub(crate) fn log(&self, tree: &str) -> PathBuf {
        self.store().join("trees").join(tree).join("000001.jsonl")
    }

    pub(crate) fn edit_log(&self, tree: &str, edit: impl FnOnce(String) -> String) {
        fs::write(self.log(tree), edit(fs::read_to_string(self.log(tree)).unwrap())).unwrap();
    }

    pub(crate) async fn open(&self) -> Store {
        Store::open(&self.store()).await
    }

    pub(crate) fn try_git(&self, arguments: &str) -> Output {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        git.env("GIT_CONFIG_NOSYSTEM", "1").current_dir(self.root());
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
        git.args(["-c", "core.compression=0", "-c", "maintenance.auto=false"]);
        git.args(arguments.split_whitespace()).output().expect("git is installed")
    }

    #[track_caller]
    pub(crate) fn git(&self, arguments: &str) -> String {
        let output = self.try_git(arguments);
        assert!(output.status.success(), "git {arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn commit_all(&self) {
        self.git("add -A");
        self.git("commit -m work");
    }

    #[track_caller]
    pub(crate) fn assert_clean(&self) {
        assert_eq!(self.git("status --porcelain --untracked-files=all"), "");
    }

    /// Returns the warnings that any store has logged about files in this folder.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let name = self.root().file_name().unwrap().to_str().unwrap();
        let all = String::from_utf8(WARNINGS.lock().unwrap().clone()).unwrap();
        all.lines().filter(|line| line.contains(name)).map(str::to_owned).collect()
    }
}

static WARNINGS: Mutex<Vec<u8>> = Mutex::new(Vec::new());

fn record_warnings() {
    struct Recorder;
    impl io::Write for Recorder {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            WARNINGS.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    static INSTALL: Once = Once::new();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    INSTALL.call_once(|| subscriber.with_writer(|| Recorder).init());
}

/// Returns every file under `dir`, sorted.
pub(crate) fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Asserts that a read failed with `Corrupt`, and returns the error's place and problem.
#[track_caller]
pub(crate) fn corruption<T>(read: Result<T>) -> (String, String) {
    match read.map(drop) {
        Err(StoreError::Corrupt { place, problem }) => (place, problem),
        other => panic!("expected damage, and got {other:?}"),
    }
}

pub(crate) fn json(text: &str) -> Json {
    Json::parse(text).unwrap()
}

pub(crate) fn agent(id: &str, parent: Option<&str>) -> AgentRecord {
    AgentRecord {
        id: id.into(),
        parent: parent.map(Into::into),
        origin: "test".to_owned(),
        project: "default".to_owned(),
        status: "running".to_owned(),
        updated_at: Timestamp(1),
        body: json("{}"),
    }
}

pub(crate) fn put_run(id: &str, agent: &str) -> Change {
    let (id, agent, status) = (id.into(), agent.into(), "running".to_owned());
    Change::PutRun(RunRecord { id, agent, turn: 1, status, body: json("{}") }, Expect::Absent)
}

pub(crate) fn put_blob(id: &str, data: impl Into<Vec<u8>>) -> Change {
    Change::PutBlob(id.into(), data.into().into(), Expect::Any)
}

pub(crate) fn event(run: &str, payload: Json) -> Change {
    Change::Append(NewEvent { at: Timestamp(2), ..NewEvent::new(run.into(), "note", payload) })
}

/// Returns a commit that creates a tree with one run, whose id is the tree's id plus `-run`.
pub(crate) fn creation(tree: &str) -> TreeCommit {
    TreeCommit::new(tree.into())
        .with(Change::PutAgent(agent(tree, None), Expect::Absent))
        .with(put_run(&format!("{tree}-run"), tree))
}

/// Returns a commit that appends an event with the payload `text` to the run from [`creation`].
pub(crate) fn note(tree: &str, text: &str) -> TreeCommit {
    TreeCommit::new(tree.into()).with(event(&format!("{tree}-run"), Json::encode(text).unwrap()))
}

/// Returns a commit that sets each key to its JSON value, or deletes the key if the value is empty.
pub(crate) fn setting(entries: &[(&str, &str)]) -> EntryCommit {
    EntryCommit::new(entries.iter().map(|(key, value)| EntryChange {
        namespace: "test".to_owned(),
        key: (*key).to_owned(),
        value: (!value.is_empty()).then(|| json(value)),
        expect: Expect::Any,
    }))
}

pub(crate) struct Store(JsonlLocalAgentStore);

impl std::ops::Deref for Store {
    type Target = JsonlLocalAgentStore;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Store {
    pub(crate) async fn open(dir: &Path) -> Self {
        Self(JsonlLocalAgentStore::open(dir).await.unwrap())
    }

    pub(crate) async fn send(&self, commit: TreeCommit) -> Result<Receipt> {
        self.commit(commit.into()).await
    }

    pub(crate) async fn create(&self, tree: &str, notes: &[&str]) {
        self.send(creation(tree)).await.unwrap();
        self.append(tree, notes).await;
    }

    pub(crate) async fn append(&self, tree: &str, notes: &[&str]) {
        for text in notes {
            self.send(note(tree, text)).await.unwrap();
        }
    }

    pub(crate) async fn payloads(&self, tree: &str) -> Result<Vec<Json>> {
        let events = self.all_events(tree.into(), EventRange::After(Seq::ZERO));
        events.map_ok(|event| event.payload).try_collect().await
    }

    pub(crate) async fn notes(&self, tree: &str) -> Vec<String> {
        self.payloads(tree).await.unwrap().iter().map(|json| json.decode().unwrap()).collect()
    }

    pub(crate) async fn read_blob(&self, tree: &str, id: &str) -> Result<Vec<u8>> {
        Ok(self.blob(&tree.into(), &id.into()).await?.expect("the tree has the blob").into())
    }

    /// Returns the ids of the root agents in ascending order.
    pub(crate) async fn roots(&self) -> Vec<String> {
        let roots = self.all_agents(AgentQuery { roots_only: true, ..AgentQuery::default() });
        let ids = roots.map_ok(|agent| agent.record.id.to_string());
        let mut ids: Vec<_> = ids.try_collect().await.unwrap();
        ids.sort();
        ids
    }

    pub(crate) async fn try_claim(&self, target: ClaimTarget, holder: &str) -> Claimed {
        self.claim(Claim::new(target, holder, Duration::from_secs(15))).await.unwrap()
    }

    pub(crate) async fn own(&self, tree: &str) -> Lease {
        match self.try_claim(ClaimTarget::Tree(tree.into()), "the test").await {
            Claimed::Granted(lease) => lease,
            other => panic!("the tree is not free: {other:?}"),
        }
    }

    /// Sets entries in one commit, and deletes those whose value is empty.
    pub(crate) async fn set(&self, entries: &[(&str, &str)]) {
        self.commit(setting(entries).into()).await.unwrap();
    }

    /// Returns every entry as `key=value`.
    pub(crate) async fn settings(&self) -> Result<Vec<String>> {
        let entries = self.all_entries(EntryQuery::default());
        entries.map_ok(|it| format!("{}={}", it.key, it.value.as_str())).try_collect().await
    }
}
