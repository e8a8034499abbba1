//! The rules of particular services, in those services' own words.
//!
//! The start of the model's name selects a service, as the [crate documentation](crate) lists.

use serde_json::Value;

use crate::{
    Api,
    read::{Conversation, Validation, list, require},
};

const MAX_CHAT_TOOLS: usize = 128;
/// The context window of a `small` model.
const SMALL_WINDOW_TOKENS: u64 = 16_384;

/// The signature that a `gemini` model gives the first call of each reply.
pub(crate) const THOUGHT_SIGNATURE: &str = "CrICAdHtim827fQ=";

pub(crate) fn check(api: Api, body: &Value, conversation: &Conversation) -> Validation {
    check_schemas(api, conversation)?;
    let is = |service| conversation.model.starts_with(service);
    match api {
        Api::Anthropic if is("small") => check_output_limit(body),
        Api::Anthropic | Api::Responses => Ok(()),
        Api::Chat => {
            let count = conversation.tools.len();
            require(
                count <= MAX_CHAT_TOOLS,
                format!(
                    "Invalid 'tools': array too long. Expected an array with maximum length \
                     {MAX_CHAT_TOOLS}, but got an array with length {count} instead."
                ),
            )?;
            match list(&body["messages"]) {
                _ if is("gpt-6") => check_openai(body),
                messages if is("deepseek") => check_deepseek(messages),
                messages if is("gemini") => check_gemini(messages),
                _ => Ok(()),
            }
        }
    }
}

fn check_schemas(api: Api, conversation: &Conversation) -> Validation {
    let has_combinator =
        |schema: &Value| ["anyOf", "oneOf", "allOf"].iter().any(|it| !schema[it].is_null());
    let mut tools = conversation.tools.iter().enumerate();
    let Some((index, tool)) = tools.find(|(_, tool)| has_combinator(&tool.schema)) else {
        return Ok(());
    };
    Err(match api {
        Api::Anthropic => format!(
            "tools.{index}.custom.input_schema: input_schema does not support oneOf, allOf, or \
             anyOf at the top level"
        ),
        Api::Chat | Api::Responses => format!(
            "Invalid schema for function '{}': schema must have type 'object' and not have \
             'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
            tool.name
        ),
    })
}

fn check_output_limit(body: &Value) -> Validation {
    let limit = body["max_tokens"].as_u64().unwrap_or_default();
    require(
        limit < SMALL_WINDOW_TOKENS,
        format!(
            "This model's maximum context length is {SMALL_WINDOW_TOKENS} tokens. However, you \
             requested {limit} output tokens."
        ),
    )
}

fn check_openai(body: &Value) -> Validation {
    require(
        body["max_tokens"].is_null(),
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use \
         'max_completion_tokens' instead.",
    )?;
    require(
        body["tools"].is_null() || body["reasoning_effort"] == "none",
        "Function tools with reasoning_effort are not supported for this model in \
         /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to \
         'none'.",
    )
}

fn check_deepseek(messages: &[Value]) -> Validation {
    let mut with_calls = messages.iter().filter(|message| message["tool_calls"].is_array());
    require(
        with_calls.all(|message| message["reasoning_content"].is_string()),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )
}

fn check_gemini(messages: &[Value]) -> Validation {
    let current_turn = messages.iter().rev().take_while(|message| message["role"] != "user");
    let is_signed = |call: &Value| {
        let signature = &call["extra_content"]["google"]["thought_signature"];
        signature == THOUGHT_SIGNATURE || signature == "skip_thought_signature_validator"
    };
    require(
        current_turn.filter_map(|message| message["tool_calls"].get(0)).all(is_signed),
        "Function call is missing a thought_signature in functionCall parts. This is required for \
         tools to work correctly.",
    )
}
