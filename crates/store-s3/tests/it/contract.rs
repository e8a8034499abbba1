use abide_store_api::conformance::Fixture;

use crate::support::*;

/// The suite expects no entries but its own, so the names for uploads are in a second store.
struct InMinio {
    records: Memory,
    names: Pair,
}

impl Fixture for InMinio {
    type Store = Store;

    async fn open(&self) -> Store {
        compose(&self.records, self.names.blobs().await)
    }
}

abide_store_api::conformance!(InMinio { records: Memory::new(), names: Pair::new() });
