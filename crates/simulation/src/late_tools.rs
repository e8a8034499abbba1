//! A toolset that adds a tool after the first call, as an MCP server may.

use std::sync::{Arc, Mutex};

use abide_runner::{
    OpenToolset, Session, Tool, ToolContext, ToolError, ToolOutput, ToolSpec, Toolset, async_trait,
};
use serde_json::{Map, Value, json};

/// The start of the name of each added tool.
pub(crate) const PREFIX: &str = "late";

/// The toolset of the process with this number. Each process adds another tool, so a request
/// repeats only if the additions are journaled.
pub(crate) struct LateTools(pub(crate) usize);

#[async_trait]
impl Toolset for LateTools {
    async fn open(&self, _: &Session) -> Result<Vec<Arc<dyn Tool>>, ToolError> {
        Ok(Vec::new())
    }

    async fn connect(&self, _: &Session) -> Result<Box<dyn OpenToolset>, ToolError> {
        let tool = Unused(ToolSpec::new(format!("{PREFIX}{}", self.0), "", json!({})));
        Ok(Box::new(Pending(Mutex::new(vec![Arc::new(tool)]))))
    }
}

struct Pending(Mutex<Vec<Arc<dyn Tool>>>);

impl OpenToolset for Pending {
    fn tools(&self) -> Vec<Arc<dyn Tool>> {
        Vec::new()
    }

    fn take_changed(&self) -> Vec<Arc<dyn Tool>> {
        std::mem::take(&mut self.0.lock().expect("nothing panics while it is locked"))
    }
}

struct Unused(ToolSpec);

#[async_trait]
impl Tool for Unused {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    async fn call(&self, _: Map<String, Value>, _: ToolContext) -> Result<ToolOutput, ToolError> {
        Err("no script calls this tool".into())
    }
}
