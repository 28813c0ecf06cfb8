//! The messages' ids as text. `triply-model` says how they are written.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use triply_model::{self as model, ParseIdError};

use crate::{store, v1};

impl v1::ApplicationId {
    pub fn attempt(self, number: u32) -> v1::AttemptId {
        v1::AttemptId { application: self, number }
    }
}

impl v1::AttemptId {
    pub fn container(self, epoch: u32, serial: u64) -> v1::ContainerId {
        model::AttemptId::from(self).container(epoch, serial).into()
    }
}

impl v1::ContainerId {
    pub fn application(self) -> v1::ApplicationId {
        self.attempt.application
    }

    /// Counts an attempt's containers, from 1.
    pub fn serial(self) -> u64 {
        model::ContainerId::from(self).serial()
    }
}

macro_rules! read_and_written_as_text {
    ($($id:ident),*) => {$(
        impl fmt::Display for v1::$id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                model::$id::from(self).fmt(f)
            }
        }

        impl fmt::Display for store::$id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                model::$id::from(self).fmt(f)
            }
        }

        impl FromStr for v1::$id {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                text.parse::<model::$id>().map(Self::from)
            }
        }

        impl Serialize for v1::$id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for v1::$id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

read_and_written_as_text!(ApplicationId, AttemptId, ContainerId, NodeId);
