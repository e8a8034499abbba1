//! Converts values to and from their column representations.

use std::borrow::Cow;

use abide_store_api::{Json, Result, StoreError};
use tokio_postgres::{Row, types::FromSql};

/// Escapes an id or label for a `text` column, which cannot contain NUL.
///
/// Byte 0 becomes the bytes 1 1, and byte 1 becomes 1 2. This preserves both ordering and prefixes.
pub(crate) fn escape(label: &str) -> Cow<'_, str> {
    if label.contains(['\0', '\x01']) {
        label.replace('\x01', "\x01\x02").replace('\0', "\x01\x01").into()
    } else {
        label.into()
    }
}

/// Reverses [`escape`].
pub(crate) fn unescape(text: &str) -> String {
    let mut label = String::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(char) = chars.next() {
        label.push(if char == '\x01' && chars.next() == Some('\x01') { '\0' } else { char });
    }
    label
}

/// Returns the smallest string that sorts after every string starting with `prefix`, if one exists.
pub(crate) fn prefix_end(prefix: &str) -> Option<String> {
    let mut end = prefix.trim_end_matches(char::MAX).to_owned();
    let last = end.pop()?;
    end.extend((last..=char::MAX).nth(1));
    Some(end)
}

/// Converts a counter to `bigint`, saturating at the maximum.
///
/// No stored counter is near the maximum, so a saturated value still compares correctly.
pub(crate) fn counter(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Reads columns by name. A column that was altered by hand causes an error rather than a panic.
pub(crate) trait Columns {
    fn value<'a, T: FromSql<'a>>(&'a self, column: &str) -> Result<T>;

    fn label<T: From<String>>(&self, column: &str) -> Result<T> {
        Ok(unescape(self.value(column)?).into())
    }

    fn optional_label<T: From<String>>(&self, column: &str) -> Result<Option<T>> {
        Ok(self.value::<Option<&str>>(column)?.map(|text| unescape(text).into()))
    }

    fn counter(&self, column: &str) -> Result<u64> {
        self.value(column).map(i64::cast_unsigned)
    }

    fn json(&self, column: &str, place: impl FnOnce() -> String) -> Result<Json> {
        Json::parse(self.value::<String>(column)?).map_err(|error| {
            StoreError::corrupt(place(), format_args!("its {column} is not JSON: {error}"))
        })
    }
}

impl Columns for Row {
    fn value<'a, T: FromSql<'a>>(&'a self, column: &str) -> Result<T> {
        self.try_get(column)
            .map_err(|error| StoreError::corrupt(format_args!("Postgres column {column}"), error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_keeps_labels_their_order_and_their_prefixes() {
        let chars = ["", "\0", "\x01", "\x02", "a", "\u{d7ff}", "\u{e000}", "\u{10ffff}"];
        let labels: Vec<_> = chars.iter().flat_map(|a| chars.map(|b| format!("{a}{b}"))).collect();
        for a in &labels {
            assert_eq!(unescape(&escape(a)), *a);
            assert!(!escape(a).contains('\0'));
            let end = prefix_end(&escape(a));
            for b in &labels {
                assert_eq!(escape(a).cmp(&escape(b)), a.cmp(b));
                let within =
                    escape(b) >= escape(a) && end.as_ref().is_none_or(|e| *escape(b) < **e);
                assert_eq!(within, b.starts_with(a), "{a:?} {b:?}");
            }
        }
    }
}
