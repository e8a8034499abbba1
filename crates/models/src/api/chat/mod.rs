//! OpenAI's Chat Completions API, including the variations of compatible servers.

mod calls;
mod reply;
mod request;

use abide_core::{ModelOptions, ModelRequest};
use serde_json::Value;

use super::{Api, Assembler};
use crate::{Provider, http::Failure};

pub(crate) struct Chat;

impl Api for Chat {
    const PROVIDER: Provider = Provider::OpenAi;
    const PATH: &str = "/chat/completions";

    fn body(model: &str, request: &ModelRequest) -> Result<Value, Failure> {
        request::body(model, request)
    }

    fn assembler(_: &ModelOptions) -> impl Assembler {
        reply::ReplyBuilder::default()
    }
}
