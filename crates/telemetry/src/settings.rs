//! Reads the standard variables. No message quotes a header or an endpoint, which can be secret.

use std::time::Duration;

use opentelemetry_proto::tonic::{common::v1::KeyValue, trace::v1::span::Link};
use percent_encoding::percent_decode_str;
use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};

use crate::attributes::Attributes;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Settings {
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) timeout: Duration,
    pub(crate) uses_json: bool,
    pub(crate) uses_gzip: bool,
    pub(crate) resource: Vec<KeyValue>,
    pub(crate) captures_content: bool,
    /// The span that `TRACEPARENT` names.
    pub(crate) link: Option<Link>,
    /// The share of traces to export, from 0 to 1.
    ratio: f64,
}

impl Settings {
    /// Returns `None` if the variables do not ask for traces.
    pub(crate) fn read(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let variables = Variables(variable);
        if variables.word("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        match variables.word("OTEL_TRACES_EXPORTER").as_deref() {
            None if variables.otlp("ENDPOINT").is_none() => return Ok(None),
            None => {}
            Some("none") => return Ok(None),
            Some(list) if list.split(',').any(|it| it.trim() == "otlp") => {}
            Some(other) => {
                return Err(format!("OTEL_TRACES_EXPORTER must be otlp or none, not {other:?}"));
            }
        }
        let content = variables.word("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        Ok(Some(Self {
            uses_json: variables.uses_json()?,
            url: variables.url()?,
            headers: variables.headers()?,
            timeout: variables.timeout()?,
            uses_gzip: variables.uses_gzip()?,
            resource: variables.resource()?,
            captures_content: matches!(
                content.as_deref(),
                Some("true" | "span_only" | "span_and_event")
            ),
            link: variables.get("TRACEPARENT").and_then(|it| link(&it)),
            ratio: variables.ratio()?,
        }))
    }

    /// Returns whether to export a trace. Every process with the same ratio decides the same.
    pub(crate) fn samples(&self, trace_id: [u8; 16]) -> bool {
        const RANGE: u128 = 1 << 56;
        u128::from_be_bytes(trace_id) % RANGE < (self.ratio * RANGE as f64) as u128
    }
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    /// Returns a variable, unless it is unset or blank.
    fn get(&self, name: &str) -> Option<String> {
        (self.0)(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
    }

    fn word(&self, name: &str) -> Option<String> {
        self.get(name).map(|it| it.to_ascii_lowercase())
    }

    /// Returns the name and value of an exporter's variable for traces, or else of the general one.
    fn otlp(&self, setting: &str) -> Option<(String, String)> {
        ["TRACES_", ""].into_iter().find_map(|signal| {
            let name = format!("OTEL_EXPORTER_OTLP_{signal}{setting}");
            self.get(&name).map(|value| (name, value))
        })
    }

    fn url(&self) -> Result<Url, String> {
        let default = || (String::new(), DEFAULT_ENDPOINT.to_owned());
        let (name, value) = self.otlp("ENDPOINT").unwrap_or_else(default);
        let url = Url::parse(&value).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| format!("{name} must be an http:// or https:// URL"))?;
        if !name.contains("TRACES") {
            let path = format!("{}/v1/traces", url.path().trim_end_matches('/'));
            url.set_path(&path);
        }
        Ok(url)
    }

    fn uses_json(&self) -> Result<bool, String> {
        let Some((name, value)) = self.otlp("PROTOCOL") else { return Ok(false) };
        match value.to_ascii_lowercase().as_str() {
            "http/protobuf" => Ok(false),
            "http/json" => Ok(true),
            _ => Err(format!(
                "{name} is {value:?}, but abide supports only http/protobuf and http/json, which \
                 collectors usually accept on port 4318"
            )),
        }
    }

    fn uses_gzip(&self) -> Result<bool, String> {
        let Some((name, value)) = self.otlp("COMPRESSION") else { return Ok(false) };
        match value.to_ascii_lowercase().as_str() {
            "none" => Ok(false),
            "gzip" => Ok(true),
            _ => Err(format!("{name} must be gzip or none, not {value:?}")),
        }
    }

    fn timeout(&self) -> Result<Duration, String> {
        let Some((name, value)) = self.otlp("TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
        match value.parse::<u32>() {
            // Zero means no limit.
            Ok(0) => Ok(Duration::from_millis(u32::MAX.into())),
            Ok(millis) => Ok(Duration::from_millis(millis.into())),
            Err(_) => Err(format!("{name} must be a number of milliseconds, not {value:?}")),
        }
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let (mut headers, (name, list)) =
            (HeaderMap::new(), self.otlp("HEADERS").unwrap_or_default());
        for (number, pair) in (1..).zip(pairs(&list)) {
            let header = pair.and_then(|(key, value)| {
                Some((HeaderName::try_from(key).ok()?, HeaderValue::try_from(value).ok()?))
            });
            let (key, mut value) = header
                .ok_or_else(|| format!("item {number} of {name} is not a header's NAME=VALUE"))?;
            value.set_sensitive(true);
            headers.insert(key, value);
        }
        Ok(headers)
    }

    fn resource(&self) -> Result<Vec<KeyValue>, String> {
        const NAME: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let mut resource = Attributes::default();
        resource.text("service.name", "abide");
        resource.text("telemetry.sdk.name", "abide");
        resource.text("telemetry.sdk.language", "rust");
        resource.text("telemetry.sdk.version", env!("CARGO_PKG_VERSION"));
        let list = self.get(NAME).unwrap_or_default();
        for (number, pair) in (1..).zip(pairs(&list)) {
            let (key, value) =
                pair.ok_or_else(|| format!("item {number} of {NAME} is not KEY=VALUE"))?;
            resource.text(&key, value);
        }
        if let Some(name) = self.get("OTEL_SERVICE_NAME") {
            resource.text("service.name", name);
        }
        Ok(resource.0)
    }

    fn ratio(&self) -> Result<f64, String> {
        let Some(sampler) = self.word("OTEL_TRACES_SAMPLER") else { return Ok(1.0) };
        // A root run has no parent span, so a parent-based sampler acts as its root sampler does.
        match sampler.strip_prefix("parentbased_").unwrap_or(&sampler) {
            "always_on" => Ok(1.0),
            "always_off" => Ok(0.0),
            "traceidratio" => {
                let Some(value) = self.get("OTEL_TRACES_SAMPLER_ARG") else { return Ok(1.0) };
                let ratio = value.parse::<f64>().ok().filter(|it| (0.0..=1.0).contains(it));
                ratio.ok_or_else(|| {
                    format!("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1, not {value:?}")
                })
            }
            _ => Err(format!(
                "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, with or \
                 without the prefix parentbased_, not {sampler:?}"
            )),
        }
    }
}

