//! A process that stops while it is busy, for the tests of stopping.
//!
//! Its arguments are a config file, a lock's path, and one of these scenes:
//!
//! | Scene | Action |
//! |---|---|
//! | `slow-body` | Starts a body that never ends, prints `holding`, awaits a line, gives `shutdown` 200 ms, and returns |
//! | `busy-exit` | Has a body below the path cut short every 300 ms, and calls `process::exit` after the third |
//! | `new-keys` | Takes semaphores on new keys below the path until it is killed. Prints `busy` once it is under way |

use std::future::pending;
use std::time::Duration;

use tokio::sync::oneshot;
use zklock_runtime::{Client, ErrorKind, LockError};

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), LockError> {
    let [_, config, path, scene] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: stopper CONFIG PATH SCENE")
    };
    zklock_runtime::init_from_file(config)?;
    let client = zklock_runtime::client("default")?;
    client.check().await?;
    match scene.as_str() {
        "slow-body" => slow_body(&client, path).await,
        "busy-exit" => busy_exit(client, path.clone()).await,
        "new-keys" => new_keys(&client, path).await,
        _ => panic!("no such scene: {scene:?}"),
    }
    Ok(())
}

/// Gives the task of a body that has started and never ends.
async fn start_body(client: &Client, path: &str) -> Option<tokio::task::JoinHandle<Result<(), LockError>>> {
    let (started, has_started) = oneshot::channel();
    let task = tokio::spawn(client.lock(path).run(async {
        let _ = started.send(());
        pending().await
    }));
    has_started.await.ok().map(|()| task)
}

async fn slow_body(client: &Client, path: &str) {
    start_body(client, path).await.expect("the body starts");
    println!("holding");
    std::io::stdin().lines().next();
    let error = zklock_runtime::shutdown(Duration::from_millis(200)).await.expect_err("the body is still running");
    assert_eq!(error.kind(), ErrorKind::Timeout);
}

async fn busy_exit(client: Client, path: String) {
    for number in 0.. {
        if let Some(task) = start_body(&client, &format!("{path}/{number}")).await {
            println!("granted");
            task.abort();
        }
        if number == 2 {
            println!("exiting");
            std::thread::spawn(|| std::process::exit(0));
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

async fn new_keys(client: &Client, path: &str) {
    let take_keys = async |caller: u32| {
        for number in 0.. {
            let key = format!("{path}/{}-{caller}-{number}", std::process::id());
            client.lock(key).permits(2).run(async {}).await.expect("a free permit");
            if (caller, number) == (0, 6) {
                println!("busy");
            }
        }
    };
    futures_util::future::join_all((0..16).map(take_keys)).await;
}
