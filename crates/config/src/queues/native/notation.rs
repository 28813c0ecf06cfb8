//! Values as Triply's TOML writes them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use triply_proto::v1::{Acl, Amount, PlacementFallback, QueueOrdering, SchedulingPolicy};
use triply_state::queues::{Percent, WHOLE};

use crate::values;

/// A type that the file holds as `$written`.
macro_rules! notation {
    ($name:ident($inner:ty) as $written:ty = $via:literal, $read:expr, $write:expr) => {
        #[derive(Clone, Serialize, Deserialize)]
        #[serde(try_from = $via, into = $via)]
        pub struct $name(pub $inner);

        impl TryFrom<$written> for $name {
            type Error = String;

            fn try_from(written: $written) -> Result<Self, String> {
                $read(written).map(Self)
            }
        }

        impl From<$name> for $written {
            fn from(value: $name) -> Self {
                $write(value.0)
            }
        }
    };
}

notation!(Number(u64) as f64 = "f64", values::millionths, |ppm| ppm as f64 / WHOLE as f64);
notation!(Ratio(u64) as String = "String", read_ratio, |ppm| Percent(ppm).to_string());
notation!(Limit(Option<u64>) as String = "String", read_limit, write_limit);
notation!(Millis(u64) as String = "String", read_millis, write_millis);
notation!(Quantity(Amount) as String = "String", read_amount, write_amount);
notation!(Size(Amount) as String = "String", read_size, write_amount);
notation!(People(Acl) as Vec<String> = "Vec<String>", read_people, write_people);
notation!(Packs(bool) as String = "String", read_placement, write_placement);

const UNLIMITED: &str = "unlimited";

fn read_ratio(text: String) -> Result<u64, String> {
    match text.trim().ends_with('%') {
        true => values::percent(&text),
        false => Err(format!("{text:?} is not a percentage; write one such as \"25%\"")),
    }
}

fn read_limit(text: String) -> Result<Option<u64>, String> {
    if text.trim().eq_ignore_ascii_case(UNLIMITED) { Ok(None) } else { read_ratio(text).map(Some) }
}

fn write_limit(ppm: Option<u64>) -> String {
    ppm.map_or(UNLIMITED.to_owned(), |ppm| Percent(ppm).to_string())
}

fn read_millis(text: String) -> Result<u64, String> {
    triply_text::duration::parse(&text).map(|duration| duration.as_millis() as u64)
}

fn write_millis(ms: u64) -> String {
    humantime::format_duration(Duration::from_millis(ms)).to_string()
}

fn read_placement(text: String) -> Result<bool, String> {
    values::choice(&text, &[("spread", false), ("pack", true)])
}

fn write_placement(packs: bool) -> String {
    if packs { "pack" } else { "spread" }.to_owned()
}

fn read_amount(text: String) -> Result<Amount, String> {
    values::amount(&text)
}

fn read_size(text: String) -> Result<Amount, String> {
    values::absolute(&text)
}

fn write_amount(amount: Amount) -> String {
    values::write_amount(&amount)
}

/// `["ann", "@ops"]` is a user and a group, and `["*"]` is everyone.
fn read_people(names: Vec<String>) -> Result<Acl, String> {
    let mut acl = Acl::default();
    for name in names.iter().map(|name| name.trim()) {
        match name.strip_prefix('@') {
            Some(group) => acl.groups.push(group.to_owned()),
            None if name == "*" => acl.everyone = true,
            None => acl.users.push(name.to_owned()),
        }
    }
    Ok(acl)
}

fn write_people(acl: Acl) -> Vec<String> {
    let groups = acl.groups.iter().map(|group| format!("@{group}"));
    acl.everyone.then(|| "*".to_owned()).into_iter().chain(acl.users).chain(groups).collect()
}

/// A protobuf enumeration, written as one of a few words.
macro_rules! words {
    ($name:ident for $proto:ident: $($word:literal = $variant:ident),*) => {
        notation!(
            $name($proto) as String = "String",
            |text: String| values::choice(&text, &[$(($word, $proto::$variant)),*]),
            |value| {
                let words = [$(($word, $proto::$variant)),*];
                words.iter().find(|(_, each)| *each == value).map_or("", |(word, _)| *word).to_owned()
            }
        );
    };
}

words!(Policy for SchedulingPolicy: "capacity" = Capacity, "fair" = Fair, "fifo" = Fifo);
words!(Ordering for QueueOrdering: "fifo" = Fifo, "fair" = Fair, "drf" = Drf);
words!(Fallback for PlacementFallback: "skip" = Skip, "reject" = Reject, "default" = DefaultQueue);