/// Splits a list such as `a=1,b=two%20words`. An item that is not a pair is `None`.
pub(crate) fn pairs(list: &str) -> impl Iterator<Item = Option<(String, String)>> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    list.split(',').filter(|item| !item.trim().is_empty()).map(move |item| {
        let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        Some((decode(key), decode(value)))
    })
}

/// Parses a W3C `traceparent`. That standard says to ignore an invalid one.
fn link(traceparent: &str) -> Option<Link> {
    let mut fields = traceparent.split('-').map(|it| hex::decode(it).ok());
    let mut field = |length: usize| fields.next()?.filter(|it| it.len() == length);
    let (version, trace_id, span_id, flags) = (field(1)?, field(16)?, field(8)?, field(1)?);
    let is_valid = version != [0xff] && trace_id != [0; 16] && span_id != [0; 8];
    is_valid.then(|| Link { trace_id, span_id, flags: flags[0].into(), ..Link::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads variables that are written as `NAME=VALUE NAME=VALUE`, without the prefix `OTEL_`.
    fn read(variables: &str) -> Result<Option<Settings>, String> {
        Settings::read(&|name: &str| {
            let prefix = format!("{}=", name.strip_prefix("OTEL_")?);
            variables.split(' ').find_map(|it| it.strip_prefix(&prefix)).map(str::to_owned)
        })
    }

    fn url(variables: &str) -> Option<String> {
        read(variables).unwrap().map(|it| it.url.to_string())
    }

    #[test]
    fn only_an_endpoint_or_an_exporter_turns_the_export_on() {
        for variables in [
            "SERVICE_NAME=a EXPORTER_OTLP_PROTOCOL=grpc",
            "EXPORTER_OTLP_ENDPOINT=",
            "EXPORTER_OTLP_ENDPOINT=http://a SDK_DISABLED=TRUE",
            "EXPORTER_OTLP_ENDPOINT=http://a TRACES_EXPORTER=none",
        ] {
            assert_eq!(url(variables), None, "{variables}");
        }
        assert_eq!(url("TRACES_EXPORTER=otlp").unwrap(), "http://localhost:4318/v1/traces");
    }

    #[test]
    fn only_the_general_endpoint_gets_a_path() {
        let general = "EXPORTER_OTLP_ENDPOINT=http://a/otlp/";
        assert_eq!(url(general).unwrap(), "http://a/otlp/v1/traces");
        let both = format!("{general} EXPORTER_OTLP_TRACES_ENDPOINT=http://b/in");
        assert_eq!(url(&both).unwrap(), "http://b/in");
    }

    #[test]
    fn an_invalid_setting_is_named_without_its_secrets() {
        for setting in [
            "EXPORTER_OTLP_ENDPOINT=user:hunter2@host",
            "EXPORTER_OTLP_HEADERS=hunter2",
            "EXPORTER_OTLP_HEADERS=key=hunter2%0A",
            "EXPORTER_OTLP_TRACES_PROTOCOL=grpc",
            "EXPORTER_OTLP_COMPRESSION=zstd",
            "EXPORTER_OTLP_TIMEOUT=5s",
            "RESOURCE_ATTRIBUTES=a=1,b",
            "TRACES_SAMPLER=xray",
            "TRACES_SAMPLER_ARG=NaN TRACES_SAMPLER=traceidratio",
        ] {
            let problem = read(&format!("TRACES_EXPORTER=otlp {setting}")).err().unwrap();
            assert!(problem.contains(setting.split('=').next().unwrap()), "{problem}");
            assert!(!problem.contains("hunter2"), "{problem}");
        }
    }

    #[test]
    fn a_sampler_keeps_its_share_of_traces() {
        let kept = |sampler: &str| {
            let settings = read(&format!("TRACES_EXPORTER=otlp {sampler}")).unwrap().unwrap();
            (0..=u8::MAX).filter(|byte| settings.samples([*byte; 16])).count()
        };
        assert_eq!(kept(""), 256);
        assert_eq!(kept("TRACES_SAMPLER=always_off"), 0);
        assert_eq!(kept("TRACES_SAMPLER=parentbased_traceidratio TRACES_SAMPLER_ARG=0.25"), 64);
    }
}
