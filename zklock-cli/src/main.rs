//! The `zklock` command: runs a program under a lock, and shows who holds and who waits.

mod arguments;
mod break_lock;
mod check;
mod completions;
mod connection;
mod failure;
mod help;
mod mark;
mod output;
mod revoke;
mod run;
mod status;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use zklock_runtime::Client;

use self::arguments::{Action, Arguments};
use self::connection::Connection;
use self::failure::{Code, Failure};

/// How long to wait for the server to close the session. A node that is left then goes when the session expires.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    let Arguments { connection, action } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { Code::Usage.into() } else { ExitCode::SUCCESS };
        }
    };
    perform(action, &connection).unwrap_or_else(|failure| {
        output::say(&failure.message);
        failure.code.into()
    })
}

fn perform(action: Action, connection: &Connection) -> Result<ExitCode, Failure> {
    // `run` takes its signals itself.
    if !matches!(action, Action::Run(_)) {
        run::exit_on_signals_if_init().map_err(Failure::system("handle signals"))?;
    }
    match action {
        Action::Run(options) => run::run(connection, &options),
        Action::Status { path, json, watch: true } => {
            with_client(connection, async |c| status::follow(c, &path, json).await)
        }
        Action::Status { path, json, watch: false } => {
            with_client(connection, async |c| status::status(c, &path, json).await)
        }
        Action::Revoke { path } => with_client(connection, async |c| revoke::revoke(c, &path).await),
        Action::Mark(options) => with_client(connection, async |c| mark::change(c, &options).await),
        Action::Break { path, token } => {
            with_client(connection, async |c| break_lock::break_lock(c, &path, token).await)
        }
        Action::Completions { shell } => completions::completions(shell),
        Action::Check { under } => with_client(connection, async |c| check::check(c, &under).await),
        Action::Watchdog { socket } => run::watchdog(socket),
        Action::Witness => Ok(run::witness()),
    }
}

/// Does `work` with the chosen client, and then closes its session.
fn with_client<T>(
    connection: &Connection,
    work: impl AsyncFnOnce(&Client) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let client = connection.client()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.map_err(Failure::system("start"))?.block_on(async {
        let outcome = work(&client).await;
        let _ = client.shutdown(CLOSE_TIMEOUT).await;
        outcome
    })
}
