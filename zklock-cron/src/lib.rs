//! Reads the cron expression of a schedule. It is not public API: zklock's other crates are pinned to this exact version.
//!
//! The attribute and the runtime both call [`parse`], so a literal is refused at compile time by the same rules, and in
//! the same words, as any other expression is at run time.

use croner::parser::CronParser;
use croner::{Cron, Weekday};

/// The name of each field, and the values that it takes. An expression of five fields has no seconds.
const FIELDS: [(&str, &str); 6] = [
    ("second", "0 to 59"),
    ("minute", "0 to 59"),
    ("hour", "0 to 23"),
    ("day of the month", "1 to 31"),
    ("month", "1 to 12, or JAN to DEC"),
    ("day of the week", "0 to 7, or SUN to SAT"),
];

/// Each word that stands for a whole expression in crontab(5).
const NICKNAMES: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * SUN"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

/// An expression that is well formed, and that matches some date.
#[derive(Clone, Debug)]
pub struct Expression {
    /// The times that it matches.
    pub cron: Cron,
    /// Whether neither its minute nor its hour starts with `*`. Such a job runs once when the clocks change.
    pub is_at_fixed_times: bool,
}

/// Reads five fields as crontab(5) does, or six with the seconds first, or a word such as `@daily`.
///
/// # Errors
///
/// A message that names the field which is wrong, or says that the expression can never fire.
pub fn parse(text: &str) -> Result<Expression, String> {
    let fields = split(text)?;
    let [_, minute, hour, day, month, weekday] = fields;
    // If a day field starts with `*`, as `*/2` does, cron wants both day fields to match. Otherwise either will do.
    let needs_both_days = day.starts_with('*') || weekday.starts_with('*');
    let parser = CronParser::builder().dom_and_dow(needs_both_days).build();
    let cron = parser.parse(&fields.join(" ")).map_err(|_| blame_field(text, fields))?;
    if !matches_some_date(&cron) {
        return Err(format!(
            "the schedule {text:?} can never fire, because the month {month:?} has no day of the month {day:?}"
        ));
    }
    Ok(Expression { cron, is_at_fixed_times: !minute.starts_with('*') && !hour.starts_with('*') })
}

fn split(text: &str) -> Result<[&str; 6], String> {
    let nickname = NICKNAMES.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
    let mut fields: Vec<_> = nickname.map_or(text, |(_, meaning)| meaning).split_whitespace().collect();
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    fields.try_into().map_err(|_| {
        format!(
            "{text:?} is not a schedule; write five fields (minute, hour, day of the month, month, day of the week) as \
             in \"0 3 * * MON\", or six with the seconds first, or @hourly, @daily, @weekly, @monthly or @yearly"
        )
    })
}

/// The parser does not say where it has failed, so each field is tried again by itself.
fn blame_field(text: &str, fields: [&str; 6]) -> String {
    let is_wrong = |index: &usize| {
        let mut alone = ["*"; 6];
        alone[*index] = fields[*index];
        alone.join(" ").parse::<Cron>().is_err()
    };
    let index = (0..fields.len()).find(is_wrong).unwrap_or_default();
    let ((name, values), field) = (FIELDS[index], fields[index]);
    format!(
        "in the schedule {text:?}, the {name} cannot be {field:?}; that field takes {values}, in forms such as `*`, \
         `1,3`, `1-5` and `*/2`"
    )
}

/// In the long run, each date of a leap year falls on each day of the week.
fn matches_some_date(cron: &Cron) -> bool {
    const LEAP_YEAR: i32 = 2028;
    let matches = |month, day| {
        let mut weekdays = (0..7).map(Weekday::from_days_from_sunday);
        weekdays.any(|weekday| cron.pattern.day_match(LEAP_YEAR, month, day, weekday).unwrap_or(false))
    };
    cron.pattern.months.values().into_iter().any(|month| (1..=31).any(|day| matches(month.into(), day)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_field_is_named() {
        for (text, named) in [
            ("60 * * * * *", "the second cannot be \"60\""),
            ("60 * * * *", "the minute cannot be \"60\""),
            ("*/0 * * * *", "the minute cannot be \"*/0\""),
            ("0 24 * * *", "the hour cannot be \"24\""),
            ("0 22-2 * * *", "the hour cannot be \"22-2\""),
            ("0 3 0 * *", "the day of the month cannot be \"0\""),
            ("0 3 MON * *", "the day of the month cannot be \"MON\""),
            ("0 3 * 13 *", "the month cannot be \"13\""),
            ("0 3 * * MONDAY", "the day of the week cannot be \"MONDAY\""),
            ("0 3 * * 8", "the day of the week cannot be \"8\""),
            ("0 3 * * ß\u{1b}", "the day of the week cannot be \"ß\\u{1b}\""),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn any_other_number_of_fields_is_refused() {
        for text in ["", "1h", "@reboot", "@daily 3", "0 3 * *", "0 0 3 * * MON 2030"] {
            assert!(parse(text).unwrap_err().contains("five fields"), "{text}");
        }
    }

    #[test]
    fn a_schedule_has_to_match_some_date() {
        for text in ["0 0 30 2 *", "0 0 31 APR,JUN *", "0 0 30 2 */2"] {
            assert!(parse(text).unwrap_err().contains("never fire"), "{text}");
        }
        for text in ["0 0 29 2 *", "0 0 30 2 MON", "0 0 29 2 */7", "0 0 31 4,5 *", " @Daily "] {
            assert!(parse(text).is_ok(), "{text}");
        }
    }
}
