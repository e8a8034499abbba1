//! Assembles tool calls from streamed fragments.
//!
//! OpenAI identifies each call by an index. Compatible servers may omit the index or always send 0,
//! and may omit, reuse or repeat ids and names. This module therefore uses the index, id, name and
//! arguments together to decide which call a fragment belongs to.

use abide_core::ToolCall;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{
    api::read_call,
    json::{Object, ValueExt},
};

#[derive(Default)]
pub(super) struct Calls(Vec<Fragment>);

/// One fragment of a call, or all of a call's fragments so far merged together.
struct Fragment {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    other_fields: Object,
}

impl Calls {
    pub(super) fn add_fragment(&mut self, fragment: &Value) {
        let next = Fragment::read(fragment);
        let in_slot = |call: &Fragment| next.index.is_none() || call.index == next.index;
        let by_id = self.0.iter().rposition(|call| in_slot(call) && call.has_id_of(&next));
        match by_id.or_else(|| self.0.iter().rposition(in_slot)) {
            Some(at) if self.0[at].is_continued_by(&next) => self.0[at].extend(next),
            _ => self.0.push(next),
        }
    }

    /// Adds a complete call, from a response that was not streamed.
    pub(super) fn add_whole(&mut self, call: &Value) {
        self.0.push(Fragment { index: Some(self.0.len() as u64), ..Fragment::read(call) });
    }

    pub(super) fn finish(mut self) -> impl Iterator<Item = ToolCall> {
        self.0.dedup_by(|later, earlier| later.is_duplicate_of(earlier));
        self.0
            .into_iter()
            .map(|call| read_call(&call.id, &call.name, &call.arguments.into(), call.other_fields))
    }
}

impl Fragment {
    fn read(fragment: &Value) -> Self {
        let mut other_fields = fragment.without(&["index", "id", "type", "function"]);
        other_fields.retain(|_, value| !value.is_null());
        Self {
            index: fragment["index"].as_u64(),
            id: fragment["id"].text().to_owned(),
            name: fragment["function"]["name"].text().to_owned(),
            arguments: match &fragment["function"]["arguments"] {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                object => object.to_string(),
            },
            other_fields,
        }
    }

    fn has_id_of(&self, other: &Self) -> bool {
        !self.id.is_empty() && self.id == other.id
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        let has_new_id = !self.id.is_empty() && !next.id.is_empty() && self.id != next.id;
        if self.name.is_empty() || next.name.is_empty() {
            // A fragment with a new id and no arguments starts a new call. If it has arguments,
            // assume that the server generates a new id for each chunk.
            return !(has_new_id && next.arguments.is_empty());
        }
        // A fragment with a name starts a new call, unless the server repeats the name every time.
        let is_bare_opening = next.id.is_empty() && next.arguments.is_empty();
        !(has_new_id || self.name != next.name || is_bare_opening || self.has_all_arguments())
    }

    fn has_all_arguments(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn extend(&mut self, next: Self) {
        if self.id.is_empty() {
            self.id = next.id;
        }
        if self.name.is_empty() {
            self.name = next.name;
        }
        self.arguments.push_str(&next.arguments);
        self.other_fields.extend(next.other_fields);
    }

    /// Returns whether this fragment only repeats `call`, as some servers do at the end of a
    /// stream. The duplicate must be dropped so that the tool does not run twice.
    fn is_duplicate_of(&self, call: &Self) -> bool {
        self.has_id_of(call)
            && (self.index, &self.name) == (call.index, &call.name)
            && (self.arguments.is_empty() || self.arguments == call.arguments)
    }
}
