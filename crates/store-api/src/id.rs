//! Names and counters, each a type of its own.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// Any string of up to [`MAX_ID_BYTES`](crate::limits::MAX_ID_BYTES), ordered bytewise.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.into())
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id.into())
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name!(
    /// Names a tree. It is spelled as the id of the tree's root agent.
    TreeId
);
name!(
    /// Names an agent, uniquely in the store.
    AgentId
);
name!(
    /// Names a run, uniquely in the store.
    RunId
);
name!(
    /// Names a blob, uniquely in its tree.
    BlobId
);

impl TreeId {
    /// The agent at the root of this tree.
    pub fn root(&self) -> AgentId {
        AgentId(self.0.clone())
    }
}

impl AgentId {
    /// The tree that this agent is the root of, if it is a root.
    pub fn as_tree(&self) -> TreeId {
        TreeId(self.0.clone())
    }
}

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            /// The value before the first.
            pub const ZERO: Self = Self(0);

            /// The value after this one.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

counter!(
    /// An event's place in its tree, from 1. A number is never used twice in one tree.
    Seq
);
counter!(
    /// The count of commits to one tree, or to the entries.
    ///
    /// A record's version is the revision that last wrote it. Revisions belong to one store: a
    /// copy of a tree has its own.
    Revision
);

macro_rules! token {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// Written as 16 hex digits, since not every JSON reader keeps 64 bits of a number.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl $name {
            /// A fresh value.
            ///
            /// # Panics
            /// If the operating system has no source of randomness.
            pub fn random() -> Self {
                Self(getrandom::u64().expect("the operating system provides randomness"))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(hex: &str) -> Result<Self, Self::Err> {
                u64::from_str_radix(hex, 16).map(Self)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

token!(
    /// Lets a store tell a retried commit from a new one.
    CommitId
);
token!(
    /// Proves that a commit comes from a tree's present owner.
    ///
    /// Fences are random and compared for equality, so one cannot come back into force when a tree
    /// is deleted and made again, or restored from a backup.
    Fence
);
