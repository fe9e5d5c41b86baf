//! A process that takes locks through the attribute as its stdin tells it, for the fault tests.
//!
//! Its arguments are a config file and the first segment of its lock paths. It prints `ready`, and after each command
//! `done` or `failed: …`.
//!
//! | Command | Action |
//! |---|---|
//! | `count N FILE` | N times, under the lock: adds one to the number in the file |
//! | `step FILE`, `step-unlocked FILE` | Reads the number, prints `read`, awaits a line, writes the next number |
//! | `hold KIND` | Takes a lock of that kind, such as `Mutex`. Prints `holding TOKEN`, awaits the line `go-on`, prints `went on` |
//! | `once MARK` | Runs number 1 once, marked `before` or `after`. Prints `running`, awaits the line `go-on`, prints `went on` |
//! | `once-per PERIOD` | Runs once in the period. Prints `running NUMBER` |
//! | `repeat SCHEDULE` | Repeats that by the schedule, in UTC |
//! | `nest OUTER INNER` | Takes one lock, prints `holding`, awaits a line, and takes the other inside it |
//! | `release-and-return`, `release-and-exit` | Takes the lock and ends the process right after its release |
//! | `return-while-holding` | Starts a body in a task, prints `holding`, and returns from `main` |
//! | `exit-while-holding` | As `release-and-exit`, inside the body of a second lock |

use std::time::Duration;
use std::{fs, process};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use zklock_runtime::{LockError, Mark, current, distributed_lock};

