use abide_store_api::{MemoryLocalAgentStore, conformance::Fixture};

struct InMemory(MemoryLocalAgentStore);

impl Fixture for InMemory {
    type Store = MemoryLocalAgentStore;

    async fn open(&self) -> Self::Store {
        self.0.reopen()
    }
}

abide_store_api::conformance!(InMemory(MemoryLocalAgentStore::new()));
