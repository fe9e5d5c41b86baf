//! 600 callers on three processes want one cache entry, which takes 1 s to compute and 10 ms to read.

use std::collections::BTreeMap;
use std::process::Command;

use tempfile::TempDir;
use zklock_tests::{Server, Worker, unique_path};

/// How often each line was printed.
async fn stampede(way: &str, first_computation_fails: bool) -> BTreeMap<String, usize> {
    let (connect, dir) = (Server::shared().await.address() + &unique_path("stampede"), TempDir::new().unwrap());
    if first_computation_fails {
        std::fs::write(dir.path().join("entry.fail"), "").unwrap();
    }
    let mut processes = [(); 3].map(|()| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stampede"));
        Worker::spawn(command.arg(&connect).arg(dir.path().join("entry")).args(["200", way]))
    });
    for process in &mut processes {
        process.expect("ready").await;
    }
    processes.iter_mut().for_each(|process| process.send("go"));
    let mut counts = BTreeMap::new();
    for process in &mut processes {
        for line in process.remaining_lines().await {
            *counts.entry(line).or_default() += 1;
        }
        process.wait_for_success().await;
    }
    counts
}

fn lines<const N: usize>(counts: [(&str, usize); N]) -> BTreeMap<String, usize> {
    counts.map(|(line, count)| (line.to_owned(), count)).into()
}

#[tokio::test]
async fn with_the_recipe_one_computes_and_none_times_out() {
    assert_eq!(stampede("recipe", false).await, lines([("computing", 1), ("the value", 600)]));
}

#[tokio::test]
async fn if_the_computation_fails_one_other_caller_computes() {
    let expected = lines([("computing", 2), ("the computation failed", 1), ("the value", 599)]);
    assert_eq!(stampede("recipe", true).await, expected);
}

#[tokio::test]
async fn behind_a_plain_mutex_many_time_out() {
    let counts = stampede("mutex", false).await;
    assert!(counts["computing"] == 1 && counts["Timeout"] >= 100, "{counts:?}");
}
