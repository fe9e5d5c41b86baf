//! The `acl` setting: a list of entries, or one string with commas as `zkCli.sh` takes it.

use std::fmt;

use serde::Deserialize;

use super::values::Strings;

#[derive(Clone)]
pub(crate) struct AclEntry {
    pub(crate) scheme: String,
    pub(crate) id: String,
    /// Some of the letters `cdrwa`.
    pub(crate) permissions: String,
}

impl AclEntry {
    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.trim().split_once(':')?;
        let (id, permissions) = rest.rsplit_once(':')?;
        // In `auth::r;sasl:ops:cdrwa`, the id would take in the end of one entry and the start of the next.
        let mut inner_parts = id.split(':').skip(1);
        let hides_an_entry = inner_parts.any(|part| {
            part.split_once([',', ';', '|', ' ', '\t', '\r', '\n']).is_some_and(|(end, _)| is_permissions(end))
        });
        (is_scheme(scheme) && is_permissions(permissions) && !hides_an_entry).then(|| Self {
            scheme: scheme.into(),
            id: id.into(),
            permissions: permissions.into(),
        })
    }
}

/// Hides the id, which in the `digest` scheme is the hash of a password.
impl fmt::Debug for AclEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:<hidden>:{}", self.scheme, self.permissions)
    }
}

/// It is empty if the key is not given.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Strings")]
pub(super) struct Acl(Vec<AclEntry>);

impl Acl {
    pub(super) fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    pub(super) fn entries(&self) -> Vec<AclEntry> {
        let everybody = AclEntry { scheme: "world".into(), id: "anyone".into(), permissions: "cdrwa".into() };
        if self.is_given() { self.0.clone() } else { vec![everybody] }
    }
}

impl TryFrom<Strings> for Acl {
    type Error = &'static str;

    fn try_from(list: Strings) -> Result<Self, Self::Error> {
        let entries = list.0.iter().flat_map(|text| split_entries(text)).map(AclEntry::parse);
        let entries: Vec<_> = entries.collect::<Option<_>>().ok_or(
            "write each `acl` entry as \"scheme:id:permissions\", such as \"auth::cdrwa\" or \"world:anyone:r\", \
             with commas between entries",
        )?;
        if !entries.iter().any(|entry| "cdr".chars().all(|needed| entry.permissions.contains(needed))) {
            return Err("no `acl` entry lets anybody take and release a lock; give this client at least `cdr`");
        }
        Ok(Self(entries))
    }
}

/// Splits at the commas that a scheme follows. The commas in an x509 name are escaped, or followed by a part such as `OU=a`.
fn split_entries(text: &str) -> Vec<&str> {
    let mut entries = Vec::new();
    let mut start = 0;
    for (comma, _) in text.match_indices(',') {
        let next = text[comma + 1..].split(',').next().unwrap_or_default();
        let starts_entry = next.trim_start().split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme));
        if starts_entry && !text[..comma].ends_with('\\') {
            entries.push(&text[start..comma]);
            start = comma + 1;
        }
    }
    entries.push(&text[start..]);
    entries
}

fn is_scheme(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_permissions(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| "cdrwa".contains(c))
}
