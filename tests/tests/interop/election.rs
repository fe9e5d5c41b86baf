//! One election, shared with Curator's `LeaderSelector`.

use zklock_runtime::{Participant, Watch};
use zklock_tests::java::{Jvm, Program};
use zklock_tests::{Server, Worker, unique_path, within};

use crate::fleet::client;

const JAVA: &str = "java.internal:8080";
const RUST: &str = "rust.internal:9090";

/// Reads until these are the candidates, and checks that only the first of them leads.
async fn wait_for_candidates(election: &mut Watch<Vec<Participant>>, wanted: &[&str]) {
    loop {
        let candidates = within("the election to change", election.next()).await.unwrap().unwrap();
        if candidates.iter().map(|candidate| &candidate.identity).eq(wanted) {
            assert!(candidates[0].is_holder && !candidates[1..].iter().any(|candidate| candidate.is_holder));
            return;
        }
    }
}

async fn ask(java: &mut Worker, question: &str) -> String {
    java.send(question);
    java.line().await
}

#[tokio::test]
async fn each_side_leads_in_turn_and_sees_the_others_identity() {
    let (path, address) = (unique_path("election"), Server::shared().await.address());
    let program = Program::compile("SelectorCandidate", include_str!("../../peers/SelectorCandidate.java"));
    let candidate = client().await.lock(&path).identity(RUST);
    let mut election = candidate.watch();

    let first_term = candidate.acquire().await.unwrap();
    let mut java = Worker::spawn(program.command(Jvm::Quick).args([&address, &path, JAVA]));
    wait_for_candidates(&mut election, &[RUST, JAVA]).await;
    // Had Java been elected too, "leading" would come before these answers.
    assert_eq!(ask(&mut java, "leader").await, RUST);
    assert_eq!(ask(&mut java, "participants").await, format!("{RUST} {JAVA}"));

    first_term.release().await;
    java.expect("leading").await;
    assert_eq!(candidate.try_acquire().await.unwrap_err().holder(), Some(JAVA));
    let second_term = tokio::spawn(candidate.acquire());
    wait_for_candidates(&mut election, &[JAVA, RUST]).await;
    assert_eq!(ask(&mut java, "leader").await, JAVA);
    assert!(!second_term.is_finished());

    java.send("resign");
    let _second_term = within("our second term", second_term).await.unwrap().unwrap();
    wait_for_candidates(&mut election, &[RUST, JAVA]).await;
    assert_eq!(ask(&mut java, "leader").await, RUST);
}
