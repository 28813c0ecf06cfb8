//! Sizes. Every unit is binary, as in Hadoop and the JVM: `4g`, `4 GB` and `4 GiB` are the same.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MIB: u64 = 1 << 20;
const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// A number of bytes. A bare number is bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSize(pub u64);

/// An amount of memory in MiB, rounded up. A bare number is MiB, as in YARN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Memory(pub u64);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SizeError {
    #[error("{0:?} is not a size; write a number and a unit, such as 512m, 1.5g or 4 GiB")]
    Malformed(String),
    #[error("{0:?} is too large; the limit is 8192 PiB")]
    TooLarge(String),
}

impl ByteSize {
    pub const fn kib(count: u64) -> Self {
        Self(count << 10)
    }

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    pub const fn gib(count: u64) -> Self {
        Self(count << 30)
    }
}

fn parse_bytes(text: &str, bare_unit: u64) -> Result<u64, SizeError> {
    let malformed = || SizeError::Malformed(text.to_owned());
    let number = text.trim().trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match text.trim()[number.len()..].to_ascii_lowercase().as_str() {
        "" => bare_unit,
        "b" => 1,
        "k" | "kb" | "ki" | "kib" => 1 << 10,
        "m" | "mb" | "mi" | "mib" => 1 << 20,
        "g" | "gb" | "gi" | "gib" => 1 << 30,
        "t" | "tb" | "ti" | "tib" => 1 << 40,
        "p" | "pb" | "pi" | "pib" => 1 << 50,
        _ => return Err(malformed()),
    };
    let number: f64 = number.trim().parse().ok().filter(|n| *n >= 0.0).ok_or_else(malformed)?;
    let bytes = (number * unit as f64).ceil();
    if bytes > i64::MAX as f64 {
        return Err(SizeError::TooLarge(text.to_owned()));
    }
    Ok(bytes as u64)
}

/// Uses the largest unit that loses nothing, so that the text parses back to the same size.
fn write_exactly(f: &mut fmt::Formatter<'_>, mut count: u64, mut unit: usize) -> fmt::Result {
    while count != 0 && count.is_multiple_of(1024) && unit + 1 < UNITS.len() {
        count /= 1024;
        unit += 1;
    }
    f.pad(&format!("{count} {}", UNITS[unit]))
}

fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err = SizeError>>(
    deserializer: D,
) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a size, such as \"512m\" or \"4 GiB\"")]
    enum Written {
        Number(u64),
        Text(String),
    }
    let text = match Written::deserialize(deserializer)? {
        Written::Number(number) => number.to_string(),
        Written::Text(text) => text,
    };
    text.parse().map_err(serde::de::Error::custom)
}

impl FromStr for ByteSize {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        parse_bytes(text, 1).map(Self)
    }
}

impl FromStr for Memory {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Self, SizeError> {
        parse_bytes(text, MIB).map(|bytes| Self(bytes.div_ceil(MIB)))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_exactly(f, self.0, 0)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_exactly(f, self.0, 2)
    }
}

impl Serialize for ByteSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

impl<'de> Deserialize<'de> for Memory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_as_people_write_it() {
        for text in ["4g", "4G", " 4 GiB ", "4gb", "4Gi", "4096", "4096m", "4.0g"] {
            assert_eq!(text.parse(), Ok(Memory(4096)), "{text}");
        }
        assert_eq!("1.3g".parse(), Ok(Memory(1332)));
        assert_eq!("4096".parse(), Ok(ByteSize::kib(4)));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "g", "-1g", "4 cores", "1,5g", "1,024", "NaN", "inf", "4 g b", "四g"] {
            assert_eq!(text.parse::<Memory>(), Err(SizeError::Malformed(text.into())));
        }
        assert!(matches!("99999999999t".parse::<Memory>(), Err(SizeError::TooLarge(_))));
    }

    #[test]
    fn printing_loses_nothing() {
        assert_eq!(Memory(8192).to_string(), "8 GiB");
        for count in [0, 1, 1023, 1024, 1536, 1 << 31] {
            assert_eq!(Memory(count).to_string().parse(), Ok(Memory(count)));
            assert_eq!(ByteSize(count).to_string().parse(), Ok(ByteSize(count)));
        }
    }
}
