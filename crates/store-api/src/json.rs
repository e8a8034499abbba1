use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Result, StoreError};

/// JSON text that a store keeps byte for byte and never looks into.
///
/// Key order, spacing, number spelling and escapes (a lone surrogate's too) all survive. White
/// space around the value is not part of it. Cloning is cheap.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Arc<RawValue>);

impl Json {
    /// Wraps `text`, which must be one JSON value.
    pub fn parse(text: impl Into<String>) -> serde_json::Result<Self> {
        RawValue::from_string(text.into()).map(|raw| Self(raw.into()))
    }

    /// Writes `value` as compact JSON.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(value).map(|raw| Self(raw.into()))
    }

    /// Reads the text as a `T`.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_str())
    }

    /// Writes the fields of `value`, which must be a struct, after a `format` that says which
    /// version of them this is.
    pub fn encode_versioned(value: &impl Serialize, format: u32) -> serde_json::Result<Self> {
        #[derive(Serialize)]
        struct Versioned<T> {
            format: u32,
            #[serde(flatten)]
            value: T,
        }

        Self::encode(&Versioned { format, value })
    }

    /// Reads an object that has a `format` as a `T`. Errors name it as `place`.
    ///
    /// One later than `supported` is a [`NewerFormat`](StoreError::NewerFormat), whatever its other
    /// fields are. Any other that cannot be read is [`Corrupt`](StoreError::Corrupt).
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

    /// The text, for a deserializer that need not check it again.
    pub fn as_raw(&self) -> &RawValue {
        &self.0
    }

    /// The text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }
}

/// `null`.
impl Default for Json {
    fn default() -> Self {
        Self(RawValue::NULL.to_owned().into())
    }
}

/// # Panics
/// If an object's first key is `$serde_json::private::RawValue`, which `serde_json` reserves. Use
/// [`Json::encode`] for a value whose keys come from outside.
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

/// For the tests that pin a stored format: panics unless a `T` keeps all of `stored`.
#[doc(hidden)]
#[track_caller]
pub fn assert_reads_back<T: Serialize + serde::de::DeserializeOwned>(stored: serde_json::Value) {
    let read: T = serde_json::from_str(&stored.to_string()).expect("it should be readable");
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
    fn a_newer_format_is_told_from_damage_whatever_its_fields() {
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
