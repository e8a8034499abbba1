//! OpenAI's Chat Completions API, including the variations of compatible servers.

mod calls;
mod reply;
mod request;

use abide_core::{ModelOptions, ModelRequest};
use serde_json::Value;

use super::{Api, Assembler};
use crate::http::Failure;

/// The native fields that do not depend on the earlier messages, and that DeepSeek, Moonshot and
/// Gemini need back. `reasoning_details` is not one of them, because it can be signed by Anthropic.
pub(crate) const PORTABLE_CHAT_FIELDS: [&str; 2] = [reply::TEXT_FIELD, "extra_content"];

pub(crate) struct Chat;

impl Api for Chat {
    const PATH: &str = "/chat/completions";

    fn body(model: &str, request: &ModelRequest) -> Result<Value, Failure> {
        request::body(model, request)
    }

    fn assembler(_: &ModelOptions) -> impl Assembler {
        reply::ReplyBuilder::default()
    }
}
