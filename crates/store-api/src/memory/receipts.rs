use std::collections::HashMap;

use crate::{CommitId, Receipt, Timestamp};

/// The receipts that the contract requires a store to remember, so that it can recognise retries.
#[derive(Default)]
pub(super) struct Receipts {
    dated: HashMap<CommitId, (Receipt, Timestamp)>,
    /// The latest commit that [guards itself](crate::TreeCommit::guards_itself).
    latest_guarded: Option<(CommitId, Receipt)>,
}

impl Receipts {
    pub(super) fn get(&self, id: CommitId) -> Option<Receipt> {
        match self.latest_guarded {
            Some((latest, receipt)) if latest == id => Some(receipt),
            _ => self.dated.get(&id).map(|(receipt, _)| *receipt),
        }
    }

    pub(super) fn keep(&mut self, id: CommitId, receipt: Receipt) {
        self.dated.insert(id, (receipt, Timestamp::now()));
    }

    pub(super) fn keep_guarded(&mut self, id: CommitId, receipt: Receipt) {
        self.latest_guarded = Some((id, receipt));
    }

    pub(super) fn forget_before(&mut self, cutoff: Timestamp) {
        self.dated.retain(|_, (_, at)| *at >= cutoff);
    }
}
