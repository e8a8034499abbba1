//! A builder for an SQL statement and its parameters.

use std::{borrow::Cow, fmt::Write};

use serde_json::Value;
use tokio_postgres::types::{ToSql, Type};

use crate::value::escape;

/// A statement that is safe to send twice.
///
/// Its SQL uses the default schema name, which is replaced with the configured one when it is sent.
#[derive(Debug, Default)]
pub(crate) struct Request<'a> {
    pub(crate) sql: String,
    values: Vec<Box<dyn ToSql + Send + Sync + 'a>>,
    pub(crate) types: Vec<Type>,
    placeholders: usize,
    /// An estimate of the bytes that the statement sends, reads or scans, which extends its
    /// timeout.
    pub(crate) work_bytes: usize,
    /// The size of the data that the request carries.
    pub(crate) sent_bytes: usize,
    /// The most data that the response is expected to carry.
    pub(crate) read_bytes: usize,
    /// Whether the request may already have been applied through another path.
    pub(crate) in_doubt: bool,
    /// Whether the SQL is sent as a simple query, which runs as one transaction without further
    /// messages from the client.
    pub(crate) is_script: bool,
    /// Whether the request may share a connection with others that start at the same time.
    pub(crate) is_pipelined: bool,
    /// Whether a table that does not exist counts as having no rows.
    pub(crate) allows_missing_table: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn new(sql: &str) -> Self {
        Self::default().sql(sql)
    }

    /// Creates a request from statements that take no parameters and return no rows.
    pub(crate) fn script(sql: String) -> Self {
        Self { sql, is_script: true, ..Self::default() }
    }

    /// Appends SQL text, in which each `?` stands for the next parameter.
    pub(crate) fn sql(mut self, sql: &str) -> Self {
        for (i, part) in sql.split('?').enumerate() {
            if i > 0 {
                self.placeholders += 1;
                write!(self.sql, "${}", self.placeholders).expect("a string takes any text");
            }
            self.sql.push_str(part);
        }
        self
    }

    /// Binds the next parameter.
    pub(crate) fn bind<T: Param + 'a>(mut self, value: T) -> Self {
        self.values.push(Box::new(value));
        self.types.push(T::TYPE);
        self
    }

    /// Escapes an id or label, and binds it as the next parameter.
    pub(crate) fn label(self, label: &str) -> Self {
        self.bind(escape(label).into_owned())
    }

    /// Adds the condition that `column` equals `label`, if `label` is set.
    pub(crate) fn filter(self, column: &str, label: Option<&str>) -> Self {
        self.when(label, |it, label| it.sql(" AND ").sql(column).sql(" = ?").label(label))
    }

    /// Applies `then` to the request if `value` is set.
    pub(crate) fn when<T>(self, value: Option<T>, then: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => then(self, value),
            None => self,
        }
    }

    pub(crate) fn work_bytes(self, work_bytes: usize) -> Self {
        Self { work_bytes, ..self }
    }

    pub(crate) fn sent_bytes(self, sent_bytes: usize) -> Self {
        Self { sent_bytes, ..self }
    }

    pub(crate) fn read_bytes(self, read_bytes: usize) -> Self {
        Self { read_bytes, ..self }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &(dyn ToSql + Sync)> {
        self.values.iter().map(|value| &**value as _)
    }
}

/// A value whose Postgres type is known in advance, which saves asking the server for it.
pub(crate) trait Param: ToSql + Send + Sync {
    const TYPE: Type;
}

impl<T: Param> Param for Option<T> {
    const TYPE: Type = T::TYPE;
}

macro_rules! params {
    ($($rust:ty => $postgres:ident),* $(,)?) => {
        $(impl Param for $rust { const TYPE: Type = Type::$postgres; })*
    };
}

params! {
    i64 => INT8,
    &str => TEXT,
    Cow<'_, str> => TEXT,
    String => TEXT,
    Value => JSONB,
    Vec<i64> => INT8_ARRAY,
    Vec<&str> => TEXT_ARRAY,
    Vec<String> => TEXT_ARRAY,
    Vec<Cow<'_, str>> => TEXT_ARRAY,
    Vec<Option<Cow<'_, str>>> => TEXT_ARRAY,
    Vec<&[u8]> => BYTEA_ARRAY,
}
