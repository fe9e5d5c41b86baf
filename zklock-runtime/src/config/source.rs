//! Reading files as people save them, and saying where in them a mistake is.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use super::{Config, invalid};
use crate::error::LockError;

#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) name: String,
    client_lines: BTreeMap<String, usize>,
}

impl Origin {
    pub(super) fn place_of(&self, client: &str) -> String {
        self.client_lines.get(client).map(|line| format!("{}, line {line}: ", self.name)).unwrap_or_default()
    }
}

/// Reads UTF-8, or the UTF-16 with a byte order mark that Windows tools write.
pub(crate) fn read_text(path: &Path) -> Result<String, LockError> {
    let bytes = std::fs::read(path).map_err(|cause| invalid(format!("cannot read {}: {cause}", path.display())))?;
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, rest) = bytes.as_chunks();
        String::from_utf16(&units.iter().copied().map(unit).collect::<Vec<_>>()).ok().filter(|_| rest.is_empty())
    };
    let text = match &bytes[..] {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => str::from_utf8(rest).ok().map(str::to_owned),
    };
    text.ok_or_else(|| {
        let valid = str::from_utf8(&bytes).map_or_else(|error| error.valid_up_to(), str::len);
        invalid(format!(
            "{}, line {}: this is not UTF-8; save the file as UTF-8",
            path.display(),
            line_at(&bytes, valid)
        ))
    })
}

pub(super) fn parse(text: &str, name: &str) -> Result<Config, LockError> {
    #[derive(Deserialize)]
    struct Layout {
        clients: BTreeMap<Spanned<String>, IgnoredAny>,
    }

    // The parser's own rendering would quote the line, which may hold a password.
    let mut config: Config = toml::from_str(text).map_err(|error| {
        let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
        let is_syntax = text.parse::<toml::Table>().is_err();
        let is_misplaced = error.message().ends_with("expected `clients`");
        let remedy = match (is_syntax, is_misplaced) {
            (true, _) => "; the file must be TOML, with lines such as `connect = \"host:2181\"`",
            (_, true) => "; settings go under a header such as `[clients.default]`",
            _ => "",
        };
        invalid(format!("{name}, line {line}: {}{remedy}", error.message().trim_end()))
    })?;
    let clients = toml::from_str::<Layout>(text).map(|layout| layout.clients).unwrap_or_default().into_keys();
    let client_lines = clients.map(|key| (key.get_ref().clone(), line_at(text.as_bytes(), key.span().start))).collect();
    config.origin = Some(Origin { name: name.to_owned(), client_lines });
    Ok(config)
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
