//! `zklock revoke`.

use std::process::ExitCode;

use zklock_runtime::Client;

use crate::failure::{Code, Failure};
use crate::output::{print, printable};

pub(crate) async fn revoke(client: &Client, path: &str) -> Result<ExitCode, Failure> {
    let holders = match client.lock(path).revoke().await? {
        0 => return Err(Failure::new(Code::NobodyHolds, format!("nobody holds {path}"))),
        1 => "the holder".into(),
        count => format!("the {count} holders"),
    };
    print(&format!("asked {holders} of {} to let go\n", printable(path)))?;
    Ok(ExitCode::SUCCESS)
}
