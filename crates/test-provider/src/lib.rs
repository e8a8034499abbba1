//! A strict loopback stand-in for the Anthropic and OpenAI APIs.
