//! Runs the conformance suite that every backend must pass.

use abide_store_api::conformance::Fixture;
use abide_store_jsonl::JsonlLocalAgentStore;

use crate::support::Folder;

impl Fixture for Folder {
    type Store = JsonlLocalAgentStore;

    async fn open(&self) -> Self::Store {
        JsonlLocalAgentStore::open(self.store()).await.unwrap()
    }
}

abide_store_api::conformance!(Folder::repository());
