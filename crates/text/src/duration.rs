//! Lengths of time such as `250ms`, `60s` or `1h 30m`, for `#[serde(with = "…::duration")]`.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de};

/// Low enough that adding a duration to any clock cannot overflow.
const MAX: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

/// Also serves as a clap `value_parser`.
pub fn parse(text: &str) -> Result<Duration, String> {
    // To `humantime`, `5M` is five months, which nobody means.
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(duration) if duration <= MAX => Ok(duration),
        Ok(_) => Err(format!("{text:?} is too long; the limit is 100 years")),
        Err(_) => Err(format!(
            "{text:?} is not a length of time; write a number and a unit, such as 250ms, 60s or 2h"
        )),
    }
}

pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_duration(*duration))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    // A bare number could be Hadoop's milliseconds or anyone else's seconds.
    let text = String::deserialize(deserializer).map_err(|_| {
        de::Error::custom("a length of time needs quotes and a unit, such as \"250ms\" or \"60s\"")
    })?;
    parse(&text).map_err(de::Error::custom)
}

/// The same for an `Option<Duration>`; use it with `#[serde(default)]`.
pub mod option {
    use super::{Deserializer, Duration, Serializer};

    pub fn serialize<S: Serializer>(
        duration: &Option<Duration>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        match duration {
            Some(duration) => super::serialize(duration, serializer),
            None => serializer.serialize_none(),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Duration>, D::Error> {
        super::deserialize(deserializer).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_required_and_case_does_not_matter() {
        for text in ["5m", "5M", " 300 s ", "5 minutes", "4m 60s"] {
            assert_eq!(parse(text), Ok(Duration::from_secs(300)), "{text}");
        }
        for text in ["300", "", "-5s", "soon", "500years"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
