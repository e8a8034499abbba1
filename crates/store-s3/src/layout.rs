//! The keys of the objects under a prefix.
//!
//! | Key | Contents |
//! |---|---|
//! | `trees/TREE/blobs/HASH/OWNER.RANDOM` | The bytes of a blob |
//! | `trees/TREE/pins/OWNER.RANDOM` | Nothing. It protects the objects that have the same name |
//! | `access-check` | Nothing. It exists only while a process checks its permissions |

use abide_store_api::{BlobId, CommitId, TreeId};
use object_store::path::Path;
use sha2::{Digest, Sha256};

/// A longer id is hashed. So is one that could be mistaken for a hash, which is longer than this.
const MAX_PLAIN_ID_BYTES: usize = 63;

pub(crate) struct Layout(pub(crate) Path);

impl Layout {
    pub(crate) fn access_check(&self) -> Path {
        self.0.clone().join("access-check")
    }

    pub(crate) fn trees(&self) -> Path {
        self.0.clone().join("trees")
    }

    pub(crate) fn tree(&self, tree: &TreeId) -> Path {
        let id = tree.as_str();
        let is_plain = (1..=MAX_PLAIN_ID_BYTES).contains(&id.len())
            && id.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        self.trees().join(if is_plain { id.to_owned() } else { hex::encode(Sha256::digest(id)) })
    }

    pub(crate) fn pins(&self, tree: &TreeId) -> Path {
        self.tree(tree).join("pins")
    }

    pub(crate) fn blobs(&self, tree: &TreeId) -> Path {
        self.tree(tree).join("blobs")
    }

    /// Returns the folder that has one object for each upload of `hash`.
    pub(crate) fn copies(&self, tree: &TreeId, hash: &BlobId) -> Path {
        self.blobs(tree).join(hash.as_str())
    }
}

/// Returns a name that no other upload has had or will have.
pub(crate) fn new_upload(owner: &str) -> String {
    format!("{owner}.{}", CommitId::random())
}

/// Returns the owner of the upload that made a blob's object or a pin.
pub(crate) fn owner(key: &Path) -> Option<&str> {
    Some(key.filename()?.split_once('.')?.0)
}

/// Returns the hash that a blob's object is stored under.
pub(crate) fn hash(key: &Path) -> Option<BlobId> {
    Some(key.parent()?.filename()?.into())
}
