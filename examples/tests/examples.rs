//! Runs the example programs, which `cargo test --workspace` has built by then.

use std::process::Command;

use zklock_runtime::{Client, Config};
use zklock_tests::{Server, Signal, Worker, eventually, unique_path};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/zklock.toml");

/// With no configuration, in the repository's root.
fn example(name: &str) -> Command {
    let test = std::env::current_exe().unwrap();
    let program = test.ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(program.exists(), "{} is missing: run `cargo build --examples` first", program.display());
    let mut command = Command::new(program);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    command.env_remove("ZKLOCK_CONFIG").env_remove("ZKLOCK_CONNECT");
    command
}

fn start(name: &str, connect: &str) -> Worker {
    Worker::spawn(example(name).env("ZKLOCK_CONFIG", CONFIG).env("ZKLOCK_CONNECT", connect))
}

fn client(connect: &str) -> Client {
    Client::new(&Config::from_file(CONFIG).unwrap().with_connect("default", connect).unwrap(), "default").unwrap()
}

/// The rest of the next line that starts with `prefix`.
async fn line_starting(worker: &mut Worker, prefix: &str) -> String {
    let found = async {
        loop {
            if let Some(rest) = worker.line().await.strip_prefix(prefix) {
                return rest.to_owned();
            }
        }
    };
    zklock_tests::within(prefix, found).await
}

async fn takes_over(worker: &mut Worker) -> i64 {
    line_starting(worker, "active with token ").await.parse().unwrap()
}

async fn assert_problem_and_cure(bank: &mut Command, store: &str) {
    let mut bank = Worker::spawn(bank);
    bank.wait_for_success().await;
    let lines = bank.remaining_lines().await;
    assert!(lines[0].starts_with(store), "{lines:#?}");
    assert!(lines[3].starts_with("Without a lock") && lines[3].contains("WRONG"), "{lines:#?}");
    assert!(lines[4].starts_with("With #[") && lines[4].ends_with("paid out $100: right"), "{lines:#?}");
}

#[tokio::test]
async fn the_bank_shows_the_problem_and_the_cure_with_no_server() {
    assert_problem_and_cure(&mut example("bank"), "Store: in-process").await;
}

#[tokio::test]
async fn the_bank_shows_them_across_processes_on_zookeeper() {
    let proxy = Server::shared().await.proxy();
    assert_problem_and_cure(example("bank").env("ZKLOCK_CONNECT", proxy.address()), "Store: ZooKeeper at").await;
    assert!(proxy.sessions().len() > 4, "each teller has a session of its own");
}

#[tokio::test]
async fn followers_print_the_address_of_each_new_leader() {
    let connect = Server::shared().await.address() + &unique_path("singleton");
    let lock = client(&connect).lock("/workers/mailer");
    let mut copies = Vec::new();
    for address in ["127.0.0.1:8081", "127.0.0.1:8082", "127.0.0.1:8083"] {
        let mut command = example("singleton");
        copies.push(Worker::spawn(command.arg(address).env("ZKLOCK_CONFIG", CONFIG).env("ZKLOCK_CONNECT", &connect)));
        eventually("the copy queues", || async { lock.participants().await.unwrap().len() == copies.len() }).await;
    }
    for follower in &mut copies[1..] {
        assert_eq!(line_starting(follower, "following ").await, "127.0.0.1:8081");
    }
    lock.revoke().await.unwrap();
    takes_over(&mut copies[1]).await;
    for follower in [0, 2] {
        assert_eq!(line_starting(&mut copies[follower], "following ").await, "127.0.0.1:8082");
    }
}

#[tokio::test]
async fn a_standby_takes_over_after_a_revocation_an_interrupt_and_a_crash() {
    let connect = Server::shared().await.address() + &unique_path("singleton");
    let lock = client(&connect).lock("/workers/mailer");
    let queue_of = async |length| {
        eventually("the standbys queue", || async { lock.participants().await.unwrap().len() == length }).await;
    };
    let mut first = start("singleton", &connect);
    let mut tokens = vec![takes_over(&mut first).await];
    let mut second = start("singleton", &connect);
    second.expect("standing by").await;
    second.expect(&format!("following process-{}", first.id())).await;
    queue_of(2).await;
    first.expect("finished batch 1").await;
    assert_eq!(second.try_line(), None);

    lock.revoke().await.unwrap();
    tokens.push(takes_over(&mut second).await);
    line_starting(&mut first, "stepped down").await;

    second.signal(Signal::INT);
    line_starting(&mut second, "stepped down").await;
    second.wait_for_success().await;
    tokens.push(takes_over(&mut first).await);

    let mut third = start("singleton", &connect);
    queue_of(2).await;
    first.kill();
    tokens.push(takes_over(&mut third).await);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[tokio::test]
async fn sigterm_ends_the_leaders_body_and_frees_its_lock() {
    let connect = Server::shared().await.address() + &unique_path("singleton");
    let mut leader = start("singleton", &connect);
    takes_over(&mut leader).await;
    leader.signal(Signal::TERM);
    line_starting(&mut leader, "stepped down").await;
    leader.wait_for_success().await;
    assert!(client(&connect).lock("/workers/mailer").participants().await.unwrap().is_empty());
}

#[tokio::test]
async fn the_shards_move_as_workers_join_and_leave_with_no_server() {
    let mut shards = Worker::spawn(&mut example("shards"));
    for line in ["a owns 12:", "b joins", "b owns 6:", "c joins", "c owns 4:", "a leaves", "c owns 6:", "c owns 12:"] {
        line_starting(&mut shards, line).await;
    }
    shards.wait_for_success().await;
}

#[tokio::test]
async fn the_shards_move_between_processes_after_a_join_and_sigterm() {
    let connect = Server::shared().await.address() + &unique_path("shards");
    let owns = async |worker: &mut Worker, count: u32| {
        line_starting(worker, &format!("process-{} owns {count}:", worker.id())).await
    };
    let mut first = start("shards", &connect);
    owns(&mut first, 12).await;
    let mut second = start("shards", &connect);
    assert_eq!(owns(&mut first, 6).await, " {0, 1, 2, 3, 4, 5}");
    assert_eq!(owns(&mut second, 6).await, " {6, 7, 8, 9, 10, 11}");
    first.signal(Signal::TERM);
    first.wait_for_success().await;
    owns(&mut second, 12).await;
}

#[tokio::test]
async fn the_job_runs_once_each_time_on_three_copies_with_skewed_clocks() {
    let connect = Server::shared().await.address() + &unique_path("job");
    let mut copies = [-250, 0, 250].map(|skew| {
        let mut command = zklock_tests::command_with_skewed_clock(example("scheduled_job").get_program(), skew);
        Worker::spawn(command.env("ZKLOCK_CONFIG", CONFIG).env("ZKLOCK_CONNECT", &connect))
    });
    let mut numbers = Vec::new();
    eventually("three runs", || {
        numbers.extend(copies.iter_mut().filter_map(Worker::try_line));
        std::future::ready(numbers.len() >= 3)
    })
    .await;
    for copy in &mut copies {
        copy.signal(Signal::TERM);
        copy.wait_for_success().await;
        numbers.extend(copy.remaining_lines().await);
    }
    let mut numbers: Vec<i64> = numbers.iter().map(|line| line["writing report ".len()..].parse().unwrap()).collect();
    numbers.sort_unstable();
    assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.iter().all(|number| number % 3000 == 0), "{numbers:?}");
}
