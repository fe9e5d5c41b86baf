//! Reads the value of `timeout`, `hold_at_most`, `lock_delay` or `once_per`.

use std::time::Duration;

use syn::{Expr, Result};

use crate::arguments::{Argument, string_literal};

pub(crate) enum Limit<'a> {
    Forever,
    Fixed(Duration),
    /// An expression of type `Duration`, evaluated at each call.
    Computed(&'a Expr),
}

impl<'a> Limit<'a> {
    pub(crate) fn timeout(argument: &'a Argument) -> Result<Self> {
        Self::read(argument, r#""500ms", "5s", "1m 30s" or "forever""#)
    }

    pub(crate) fn hold_at_most(argument: &'a Argument) -> Result<Self> {
        match Self::read(argument, r#""500ms", "5s" or "1m 30s""#)? {
            Self::Forever => Err(argument.error("there is no limit by default; remove `hold_at_most`")),
            Self::Fixed(Duration::ZERO) => {
                Err(argument.error("with no time to hold the lock the body could never run; give it longer"))
            }
            limit => Ok(limit),
        }
    }

    pub(crate) fn lock_delay(argument: &'a Argument) -> Result<Self> {
        match Self::read(argument, r#""0s", "500ms" or "5s""#)? {
            Self::Forever => Err(argument.error("a body that is cut short would keep its lock for good; give a limit")),
            delay => Ok(delay),
        }
    }

    pub(crate) fn period(argument: &'a Argument) -> Result<Self> {
        let examples = r#""15m", "1h", "1d", "1w" or "1month", or give a cron expression as `schedule`"#;
        match Self::read(argument, examples)? {
            Self::Forever => Err(argument.error("to run once and never again, write `once = 1`")),
            Self::Fixed(period) if period.is_zero() || period.subsec_nanos() % 1_000_000 != 0 => {
                Err(argument.error(r#"a period is a whole number of milliseconds, and at least "1ms""#))
            }
            period => Ok(period),
        }
    }

    fn read(argument: &'a Argument, examples: &str) -> Result<Self> {
        let Some(literal) = string_literal(&argument.value) else {
            return match &argument.value {
                Expr::Lit(_) => Err(argument.error(format!("a duration has a unit and quotes, such as {examples}"))),
                value => Ok(Self::Computed(value)),
            };
        };
        match literal.value().as_str() {
            "forever" => Ok(Self::Forever),
            text if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") => {
                let [minutes, months] = ["m", "month"].map(|unit| text.replace('M', unit));
                Err(argument.error(format!(
                    "in {text:?}, `M` would mean months; for minutes write {minutes:?}, and for months {months:?}"
                )))
            }
            text => humantime::parse_duration(text).map(Self::Fixed).map_err(|error| match error {
                humantime::DurationError::NumberOverflow => {
                    argument.error(format!("{text:?} is out of range; write a duration such as {examples}"))
                }
                _ => argument.error(format!("{text:?} is not a duration; write one such as {examples}")),
            }),
        }
    }
}
