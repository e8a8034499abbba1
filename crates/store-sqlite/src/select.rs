//! Builds a listing's SQL from the filters that are set. Values are always bound as parameters.

use abide_store_api::{Page, Result};
use rusqlite::{Row, params_from_iter, types::Value};

use crate::db::Db;

/// The conditions of a query, with their parameters.
#[derive(Default)]
pub(crate) struct Filter {
    conditions: String,
    params: Vec<Value>,
}

impl Filter {
    /// Adds `condition`, which has a `?` for each of `params`.
    pub(crate) fn require(&mut self, condition: &str, params: impl IntoIterator<Item = Value>) {
        self.conditions += if self.conditions.is_empty() { " WHERE " } else { " AND " };
        self.conditions += condition;
        self.params.extend(params);
    }

    /// Adds `condition`, which has one `?`, if `value` is set.
    pub(crate) fn given(&mut self, condition: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.require(condition, [text(value)]);
        }
    }

    /// Reads the first page of the rows of `select` that match the conditions, sorted by `order`.
    pub(crate) fn page<T>(
        mut self,
        db: &Db,
        select: &str,
        order: &str,
        limit: Option<usize>,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Page<T>> {
        let sql = format!("{select}{} ORDER BY {order} LIMIT ?", self.conditions);
        self.params.push(Value::Integer(Page::<T>::capacity(limit) as i64 + 1));
        db.rows(&sql, params_from_iter(self.params), read, |rows| Page::take(rows, limit))
    }
}

pub(crate) fn text(value: impl ToString) -> Value {
    Value::Text(value.to_string())
}
