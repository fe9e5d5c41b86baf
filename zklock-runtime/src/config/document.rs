//! A configuration that is parsed as TOML but not yet checked.
//!
//! Variables are merged in at this stage, so that one set of checks serves both sources, and so that a variable can
//! complete a table that the file only begins. An error finds its source by its span: a value from the file has its
//! place in the text, and a value from a variable is given a place of its own past the end of the text.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::stray_syntax;
use super::text_file::{check_size, line_at};
use super::{Config, DEFAULT_CLIENT, invalid};
use crate::error::LockError;

/// The keys of a login that exclude each other.
const PASSWORD_KEYS: [&str; 3] = ["password", "password_env", "password_file"];

/// The tables that give a client a login. Only they can make the client as a whole wrong.
const LOGINS: [&str; 3] = ["digest", "sasl", "kerberos"];

pub(super) struct Document<'a> {
    text: &'a str,
    name: &'a str,
    root: Spanned<DeTable<'a>>,
    /// The spans of the values and tables that variables have changed, each with the variable to blame for an error there.
    changes: Vec<(Range<usize>, Option<&'a str>)>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str, name: &'a str) -> Result<Self, LockError> {
        check_size(text.as_bytes(), name)?;
        // The parser's own rendering would quote the line, which may hold a password.
        let root = DeTable::parse(text).map_err(|error| {
            let line = line_at(text, error.span().map_or(0, |span| span.start));
            let remedy = "the file must be TOML, with lines such as `connect = \"host:2181\"`";
            let cause = text.lines().nth(line - 1).and_then(stray_syntax::left_by_copying);
            let cause = cause.unwrap_or_else(|| format!("{}; {remedy}", error.message().trim_end()));
            invalid(format!("{name}, line {line}: {cause}"))
        })?;
        Ok(Self { text, name, root, changes: Vec::new() })
    }

    fn clients(&self) -> Option<&DeTable<'a>> {
        self.root.get_ref().get("clients")?.get_ref().as_table()
    }

    fn client_tables(&self) -> impl Iterator<Item = &DeTable<'a>> {
        self.clients().into_iter().flat_map(DeTable::values).filter_map(|client| client.get_ref().as_table())
    }

    pub(super) fn has_default_client(&self) -> bool {
        self.clients().is_some_and(|clients| clients.contains_key(DEFAULT_CLIENT))
    }

    /// The variables that any client's `password_env` names.
    pub(super) fn password_variables(&self) -> Vec<String> {
        let tables = self.client_tables().flat_map(DeTable::values);
        tables.filter_map(|table| Some(table.get_ref().get("password_env")?.get_ref().as_str()?.to_owned())).collect()
    }

    /// Sets a key of the default client, such as `namespace` or `digest.username`, on behalf of `variable`.
    ///
    /// If the file has something other than a table on the way, nothing is set, and [`Self::check`] reports that.
    pub(super) fn set(&mut self, key: &'static str, value: String, variable: &'a str) -> Option<()> {
        let end_of_text = self.text.len();
        // Each change has a place of its own, which it uses if it has to make a table or a value.
        let next_span = |changes: &Vec<_>| end_of_text + 1 + changes.len()..end_of_text + 1 + changes.len();
        let (nested, leaf) = key.split_once('.').map_or((None, key), |(nested, leaf)| (Some(nested), leaf));

        let (_, mut table) = table_in(self.root.get_mut(), "clients", next_span(&self.changes))?;
        let sets_login = nested.is_some_and(|name| LOGINS.contains(&name));
        for name in [DEFAULT_CLIENT].into_iter().chain(nested) {
            let (span, inner) = table_in(table, name, next_span(&self.changes))?;
            self.changes.push((span, (name != DEFAULT_CLIENT || sets_login).then_some(variable)));
            table = inner;
        }
        if PASSWORD_KEYS.contains(&leaf) {
            // The variable replaces the file's password, whichever way the file gives it.
            for other in PASSWORD_KEYS {
                if table.get(other).is_some_and(|value| value.span().start <= end_of_text) {
                    table.remove(other);
                }
            }
        }
        let span = next_span(&self.changes);
        let value = Spanned::new(span.clone(), DeValue::String(value.into()));
        table.insert(Spanned::new(span.clone(), Cow::Borrowed(leaf)), value);
        self.changes.push((span, Some(variable)));
        Some(())
    }

    /// Checks every value. An error names the line or the variables that it comes from, or both.
    pub(super) fn check(self) -> Result<Config, LockError> {
        let mut config = Config::deserialize(Deserializer::from(self.root.clone())).map_err(|error| {
            let mut message = error.message().trim_end().to_owned();
            if message.ends_with("expected `clients`") {
                message.push_str("; settings go under a header such as `[clients.default]`");
            }
            self.error_at(error.span().unwrap_or_default(), message)
        })?;
        self.check_accents_of_roots()?;
        self.record_origin(&mut config);
        Ok(config)
    }

    /// This check reads each value as it is written, because an accent that is given as an escape is meant.
    fn check_accents_of_roots(&self) -> Result<(), LockError> {
        let mut roots =
            self.client_tables().flat_map(|client| [client.get("connect"), client.get("namespace")]).flatten();
        roots.try_for_each(|value| {
            let written = self.text.get(value.span()).or(value.get_ref().as_str()).unwrap_or_default();
            stray_syntax::refuse_separate_accents(written).map_err(|message| self.error_at(value.span(), message))
        })
    }

    /// An error that names the line or the variables from which the value at `span` comes.
    fn error_at(&self, span: Range<usize>, mut message: String) -> LockError {
        if span.start <= self.text.len() {
            message = format!("{}, line {}: {message}", self.name, line_at(self.text, span.start));
        }
        let variables: Vec<_> = self.changes.iter().filter_map(|(at, name)| name.filter(|_| *at == span)).collect();
        if !variables.is_empty() {
            message = format!("{message} (from {})", variables.join(", "));
        }
        invalid(message)
    }

    fn record_origin(&self, config: &mut Config) {
        config.origin = Some(self.name.to_owned());
        let line_ends: Vec<_> = self.text.match_indices('\n').map(|(offset, _)| offset).collect();
        for (name, client) in &mut config.clients {
            let start = self.clients().and_then(|clients| Some(clients.get(name.as_str())?.span().start));
            let start = start.filter(|&start| start <= self.text.len());
            client.0.line = start.map(|start| 1 + line_ends.partition_point(|&end| end < start));
        }
    }
}

/// The table under `key` and its span. If there is none, one is made at `span`.
fn table_in<'t, 'a>(
    parent: &'t mut DeTable<'a>,
    key: &'static str,
    span: Range<usize>,
) -> Option<(Range<usize>, &'t mut DeTable<'a>)> {
    let entry = parent.entry(Spanned::new(span.clone(), Cow::Borrowed(key)));
    let value = entry.or_insert_with(|| Spanned::new(span, DeValue::Table(DeTable::new())));
    let span = value.span();
    match value.get_mut() {
        DeValue::Table(table) => Some((span, table)),
        _ => None,
    }
}
