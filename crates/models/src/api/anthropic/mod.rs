//! Anthropic's Messages API.

mod reply;
mod request;

use abide_core::{ModelOptions, ModelRequest};
use serde_json::Value;

use super::{Api, Assembler};
use crate::http::Failure;

pub(crate) struct Anthropic;

impl Api for Anthropic {
    const PATH: &str = "/messages";

    fn body(model: &str, request: &ModelRequest) -> Result<Value, Failure> {
        request::body(model, request)
    }

    fn assembler(_: &ModelOptions) -> impl Assembler {
        reply::ReplyBuilder::default()
    }
}
