//! A statement with its parameters.

use std::{borrow::Cow, fmt::Write};

use serde_json::Value;
use tokio_postgres::types::{ToSql, Type};

use crate::value::escape;

/// A statement that is safe to send twice. It names the default schema, whichever is in use.
#[derive(Debug, Default)]
pub(crate) struct Request<'a> {
    pub(crate) sql: String,
    values: Vec<Box<dyn ToSql + Send + Sync + 'a>>,
    pub(crate) types: Vec<Type>,
    placeholders: usize,
    /// Roughly how much it sends, reads or goes through, which earns it more time.
    pub(crate) work_bytes: usize,
    /// Whether it may already have taken effect by another way.
    pub(crate) in_doubt: bool,
    /// Whether it is sent as plain text, to run as one transaction that needs no more from us.
    pub(crate) is_script: bool,
}

impl<'a> Request<'a> {
    pub(crate) fn new(sql: &str) -> Self {
        Self::default().sql(sql)
    }

    /// Statements that take no parameters and give no rows.
    pub(crate) fn script(sql: String) -> Self {
        Self { sql, is_script: true, ..Self::default() }
    }

    /// Adds text, in which each `?` stands for the next parameter.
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

    /// Gives the next parameter.
    pub(crate) fn bind<T: Param + 'a>(mut self, value: T) -> Self {
        self.values.push(Box::new(value));
        self.types.push(T::TYPE);
        self
    }

    /// Gives an id or label as the next parameter.
    pub(crate) fn label(self, label: &'a str) -> Self {
        self.bind(escape(label))
    }

    /// Requires `column` to be `label`, if there is one.
    pub(crate) fn filter(self, column: &str, label: Option<&'a str>) -> Self {
        self.when(label, |it, label| it.sql(" AND ").sql(column).sql(" = ?").label(label))
    }

    /// Goes on with `then` if there is a `value`.
    pub(crate) fn when<T>(self, value: Option<T>, then: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => then(self, value),
            None => self,
        }
    }

    pub(crate) fn work_bytes(self, work_bytes: usize) -> Self {
        Self { work_bytes, ..self }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &(dyn ToSql + Sync)> {
        self.values.iter().map(|value| &**value as _)
    }
}

/// A value whose Postgres type is known, so that the server need not be asked for it.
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
    Vec<Cow<'_, str>> => TEXT_ARRAY,
    Vec<Option<Cow<'_, str>>> => TEXT_ARRAY,
    Vec<&[u8]> => BYTEA_ARRAY,
}
