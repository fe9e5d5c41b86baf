//! zklock as a peer, driven by the protocol that src/peer/mod.rs describes. The argument is the connect string.
//!
//! The tests also compile this file against release 0.2.0, so it keeps to that release's interface, and to tokio.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use zklock_runtime::{Client, ErrorKind, Lock, LockError, LockGuard, current};

struct Command {
    id: String,
    verb: String,
    arguments: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), LockError> {
    let connect = env::args().nth(1).expect("usage: zklock-peer CONNECT");
    let config = format!("[clients.default]\nconnect = {connect:?}\nsession_timeout = \"40s\"");
    let client = Client::new(&config.parse()?, "default")?;
    client.check().await?;
    let (sender, mut lines) = unbounded_channel();
    std::thread::spawn(move || io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    println!("ready");

    let mut owners: HashMap<String, UnboundedSender<Command>> = HashMap::new();
    while let Some(line) = lines.recv().await {
        match line.split('\t').collect::<Vec<_>>()[..] {
            [_, "define", name, ref definition @ ..] => {
                let (owner, commands) = unbounded_channel();
                tokio::spawn(own(client.clone(), define(&client, definition), commands));
                owners.insert(name.to_owned(), owner);
            }
            [id, "share", path, count, dir] => {
                let (id, dir) = (id.to_owned(), PathBuf::from(dir));
                let work = client.share(path, number(count)).run(move |shard| work_on(dir.join(shard.to_string())));
                tokio::spawn(async move { answer(&id, work.await.map(|()| true)) });
            }
            [id, "shutdown"] => answer(id, client.shutdown(Duration::from_secs(60)).await.map(|()| true)),
            [id, verb, name, ref arguments @ ..] => {
                let arguments = arguments.iter().copied().map(String::from).collect();
                let command = Command { id: id.to_owned(), verb: verb.to_owned(), arguments };
                owners[name].send(command).expect("the lock's task is running");
            }
            _ => panic!("no such command: {line:?}"),
        }
    }
    Ok(())
}

fn define(client: &Client, definition: &[&str]) -> Lock {
    match *definition {
        ["mutex", path] => client.lock(path),
        ["read", path] => client.lock(path).read(),
        ["write", path] => client.lock(path).write(),
        ["semaphore", path, permits] => client.lock(path).permits(number(permits)),
        _ => panic!("no such lock: {definition:?}"),
    }
}

/// Carries out the commands of one lock, in order.
async fn own(client: Client, lock: Lock, mut commands: UnboundedReceiver<Command>) {
    let mut guards = Vec::new();
    while let Some(command) = commands.recv().await {
        answer(&command.id, perform(&client, &lock, &mut guards, &command).await);
    }
}

/// Gives `false` if a try was refused, or a run was done already.
async fn perform(
    client: &Client,
    lock: &Lock,
    guards: &mut Vec<LockGuard>,
    command: &Command,
) -> Result<bool, LockError> {
    let millis = |text| Duration::from_millis(number(text));
    let outcome = match (command.verb.as_str(), &command.arguments[..]) {
        ("acquire", []) => lock.acquire().await.map(|guard| guards.push(guard)),
        ("try", [timeout]) => match lock.clone().timeout(millis(timeout)).acquire().await {
            Err(error) if error.kind() == ErrorKind::Timeout => return Ok(false),
            outcome => outcome.map(|guard| guards.push(guard)),
        },
        ("release", []) => {
            guards.pop().expect("a lock that is held").release().await;
            Ok(())
        }
        ("increment", [file, times]) => increment(lock, file.as_ref(), number(times)).await,
        ("once", [run]) => lock.clone().once(number::<i64>(run)).run(async {}).await,
        ("once-per", [period]) => lock.clone().once_per(millis(period)).run(async {}).await,
        ("nest", [path, timeout @ ..]) => {
            let inner = match timeout {
                [timeout] => client.lock(path).timeout(millis(timeout)),
                _ => client.lock(path),
            };
            guards.last().expect("a lock that is held").scope(inner.run(async {})).await?
        }
        (verb, arguments) => panic!("no such command: {verb} {arguments:?}"),
    };
    match outcome {
        Err(error) if error.kind() == ErrorKind::AlreadyDone => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

async fn increment(lock: &Lock, file: &Path, times: usize) -> Result<(), LockError> {
    for _ in 0..times {
        let step = async {
            let value: u64 = number(&fs::read_to_string(file).expect("a readable file"));
            // Gives a second holder the time to lose an update.
            tokio::time::sleep(Duration::from_millis(1)).await;
            fs::write(file, (value + 1).to_string()).expect("a writable file");
        };
        lock.run(step).await?;
    }
    Ok(())
}

/// A shard's body. While it runs, `file` has this process's id. The process ends if the shard has another owner.
async fn work_on(file: PathBuf) {
    if let Err(error) = fs::File::create_new(&file) {
        eprintln!("cannot claim {}: {error}", file.display());
        std::process::abort();
    }
    fs::write(&file, std::process::id().to_string()).expect("a writable file");
    current().expect("a locked body").revoke_requested().await;
    // Gives a second owner the time to show.
    tokio::time::sleep(Duration::from_millis(100)).await;
    fs::remove_file(&file).expect("a removable file");
}

fn answer(id: &str, outcome: Result<bool, LockError>) {
    let micros = SystemTime::UNIX_EPOCH.elapsed().expect("a time after 1970").as_micros();
    match outcome {
        Ok(value) => println!("{id}\tok\t{micros}\t{value}"),
        Err(error) => {
            eprintln!("{error}");
            println!("{id}\terror\t{micros}\t{:?}", error.kind());
        }
    }
}

fn number<T: std::str::FromStr>(text: &str) -> T {
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}
