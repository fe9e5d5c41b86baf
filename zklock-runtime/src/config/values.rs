//! Single values. Each is checked as it is read, so that its error carries its line.
//!
//! Serde's own messages quote a value of the wrong type. The messages here do not, as it may be a misplaced secret.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::names::check_identity;
use crate::time::Wait;

const LONGEST_DURATION: Duration = Duration::from_secs(24 * 3600);

/// A string. A key that is left blank, as YAML allows, gives an empty one.
pub(super) struct Text(pub(super) String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Option::<String>::deserialize(deserializer).map_err(ask_for_quotes)?;
        Ok(Self(text.unwrap_or_default()))
    }
}

/// A string, or a list of strings.
pub(super) struct Strings(pub(super) Vec<String>);

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            One(String),
            List(Vec<String>),
        }

        match Written::deserialize(deserializer).map_err(ask_for_quotes)? {
            Written::One(text) => Ok(Self(vec![text])),
            Written::List(list) => Ok(Self(list)),
        }
    }
}

/// Formats without quotes, such as figment's variables, turn text that is all digits into a number. It cannot be turned
/// back, since `007` has become 7.
fn ask_for_quotes<E: Error>(_: E) -> E {
    E::custom("this value must be text; put it in quotes, also inside a variable, as in NAME='\"007\"'")
}

/// A value that has to be a table.
#[derive(Clone, Debug)]
pub(super) struct Table<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TableVisitor(PhantomData)).map(Self)
    }
}

struct TableVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TableVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table with keys of its own, such as `[clients.default]` or `[clients.default.digest]`")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<T, E> {
        Err(E::invalid_type(Unexpected::Other("a single value"), &self))
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<T, E> {
        self.visit_str("")
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<T, E> {
        self.visit_str("")
    }
}

/// A string, or a whole number as its digits.
fn text_or_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "this value must be text in quotes, or a whole number")]
    enum Written {
        Text(String),
        Number(i64),
    }

    match Written::deserialize(deserializer)? {
        Written::Text(text) => Ok(text),
        Written::Number(number) => Ok(number.to_string()),
    }
}

pub(super) fn session_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    let count = text_or_number(deserializer)?.trim().parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| D::Error::custom("`max_sessions` must be a nonzero whole number, at most 255"))
}

#[derive(Clone, Debug)]
pub(super) struct Identity(pub(super) String);

impl<'de> Deserialize<'de> for Identity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = text_or_number(deserializer)?;
        check_identity(&text).map_err(D::Error::custom)?;
        Ok(Self(text))
    }
}

/// A duration with a unit, or `"forever"`.
pub(super) fn wait<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Wait, D::Error> {
    const NOT_TEXT: &str = "write a duration in quotes and with a unit, such as \"500ms\", \"20s\" or \"2m\"";
    // Text may come from a variable, where quotes would be part of the value.
    const REMEDY: &str = "write a number with a unit, such as 500ms, 20s or 2m";
    let text = String::deserialize(deserializer).map_err(|_| D::Error::custom(NOT_TEXT))?;
    match text.trim() {
        "forever" => Ok(Wait::Forever),
        text if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") => {
            let minutes = text.replace('M', "m");
            Err(D::Error::custom(format!("in {text:?}, `M` would mean months; for minutes write {minutes:?}")))
        }
        text => humantime::parse_duration(text)
            .map(Wait::AtMost)
            .map_err(|_| D::Error::custom(format!("{text:?} is not a duration; {REMEDY}"))),
    }
}

pub(super) fn positive_duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match wait(deserializer)? {
        Wait::AtMost(span) if (Duration::from_millis(1)..=LONGEST_DURATION).contains(&span) => Ok(span),
        _ => Err(D::Error::custom("this duration must be from \"1ms\" to \"24h\"")),
    }
}

pub(super) fn lock_delay<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match wait(deserializer)? {
        Wait::AtMost(delay) if delay <= LONGEST_DURATION => Ok(delay),
        _ => Err(D::Error::custom("`lock_delay` must be from \"0s\" to \"24h\"")),
    }
}
