use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Result, StoreError};

/// JSON text that a store saves byte for byte and never interprets.
///
/// Key order, spacing, the spelling of numbers and escapes (including lone surrogates) are all
/// preserved. Whitespace around the value is dropped. Cloning is cheap.
///
/// # Examples
///
/// ```
/// use abide_store_api::Json;
///
/// let json = Json::parse(" [1.0,  2.50] ")?;
/// assert_eq!(json.as_str(), "[1.0,  2.50]");
/// assert_eq!(json.decode::<Vec<f64>>()?, [1.0, 2.5]);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Arc<RawValue>);

impl Json {
    /// Wraps `text` without reformatting it.
    ///
    /// # Errors
    ///
    /// Fails unless `text` is exactly one JSON value.
    pub fn parse(text: impl Into<String>) -> serde_json::Result<Self> {
        RawValue::from_string(text.into()).map(|raw| Self(raw.into()))
    }

    /// Serialises `value` as compact JSON.
    ///
    /// # Errors
    ///
    /// Fails if `value` cannot be represented as JSON.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(|raw| Self(raw.into()))
    }

    /// Deserialises the text as a `T`.
    ///
    /// # Errors
    ///
    /// Fails if the JSON does not have the shape of a `T`.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }

    /// Serialises the struct `value`, adding a first field `format` that records its format
    /// version.
    ///
    /// # Errors
    ///
    /// Fails if `value` cannot be represented as a JSON object.
    pub fn encode_versioned(value: &impl Serialize, format: u32) -> serde_json::Result<Self> {
        #[derive(Serialize)]
        struct Versioned<T> {
            format: u32,
            #[serde(flatten)]
            value: T,
        }

        Self::encode(&Versioned { format, value })
    }

    /// Deserialises an object that has a `format` field as a `T`.
    ///
    /// `place` names the object in error messages.
    ///
    /// # Errors
    ///
    /// Returns [`NewerFormat`](StoreError::NewerFormat) if `format` is greater than `supported`,
    /// regardless of the other fields. Returns [`Corrupt`](StoreError::Corrupt) if the object
    /// cannot be read for any other reason.
    pub fn decode_versioned<'a, T: Deserialize<'a>>(
        &'a self,
        supported: u32,
        place: impl fmt::Display,
    ) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let corrupt = |error| StoreError::corrupt(&place, error);
        let Versioned { format: found } = self.decode().map_err(corrupt)?;
        if found > supported {
            return Err(StoreError::NewerFormat { place: place.to_string(), found, supported });
        }
        self.decode().map_err(corrupt)
    }

    /// Returns the text as a [`RawValue`], so that a deserialiser need not validate it again.
    pub fn as_raw(&self) -> &RawValue {
        &self.0
    }

    /// Returns the JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }
}

/// The default value is `null`.
impl Default for Json {
    fn default() -> Self {
        Self(RawValue::NULL.to_owned().into())
    }
}

/// # Panics
///
/// Panics if an object's first key is `$serde_json::private::RawValue`, which `serde_json`
/// reserves. Use [`Json::encode`] for a value whose keys come from untrusted input.
impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Self {
        Self::encode(&value).expect("a JSON value can be written as JSON")
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Json {}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Asserts that `stored` is unchanged by being deserialised as a `T` and serialised again.
///
/// Use this in a test to pin the stored format of a record's body or an entry's value, so that
/// renaming or removing a field fails the test.
///
/// # Panics
///
/// Panics if `stored` is not a valid `T`, or if the round trip adds, drops or changes a field.
///
/// # Examples
///
/// ```
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Cursor {
///     until: u64,
/// }
///
/// abide_store_api::assert_reads_back::<Cursor>(serde_json::json!({ "until": 7 }));
/// ```
#[track_caller]
pub fn assert_reads_back<T: Serialize + serde::de::DeserializeOwned>(stored: serde_json::Value) {
    let read: T =
        serde_json::from_str(&stored.to_string()).expect("the stored JSON should deserialise");
    assert_eq!(serde_json::to_value(read).ok(), Some(stored));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Cursor {
        until: u64,
    }

    #[test]
    fn a_newer_format_is_distinguished_from_damage_whatever_its_fields() {
        let written = Json::encode_versioned(&Cursor { until: 7 }, 1).unwrap();
        assert_eq!(written.as_str(), r#"{"format":1,"until":7}"#);
        let read = |text| Json::parse(text).unwrap().decode_versioned::<Cursor>(1, "the cursor");
        assert_eq!(read(written.as_str()).unwrap(), Cursor { until: 7 });
        let newer = read(r#"{"format":2,"until":"noon"}"#);
        assert!(matches!(newer, Err(StoreError::NewerFormat { found: 2, supported: 1, .. })));
        for damaged in [r#"{"format":1,"until":"noon"}"#, r#"{"until":7}"#, "null"] {
            assert!(matches!(read(damaged), Err(StoreError::Corrupt { .. })), "{damaged}");
        }
    }
}
