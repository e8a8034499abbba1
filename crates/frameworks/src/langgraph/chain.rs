//! Stores the successive values of a channel so that they share their unchanged parts.
//!
//! A chain is a run whose first event is a whole value, and whose other events each edit the value
//! before. Events never change, so any number of checkpoints can refer to one position.

use abide_store_api::{
    BlobId, Change, CommitId, EventQuery, EventRange, Expect, NewEvent, RunId, StoreError,
    StoreExt, Subject,
};
use serde::{Deserialize, Serialize};

use super::{
    Store,
    record::{Address, CHAIN},
    value::{Data, Edit, Value},
};
use crate::{Failure, Result, records::encode};

/// A value of up to this size is stored in the checkpoint itself.
const MAX_INLINE_BYTES: usize = 256;
/// A larger whole value is stored as a blob, which has a higher size limit than an event.
const MAX_EVENT_BYTES: usize = 4 << 20;
/// Reading one more event costs about as much as reading this many more bytes.
const EVENT_COST: usize = 200;
/// Moving this many bytes in memory costs about as much as reading one byte.
const MOVES_PER_READ: usize = 64;
/// A chain ends when reading it would cost twice as much as its last value, plus this much.
const SPARE_COST: usize = 2048;

/// Where a checkpoint has the value of one channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Channel {
    Inline(Value),
    Chained(Position),
}

/// One value in a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Position {
    pub(super) encoding: String,
    pub(super) chain: String,
    /// The index of the value's event.
    pub(super) index: usize,
    pub(super) size_bytes: usize,
    /// The work of reading the chain this far, in bytes.
    cost: usize,
}

/// The payload of a chain's event.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Link {
    Whole(Data),
    /// The whole value is the blob that has the chain's id.
    Blob,
    Edit(Edit),
}

/// Stores a value that shares nothing with earlier ones.
pub(super) fn start(address: &Address, value: Value, changes: &mut Vec<Change>) -> Channel {
    let size_bytes = value.data.0.len();
    if size_bytes <= MAX_INLINE_BYTES {
        return Channel::Inline(value);
    }
    let (chain, Value { encoding, data }) = (CommitId::random().to_string(), value);
    changes.push(Change::PutRun(address.unlisted_run(CHAIN, &chain), Expect::Absent));
    let link = if size_bytes <= MAX_EVENT_BYTES {
        Link::Whole(data)
    } else {
        changes.push(Change::PutBlob(chain.as_str().into(), data.0.into(), Expect::Any));
        Link::Blob
    };
    let position = Position { encoding, chain, index: 1, size_bytes, cost: size_bytes };
    changes.push(append(address, &position, &link));
    Channel::Chained(position)
}

/// Stores an edit of the value at `base`, or returns `None` if it needs a new chain.
///
/// The commit conflicts if the chain already continues after `base`.
pub(super) fn extend(
    address: &Address,
    base: &Position,
    encoding: &str,
    edit: &Edit,
    changes: &mut Vec<Change>,
) -> Option<Channel> {
    let size_bytes = edit.size_after(base.size_bytes)?;
    let moved_bytes = base.size_bytes - edit.at - edit.remove;
    let cost = base.cost + EVENT_COST + edit.insert.0.len() + moved_bytes / MOVES_PER_READ;
    if cost > 2 * size_bytes + SPARE_COST {
        return None;
    }
    let (encoding, chain) = (encoding.to_owned(), base.chain.clone());
    let position = Position { encoding, chain, index: base.index + 1, size_bytes, cost };
    changes.push(append(address, &position, &Link::Edit(edit.clone())));
    Some(Channel::Chained(position))
}

fn append(address: &Address, position: &Position, link: &Link) -> Change {
    let event = NewEvent::new(address.chain_run(&position.chain), "value", encode(link));
    Change::Append(NewEvent { key: Some(position.index.to_string()), ..event })
}

/// Reads the value of a channel.
pub(super) async fn read(store: &Store, address: &Address, channel: &Channel) -> Result<Value> {
    match channel {
        Channel::Inline(value) => Ok(value.clone()),
        Channel::Chained(position) => {
            Links::read(store, address, &position.chain, position.index).await?.value(position)
        }
    }
}

/// The start of a chain.
pub(super) struct Links {
    run: RunId,
    first: Vec<u8>,
    edits: Vec<Edit>,
}

impl Links {
    /// Reads the first `count` events of a chain.
    pub(super) async fn read(
        store: &Store,
        address: &Address,
        chain: &str,
        count: usize,
    ) -> Result<Self> {
        let (tree, run) = (address.tree(), address.chain_run(chain));
        let mut links = Self { run: run.clone(), first: Vec::new(), edits: Vec::new() };
        let mut done = 0;
        while done < count {
            let range = EventRange::Run(run.clone(), done as u64);
            let query = EventQuery { tree: tree.clone(), range, limit: Some(count - done) };
            let events = store.events(query).await?.items;
            if events.is_empty() {
                return Err(Failure::missing(Subject::Run(run)));
            }
            done += events.len();
            for event in events {
                match event.payload.decode().map_err(|_| links.damaged())? {
                    Link::Whole(data) => links.first = data.0,
                    Link::Blob => {
                        let id = BlobId::from(chain);
                        let blob = store.blob_contents(&tree, &id).await?;
                        links.first = blob.ok_or(Failure::missing(Subject::Blob(id)))?.into();
                    }
                    Link::Edit(edit) => links.edits.push(edit),
                }
            }
        }
        Ok(links)
    }

    /// Returns whether the events that were read include the one at `index`.
    pub(super) fn reaches(&self, index: usize) -> bool {
        index <= self.edits.len() + 1
    }

    pub(super) fn value(&self, position: &Position) -> Result<Value> {
        let mut data = Vec::new();
        self.advance(&mut data, 0, position.index)?;
        Ok(Value { encoding: position.encoding.clone(), data: Data(data) })
    }

    /// Turns the value at the index `from` into the one at `to`. Index 0 is before the first value.
    pub(super) fn advance(&self, value: &mut Vec<u8>, from: usize, to: usize) -> Result<()> {
        if from == 0 {
            value.clone_from(&self.first);
        }
        let edits = self.edits.get(from.saturating_sub(1)..to.saturating_sub(1));
        let applied = edits.and_then(|edits| edits.iter().try_for_each(|edit| edit.apply(value)));
        applied.ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> Failure {
        StoreError::corrupt(Subject::Run(self.run.clone()), "it is not a chain of values").into()
    }
}
