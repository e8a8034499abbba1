use abide_store_api::conformance::Fixture;
use abide_store_jsonl::JsonlLocalAgentStore;
use tempfile::TempDir;

struct Folder(TempDir);

impl Fixture for Folder {
    type Store = JsonlLocalAgentStore;

    async fn open(&self) -> Self::Store {
        JsonlLocalAgentStore::open(self.0.path()).await.unwrap()
    }
}

abide_store_api::conformance!(Folder(TempDir::new().unwrap()));
