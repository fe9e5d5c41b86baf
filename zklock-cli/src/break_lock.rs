//! `zklock break`.

use std::process::ExitCode;

use zklock_runtime::Client;

use crate::failure::{Code, Failure};
use crate::output::{identity, print, printable, say};

pub(crate) async fn break_lock(client: &Client, path: &str, token: i64) -> Result<ExitCode, Failure> {
    let lock = client.lock(path);
    let owner = lock.participants().await?.into_iter().find(|participant| i64::from(participant.token) == token);
    let is_deleted = owner.is_some() && lock.force_release(token).await?;
    let Some(owner) = owner.filter(|_| is_deleted) else {
        let message = format!("no node of {path} has token {token}; `zklock status` shows the present ones");
        return Err(Failure::new(Code::NobodyHolds, message));
    };
    let role = if owner.is_holder { "holder" } else { "waiter" };
    print(&format!("deleted the node of {role} {}, with token {token}, from {}\n", identity(&owner), printable(path)))?;
    // A waiter may have been granted the lock between the listing and the delete.
    let subject = if owner.is_holder { "the old holder" } else { "if its turn had just come, it" };
    say(&format!(
        "warning: {subject} may still be at work beside the next holder; end its process, and check what it has written"
    ));
    Ok(ExitCode::SUCCESS)
}
