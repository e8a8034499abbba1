//! Looks up facts about models in the data of the `genai-prices` crate.

use genai_prices::{Calculator, PriceRequest, Usage};

/// Returns the context window of `model` as served from `origin`, such as `https://host`.
///
/// If the catalogue does not list the model at that origin, the name alone decides. The first call
/// decodes the catalogue, which takes tens of milliseconds.
pub(crate) fn context_tokens(origin: &str, model: &str) -> Option<u64> {
    let (catalogue, usage) = (Calculator::bundled(), Usage::new());
    let window = |request: PriceRequest<'_>| {
        let found = catalogue.calculate(&request).ok()?;
        let provider = catalogue.providers().find(|it| it.id() == found.provider_id)?;
        provider.models().find(|it| it.id() == found.model_id)?.context_window()
    };
    // Gateways put the maker before the name, as in `anthropic/claude-haiku-4-5`.
    let bare_name = model.rsplit('/').next().unwrap_or(model);
    let size = window(PriceRequest::new(model, &usage).with_provider_api_url(origin))
        .or_else(|| window(PriceRequest::new(bare_name, &usage)))?;
    // These models reserve 128,000 tokens of their window for output.
    Some(if bare_name.starts_with("gpt-5") && size == 400_000 { 272_000 } else { size })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_found_by_the_host_or_by_the_name_alone() {
        for (origin, model, expected) in [
            ("https://api.anthropic.com", "claude-haiku-4-5-20251001", Some(200_000)),
            ("https://api.openai.com", "gpt-4o", Some(128_000)),
            ("https://api.openai.com", "gpt-5", Some(272_000)),
            ("https://team.openai.azure.com", "gpt-4o", Some(128_000)),
            ("http://localhost:4000", "anthropic/claude-haiku-4-5", Some(200_000)),
            ("https://api.openai.com", "no-such-model", None),
            ("http://localhost:8080", "smollm2", None),
        ] {
            assert_eq!(context_tokens(origin, model), expected, "{model} at {origin}");
        }
    }
}
