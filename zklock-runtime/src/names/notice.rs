//! A notice: what the holder of a lock makes known while it waits for another. This is a stored format.
//!
//! The notices about the holders of `/a` are ephemeral nodes in the directory `/a%waits`. That is beside the lock's own
//! directory, since Curator counts every child of that. Their names are `_c_<uuid>-__WAIT__<sequence>`, which no
//! library takes for a contender. Their data is text:
//!
//! ```text
//! zklock notice 1
//! wait=7@4f1c…          names the wait; no other has this name
//! seen=4294967301       the wait was still going on after this zxid, or 0
//! deadline=false
//! holds=exclusive       or `read`
//! holds_turn=0          0 for the lock itself; any other number names a turn among the re-entries of one call
//! wants=exclusive       or `read`, `read-behind-writer`, `read-behind-unlimited-writer`
//! wants_turn=0
//! wants_path=/app/b     as on the server, with chroot and namespace
//! identity=billing-1    to the end of the data
//! ```
//!
//! A writer in a reader's way is part of a cycle without holding anything, so it has no notice. If it waits without a
//! limit, the UUID in its node's name starts with `7a6b7701`, which is "zkw" and the version.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

use super::path;
use super::uuids::uuid_in;

const HEADER: &str = "zklock notice 1";
const DIRECTORY_SUFFIX: &str = "%waits";
const NODE_MARKER: &str = "__WAIT__";
/// Longer data is no notice. It is ample for a chroot, a namespace, a path and an identity.
const MAX_BYTES: usize = 8 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notice {
    pub(crate) wait: Arc<str>,
    pub(crate) seen: i64,
    pub(crate) has_deadline: bool,
    pub(crate) holds_as_reader: bool,
    pub(crate) holds_turn: u64,
    pub(crate) wants: Access,
    pub(crate) wants_turn: u64,
    pub(crate) wants_dir: Arc<str>,
    pub(crate) identity: String,
}

/// What a waiter asks for, which decides whether a holding reader is in its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Exclusive,
    Read,
    /// The writer has a deadline, or does not say.
    ReadBehindWriter,
    ReadBehindUnlimitedWriter,
}

impl Access {
    const ALL: [Self; 4] = [Self::Exclusive, Self::Read, Self::ReadBehindWriter, Self::ReadBehindUnlimitedWriter];

    fn text(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Read => "read",
            Self::ReadBehindWriter => "read-behind-writer",
            Self::ReadBehindUnlimitedWriter => "read-behind-unlimited-writer",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|access| access.text() == text)
    }
}

impl Notice {
    /// The directory of the notices about the holders of the lock in `dir`.
    pub(crate) fn directory(dir: &str) -> Arc<str> {
        [dir, DIRECTORY_SUFFIX].concat().into()
    }

    /// The name of a new notice's node, without the number that the server appends.
    pub(crate) fn node_prefix() -> String {
        format!("_c_{}-{NODE_MARKER}", Uuid::new_v4())
    }

    /// The notices among a directory's children, oldest first.
    pub(crate) fn in_order(children: &[String]) -> Vec<&str> {
        let numbered = children
            .iter()
            .filter(|name| uuid_in(name).is_some())
            .filter_map(|name| Some((name.split_once(NODE_MARKER)?.1.parse::<i64>().ok()?, name.as_str())));
        numbered.collect::<BTreeSet<_>>().into_iter().map(|(_, name)| name).collect()
    }

