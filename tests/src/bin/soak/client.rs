//! The clients of the soak's processes.

use std::time::Duration;

use zklock_runtime::{Client, Config};

/// A client with sessions of its own. `settings` are further lines of its table.
pub(crate) fn client(connect: &str, session_timeout: Duration, settings: &str) -> Client {
    let timeout = humantime::format_duration(session_timeout);
    let text = format!("[clients.default]\nconnect = {connect:?}\nsession_timeout = \"{timeout}\"\n{settings}");
    text.parse::<Config>().and_then(|config| Client::new(&config, "default")).expect("a valid config")
}
