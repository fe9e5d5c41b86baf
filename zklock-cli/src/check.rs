//! `zklock check`.

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use zklock_runtime::{Client, Once};

use crate::failure::Failure;
use crate::output::{print, printable};

/// Each line is printed when its step has passed, so a failure shows how far the check came.
pub(crate) async fn check(client: &Client, under: &str) -> Result<ExitCode, Failure> {
    let report = |name: &str, value: String| print(&format!("{name:17}{}\n", printable(&value)));
    report("configuration", format!("ok, client `{}`", client.name()))?;
    report("root", client.root())?;

    let health = client.check().await?;
    let shown = |duration: Option<Duration>| format!("{:?}", duration.unwrap_or_default());
    report("connection", "ok, with a quorum".into())?;
    report("session timeout", format!("{}, as negotiated", shown(health.session_timeout)))?;
    report("lease", shown(health.lease))?;
    report("stop margin", shown(health.stop_margin))?;
    report("round trip", format!("{:.1?}", health.round_trip))?;

    // A path of its own, so that checks on many machines at once do not find each other in the way.
    let path = format!("{}/zklock-check-{:016x}", under.trim_end_matches('/'), RandomState::new().hash_one(()));
    let start = Instant::now();
    client.lock(&path).try_acquire().await?.release().await;
    report("trial lock", format!("ok, taken and released in {:.1?}", start.elapsed()))?;
    report("time zone", Once::machine_zone()?)?;
    Ok(ExitCode::SUCCESS)
}
