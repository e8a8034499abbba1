use abide_store_api::conformance::Fixture;

use crate::support::{Store, StoreFixture};

impl Fixture for StoreFixture {
    type Store = Store;

    async fn open(&self) -> Store {
        self.store().await
    }
}

abide_store_api::conformance!(StoreFixture::new());
