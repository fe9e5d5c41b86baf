//! Single values. Each is checked as it is read, so that its error carries its line.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::lock::Wait;
use crate::path;
use crate::queue::REVOKE;

/// Serde's messages quote a value of the wrong type. These leave it out, as it may be a misplaced secret.
macro_rules! refuse_without_quoting {
    ($($method:ident($type:ty) $what:literal),*) => {$(
        fn $method<E: Error>(self, _: $type) -> Result<Self::Value, E> {
            Err(E::invalid_type(Unexpected::Other($what), &self))
        }
    )*};
}

/// A table.
#[derive(Clone, Debug, Default)]
pub(super) struct Table<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Table<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Expect<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Expect<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table with keys of its own, such as `[clients.default]` or `[clients.default.digest]`")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }

            refuse_without_quoting!(visit_str(&str) "a string", visit_i64(i64) "a number", visit_u64(u64) "a number");
        }

        deserializer.deserialize_any(Expect(PhantomData)).map(Self)
    }
}

/// A string, or a list of strings.
pub(super) struct Strings(pub(super) Vec<String>);

impl<'de> Deserialize<'de> for Strings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Expect;

        impl<'de> Visitor<'de> for Expect {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in quotes")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(vec![text.to_owned()])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| list.next_element().transpose()).collect()
            }

            refuse_without_quoting!(
                visit_i64(i64) "a number", visit_u64(u64) "a number", visit_f64(f64) "a number",
                visit_i128(i128) "a number", visit_u128(u128) "a number"
            );
        }

        deserializer.deserialize_any(Expect).map(Self)
    }
}

/// A positive duration with a unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span(pub(super) Duration);

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Wait, D::Error> {
    const REMEDY: &str = "write a duration in quotes and with a unit, such as \"500ms\", \"20s\" or \"2m\"";
    let text = String::deserialize(deserializer).map_err(|_| D::Error::custom(REMEDY))?;
    match text.trim() {
        "forever" => Ok(Wait::Forever),
        text => humantime::parse_duration(text)
            .map(Wait::AtMost)
            .map_err(|_| D::Error::custom(format!("{text:?} is not a duration; {REMEDY}"))),
    }
}

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        duration(deserializer)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const RANGE: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
        match duration(deserializer)? {
            Wait::AtMost(span) if RANGE.contains(&span) => Ok(Self(span)),
            _ => Err(D::Error::custom("this duration must be from \"1ms\" to \"24h\"")),
        }
    }
}

/// A chroot or a namespace: empty, or a path with a slash before each segment.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(try_from = "String")]
pub(crate) struct Prefix(pub(super) String);

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let path = match text.trim().trim_matches('/') {
            "" => return Ok(Self::default()),
            inner => format!("/{inner}"),
        };
        match path::parse(&path) {
            Ok(parsed) if *parsed == path => Ok(Self(path)),
            _ => Err(format!("{text:?} is not a ZooKeeper path; write one such as \"billing\" or \"teams/billing\"")),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Identity(pub(super) String);

impl TryFrom<String> for Identity {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_readable =
            (1..=256).contains(&text.len()) && !text.contains(char::is_control) && text.as_bytes() != REVOKE;
        is_readable
            .then_some(Self(text))
            .ok_or("`identity` must be 1 to 256 bytes of readable text, and not `__REVOKE__`")
    }
}
