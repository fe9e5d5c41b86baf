//! An accounts service on axum, of which any number of instances can share one database.
//!
//! Usage: `accounts ADDRESS POSTGRES_URL`. ZooKeeper is found through `zklock.toml` or `ZKLOCK_CONNECT`. The
//! service creates its tables in the database.
//!
//! ```sh
//! curl -X PUT localhost:8080/accounts/1 --json '{"balance": 100}'
//! curl -X PUT localhost:8080/accounts/2 --json '{"balance": 0}'
//! curl localhost:8080/transfers --json '{"from": 1, "to": 2, "amount": 30}'
//! curl localhost:8080/accounts/2
//! curl localhost:8080/ready
//! ```

mod database;
mod error;
mod routes;
#[path = "../../stop.rs"]
mod stop;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::database::Database;

/// How long the running requests have to finish after a stop.
const GRACE: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt().init();
    if let Err(error) = serve().await {
        eprintln!("accounts: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn serve() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, url] = &arguments[..] else { return Err("usage: accounts ADDRESS POSTGRES_URL".into()) };
    // A bad configuration stops the start. An unreachable ZooKeeper does not: `/ready` reports that.
    zklock_runtime::init(zklock_runtime::Config::from_env()?)?;
    let database = Database::open(url).await?;

    let listener = TcpListener::bind(address).await?;
    tracing::info!("listening on {}", listener.local_addr()?);
    let (drain, draining) = oneshot::channel();
    let server = axum::serve(listener, routes::router(database)).with_graceful_shutdown(async { _ = draining.await });
    let server = tokio::spawn(server.into_future());

    stop::requested().await?;
    _ = drain.send(());
    // The shutdown begins at once, so that the drain does not wait for requests that are queued for a lock. It also
    // waits for the requests whose clients have hung up, which the server no longer knows of.
    let (released, _) = tokio::join!(zklock_runtime::shutdown(GRACE), timeout(GRACE, server));
    Ok(released?)
}
