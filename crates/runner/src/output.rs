//! Handles large tool output. The full output is stored as a blob, the model sees an excerpt, and
//! the `read_output` tool reads the rest.

use std::sync::Arc;

use abide_store_api::{BlobId, LocalAgentStore, StoreError};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    Effect, Tool, ToolContext, ToolError, ToolOrigin, ToolOutput, ToolSpec, arguments,
    journal::{CallResult, EventBatch, codec},
    retry,
    text::excerpt,
};

pub(crate) const NAME: &str = "read_output";

/// The model sees only an excerpt of output that is longer than this.
const MAX_SHOWN_BYTES: usize = 64 << 10;
/// The size of an excerpt, and of each further part that the model reads.
const PART_BYTES: usize = 32 << 10;
/// The middle is discarded from output that is longer than this.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// An outage of the store that has an output. It suspends the run, and the model is not told.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct Unreachable(pub(crate) StoreError);

/// Replaces a large output with an excerpt, and adds the full output to `batch` as a blob.
pub(crate) fn shrink(result: &mut CallResult, batch: &mut EventBatch) {
    if result.output.len() <= MAX_SHOWN_BYTES {
        return;
    }
    let whole = excerpt(&result.output, MAX_KEPT_BYTES).into_owned();
    let shown = excerpt(&whole, PART_BYTES).into_owned();
    let id = batch.push_blob(whole.into());
    result.output = format!("{shown}\n[To read more, call {NAME} with id \"{id}\" and an offset.]");
    result.full_output = Some(id);
}

pub(crate) fn spec() -> ToolSpec {
    let schema = json!({
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "The id at the end of the excerpt."},
            "offset": {"type": "integer", "minimum": 0, "description": "The byte to start at."},
        },
        "required": ["id"],
    });
    let description = "Read more of an earlier tool result that was shown only as an excerpt.";
    let spec = ToolSpec::new(NAME, description, schema).with_effect(Effect::Read);
    spec.with_origin(ToolOrigin::Builtin)
}

pub(crate) struct ReadOutput {
    store: Arc<dyn LocalAgentStore>,
    spec: ToolSpec,
}

impl ReadOutput {
    pub(crate) fn new(store: Arc<dyn LocalAgentStore>) -> Self {
        Self { store, spec: spec() }
    }
}

#[derive(Deserialize)]
struct Input {
    id: String,
    #[serde(default)]
    offset: usize,
}

#[async_trait]
impl Tool for ReadOutput {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    async fn call(
        &self,
        input: Map<String, Value>,
        context: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        let Input { id, offset } = arguments::parse(&input, || spec().input_schema)?;
        let id = BlobId::from(id);
        let read = || codec::get_blob(&*self.store, &context.session.tree, &id);
        let data = match retry::request(read).await {
            Err(error @ StoreError::Unavailable { .. }) => return Err(Unreachable(error).into()),
            data => data?,
        };
        let text = String::from_utf8_lossy(&data);
        let start = text.floor_char_boundary(offset);
        let end = text.floor_char_boundary(start + PART_BYTES);
        Ok(format!("{}\n[bytes {start} to {end} of {}]", &text[start..end], text.len()).into())
    }
}