    /// Gives `None` for anything but a notice of this version.
    pub(crate) fn parse(data: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(data).ok().filter(|text| text.len() <= MAX_BYTES)?;
        let mut lines = text.strip_prefix(HEADER)?.strip_prefix('\n')?.splitn(9, '\n');
        let mut field = |name: &str| lines.next()?.strip_prefix(name)?.strip_prefix('=');
        Some(Self {
            wait: field("wait")?.into(),
            seen: field("seen")?.parse().ok()?,
            has_deadline: field("deadline")?.parse().ok()?,
            holds_as_reader: Access::parse(field("holds")?)? != Access::Exclusive,
            holds_turn: field("holds_turn")?.parse().ok()?,
            wants: Access::parse(field("wants")?)?,
            wants_turn: field("wants_turn")?.parse().ok()?,
            wants_dir: field("wants_path").filter(|dir| is_server_path(dir))?.into(),
            identity: field("identity")?.to_owned(),
        })
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let holds = if self.holds_as_reader { Access::Read } else { Access::Exclusive };
        writeln!(f, "{HEADER}\nwait={}\nseen={}\ndeadline={}", self.wait, self.seen, self.has_deadline)?;
        writeln!(f, "holds={}\nholds_turn={}", holds.text(), self.holds_turn)?;
        writeln!(f, "wants={}\nwants_turn={}\nwants_path={}", self.wants.text(), self.wants_turn, self.wants_dir)?;
        write!(f, "identity={}", self.identity)
    }
}

/// A path that the server refuses would spoil the other reads that are sent together with it.
fn is_server_path(dir: &str) -> bool {
    let is_segment = |segment: &str| !matches!(segment, "" | "." | "..") && !segment.contains(path::server_refuses);
    dir.strip_prefix('/').is_some_and(|segments| segments.split('/').all(is_segment))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::names::{Kind, is_unlimited_writer, unlimited_writer_prefix};

    const TEXT: &str = "zklock notice 1\nwait=7.0@ab\nseen=42\ndeadline=true\nholds=read\nholds_turn=3\n\
                        wants=read-behind-unlimited-writer\nwants_turn=0\nwants_path=/app/b c\nidentity=two\nlines";

    #[test]
    fn the_format_is_fixed() {
        let notice = Notice {
            wait: "7.0@ab".into(),
            seen: 42,
            has_deadline: true,
            holds_as_reader: true,
            holds_turn: 3,
            wants: Access::ReadBehindUnlimitedWriter,
            wants_turn: 0,
            wants_dir: "/app/b c".into(),
            identity: "two\nlines".into(),
        };
        assert_eq!(notice.to_string(), TEXT);
        assert_eq!(Notice::parse(TEXT.as_bytes()), Some(notice));
        assert_eq!(Access::ALL.map(Access::text)[..3], ["exclusive", "read", "read-behind-writer"]);
        assert_eq!(&*Notice::directory("/app/a"), "/app/a%waits");
        let prefix = Notice::node_prefix();
        assert!(prefix.starts_with("_c_") && prefix.ends_with("-__WAIT__") && prefix.len() == 48, "{prefix}");
        let names = [format!("{prefix}0000000007"), "job__WAIT__0000000001".into(), format!("{prefix}0000000002")];
        assert_eq!(Notice::in_order(&names), [&names[2], &names[0]]);

        let writer = unlimited_writer_prefix();
        assert!(writer.starts_with("_c_7a6b7701-") && writer.ends_with("-__WRIT__"), "{writer}");
        assert_eq!(writer.len(), Kind::Write.node_prefix().len());
        assert!(is_unlimited_writer(&writer) && !is_unlimited_writer("_c_7a6b7702-0"));
    }

    #[test]
    fn other_versions_and_unusable_paths_are_no_notices() {
        let long = "x".repeat(MAX_BYTES);
        let paths = ["", "/", "app", "/app/", "/app/../b", "/a\0"].map(|path| ("/app/b c", path));
        let others = [("notice 1", "notice 2"), ("notice 1", "notice 10"), ("=42", "=4e2"), ("two", &long)];
        for (from, to) in paths.into_iter().chain(others) {
            assert_eq!(Notice::parse(TEXT.replace(from, to).as_bytes()), None, "{to:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn damaged_data_is_refused_or_read_consistently(at in 0..TEXT.len(), cut in 0..12usize, noise: [u8; 2]) {
            let mut data = TEXT.as_bytes().to_vec();
            data.splice(at..TEXT.len().min(at + cut), noise);
            if let Some(notice) = Notice::parse(&data) {
                prop_assert_eq!(Notice::parse(notice.to_string().as_bytes()), Some(notice));
            }
        }
    }
}