type Lines = UnboundedReceiver<String>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), LockError> {
    let [_, config, root] = &std::env::args().collect::<Vec<_>>()[..] else { panic!("usage: contender CONFIG ROOT") };
    zklock_runtime::init_from_file(config)?;
    zklock_runtime::client("default")?.check().await?;
    let (sender, mut lines) = unbounded_channel();
    std::thread::spawn(move || std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    println!("ready");

    while let Some(line) = lines.recv().await {
        let outcome = match line.split_once(' ').unwrap_or((&line, "")) {
            ("count", arguments) => count(root, arguments).await,
            ("step", file) => locked(root, step(file, &mut lines)).await,
            ("step-unlocked", file) => {
                step(file, &mut lines).await;
                Ok(())
            }
            ("hold", "Mutex") => hold_mutex(root, &mut lines).await,
            ("hold", "Batched") => hold_batched(root, &mut lines).await,
            ("hold", "Read") => hold_read(root, &mut lines).await,
            ("hold", "Write") => hold_write(root, &mut lines).await,
            ("hold", "Permit") => hold_permit(root, &mut lines).await,
            ("hold", "List") => hold_list(root, &mut lines).await,
            ("once", "after") => once(root, Mark::After, &mut lines).await,
            ("once", "before") => once(root, Mark::Before, &mut lines).await,
            ("once-per", period) => once_per(root, humantime::parse_duration(period).expect("a duration")).await,
            ("repeat", schedule) => repeat(root, schedule).await,
            ("nest", names) => {
                let (outer, inner) = names.split_once(' ').expect("two names");
                nest(root, outer, inner, &mut lines).await
            }
            ("release-and-return", _) => return locked(root, async {}).await,
            ("return-while-holding", _) => return start_holding(root.clone()).await,
            ("release-and-exit", _) => release_and_exit(root).await,
            ("exit-while-holding", _) => exit_while_holding(root).await,
            ("go-on", _) => continue,
            _ => panic!("no such command: {line:?}"),
        };
        match outcome {
            Ok(()) => println!("done"),
            Err(error) => println!("failed: {:?}, body started: {}", error.kind(), error.body_started()),
        }
    }
    Ok(())
}

#[distributed_lock(path = "/<root>/lock")]
async fn locked(root: &str, work: impl Future<Output = ()>) -> Result<(), LockError> {
    work.await;
    Ok(())
}

async fn increment(file: &str, between_read_and_write: impl Future) {
    let number: u64 = fs::read_to_string(file).expect("a readable file").parse().expect("a number");
    between_read_and_write.await;
    fs::write(file, (number + 1).to_string()).expect("a writable file");
}

async fn count(root: &str, arguments: &str) -> Result<(), LockError> {
    let (times, file) = arguments.split_once(' ').expect("a count and a file");
    for _ in 0..times.parse::<u32>().expect("a count") {
        locked(root, increment(file, async { tokio::time::sleep(Duration::from_millis(1)).await })).await?;
    }
    Ok(())
}

async fn step(file: &str, lines: &mut Lines) {
    let pause = async {
        println!("read");
        lines.recv().await
    };
    increment(file, pause).await;
}

#[distributed_lock(path = "/<root>/lock")]
async fn hold_mutex(root: &str, lines: &mut Lines) -> Result<(), LockError> {
    hold(lines).await
}

#[distributed_lock(path = "/<root>/lock", order = "batched")]
async fn hold_batched(root: &str, lines: &mut Lines) -> Result<(), LockError> {
    hold(lines).await
}

#[distributed_lock(path = "/<root>/lock", mode = "read")]
async fn hold_read(root: &str, lines: &mut Lines) -> Result<(), LockError> {
    hold(lines).await
}

#[distributed_lock(path = "/<root>/lock", mode = "write")]
async fn hold_write(root: &str, lines: &mut Lines) -> Result<(), LockError> {
    hold(lines).await
}

#[distributed_lock(path = "/<root>/lock", permits = 1)]
async fn hold_permit(root: &str, lines: &mut Lines) -> Result<(), LockError> {
    hold(lines).await
}

#[distributed_lock(path = ["/<root>/lock", "/<root>/second"])]
async fn hold_list(root: &str, lines: &mut Lines) -> Result<(), LockError> {
    hold(lines).await
}

async fn hold(lines: &mut Lines) -> Result<(), LockError> {
    let lock = current().expect("a locked body");
    // A task runs only once this poll is over, so a freeze that follows the line never lands inside the body.
    tokio::spawn(async move { println!("holding {}", lock.token()) });
    lines.recv().await;
    println!("went on");
    Ok(())
}

async fn once(root: &str, mark: Mark, lines: &mut Lines) -> Result<(), LockError> {
    let body = async {
        println!("running");
        lines.recv().await;
        println!("went on");
    };
    zklock_runtime::client("default")?.lock(format!("/{root}/lock")).once(1).mark(mark).run(body).await
}

async fn once_per(root: &str, period: Duration) -> Result<(), LockError> {
    zklock_runtime::client("default")?.lock(format!("/{root}/lock")).once_per(period).run(print_number()).await
}

async fn repeat(root: &str, schedule: &str) -> Result<(), LockError> {
    let lock = zklock_runtime::client("default")?.lock(format!("/{root}/lock"));
    lock.schedule(schedule).zone("UTC").repeat(print_number).await
}

async fn print_number() {
    println!("running {}", current().and_then(|lock| lock.run_number()).expect("a number"));
}

#[distributed_lock(path = "/<root>/<outer>")]
async fn nest(root: &str, outer: &str, inner: &str, lines: &mut Lines) -> Result<(), LockError> {
    println!("holding");
    lines.recv().await;
    innermost(root, inner).await
}

#[distributed_lock(path = "/<root>/<name>")]
async fn innermost(root: &str, name: &str) -> Result<(), LockError> {
    Ok(())
}

async fn release_and_exit(root: &str) -> Result<(), LockError> {
    locked(root, async {}).await?;
    process::exit(0)
}

#[distributed_lock(path = "/<root>/held")]
async fn exit_while_holding(root: &str) -> Result<(), LockError> {
    release_and_exit(root).await
}

/// Returns once a body that never ends is running in a task.
async fn start_holding(root: String) -> Result<(), LockError> {
    let (started, has_started) = tokio::sync::oneshot::channel();
    let body = async {
        let _ = started.send(());
        std::future::pending().await
    };
    let call = tokio::spawn(async move { locked(&root, body).await });
    if has_started.await.is_err() {
        return call.await.expect("no panic");
    }
    println!("holding");
    Ok(())
}
