//! Builds OTLP's lists of attributes.

use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value::Value};

#[derive(Default)]
pub(crate) struct Attributes(pub(crate) Vec<KeyValue>);

impl Attributes {
    pub(crate) fn text(&mut self, key: &str, text: impl Into<String>) {
        self.set(key, Value::StringValue(text.into()));
    }

    pub(crate) fn count(&mut self, key: &str, count: u64) {
        self.set(key, Value::IntValue(count.try_into().unwrap_or(i64::MAX)));
    }

    pub(crate) fn number(&mut self, key: &str, number: f64) {
        self.set(key, Value::DoubleValue(number));
    }

    pub(crate) fn list_of_one(&mut self, key: &str, text: &str) {
        let values = vec![AnyValue { value: Some(Value::StringValue(text.to_owned())) }];
        self.set(key, Value::ArrayValue(ArrayValue { values }));
    }

    /// Adds an attribute, in place of any earlier one with the same key.
    fn set(&mut self, key: &str, value: Value) {
        self.0.retain(|it| it.key != key);
        let value = Some(AnyValue { value: Some(value) });
        self.0.push(KeyValue { key: key.to_owned(), value, ..KeyValue::default() });
    }
}
