//! OpenAI's Responses API, used without storing any state at the provider.

mod reply;
mod request;

use abide_core::{ModelOptions, ModelRequest};
use serde_json::Value;

use super::{Api, Assembler};
use crate::http::Failure;

pub(crate) struct Responses;

impl Api for Responses {
    const PATH: &str = "/responses";

    fn body(model: &str, request: &ModelRequest) -> Result<Value, Failure> {
        request::body(model, request)
    }

    fn assembler(options: &ModelOptions) -> impl Assembler {
        reply::ReplyBuilder::new(options.max_output_tokens)
    }
}
