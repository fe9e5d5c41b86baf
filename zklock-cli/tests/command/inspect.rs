//! `zklock status` and `zklock check`, and how a client is chosen.

use std::process::Stdio;

use serde_json::{Value, json};
use zklock_tests::{Curator, Kazoo, Server, Worker};

use crate::site::{Outcome, Site, finish};

#[tokio::test]
async fn status_lists_our_locks_and_those_of_curator_and_kazoo_in_order() {
    let (site, server) = (Site::new().await, Server::shared().await);
    assert_eq!(site.call("status").await.stdout, "no lock is held at or below /");
    assert_eq!(site.call("status --json").await.stdout, "[]");

    let address = server.address();
    let (curator, kazoo) = tokio::join!(Curator::connect(&address), Kazoo::connect(&address));
    let (java, python) = (curator.read(&format!("{}/x/java", site.root)), kazoo.lock(&format!("{}/x/py", site.root)));
    java.acquire().await;
    python.acquire().await;
    let permit = site.rival.lock("/y").permits(2).acquire().await.unwrap();
    let _writer = site.run("/x/java --write", "true");
    site.wait_for_queue("/x/java", 2).await;

    let table = site.call("status").await.stdout;
    let rows: Vec<Vec<_>> = table
        .lines()
        .filter(|row| !row.starts_with("busiest: /x/java has 1"))
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(rows[0], ["PATH", "KIND", "STATE", "WAITED+HELD", "TOKEN", "IDENTITY"]);
    let summary: Vec<_> = rows[1..].iter().map(|row| row[..3].join(" ")).collect();
    assert_eq!(
        summary,
        ["/x/java read holding", "/x/java write waiting", "/x/py mutex holding", "/y semaphore holding"]
    );
    assert_eq!([rows[2][5], rows[3][5], rows[4][5]], ["default", "kazoo", "rival"]);
    assert_eq!(rows[4][4], permit.token().to_string());

    let locks: Value = serde_json::from_str(&site.call("status /y --json").await.stdout).unwrap();
    let holder = &locks[0]["participants"][0];
    let expected = json!([{ "path": "/y", "participants": [{
        "kind": "semaphore", "state": "holding", "identity": "rival", "revoke_requested": false,
        "token": i64::from(permit.token()), "node": site.queue("/y").await[0].node,
        "since": humantime::format_rfc3339_millis(site.queue("/y").await[0].since).to_string(),
        "age_seconds": holder["age_seconds"].as_u64().filter(|&age| age < 600),
    }]}]);
    assert_eq!(locks, expected);
}

#[tokio::test]
async fn node_data_and_paths_cannot_inject_terminal_codes() {
    let (site, observer) = (Site::new().await, Server::shared().await.observer().await);
    let (path, data) = ("/a\u{202e}b", "x\x1b[2J\r\n\x7f\u{9b}\u{2066}\u{1f512}");
    observer.create(&format!("{}{path}", site.root), b"").await;
    observer.create_contender(&format!("{}{path}/_c_0-lock-", site.root), data.as_bytes()).await;

    let table = site.call("status").await.stdout;
    assert!(table.contains(r"/a\u{202e}b") && table.ends_with("x\\u{1b}[2J\\r\\n\\u{7f}\\u{9b}\\u{2066}\u{1f512}"));
    let json = site.call("status --json").await.stdout;
    let locks: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&locks[0]["path"], &locks[0]["participants"][0]["identity"]), (&json!(path), &json!(data)));
    let busy = site.call(&format!("run {path} --timeout 0s -- true")).await;
    busy.assert(75, "[2J");
    for text in [table, json, busy.stderr, site.call(&format!("revoke {path}")).await.stdout] {
        assert!(!text.contains(['\x1b', '\r', '\x7f', '\u{9b}', '\u{202e}', '\u{2066}']), "{text:?}");
    }
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let site = Site::new().await;
    let (_, closed) = std::io::pipe().unwrap();
    let output = site.zklock("status").stdout(closed).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn check_reports_the_negotiated_timing_and_leaves_nothing() {
    let site = Site::with("session_timeout = '100s'").await;
    let report = site.call("check").await;
    report.assert(0, "");
    for line in
        ["session timeout  40s", "lease            20s", "stop margin      2s", "round trip", "trial lock       ok"]
    {
        assert!(report.stdout.contains(line), "{report:#?}");
    }
    assert_eq!(Server::shared().await.observer().await.children(&site.root).await, [""; 0]);
}

#[tokio::test]
async fn check_says_what_is_wrong() {
    let site = Site::with("connect_timeout = '300ms'").await;
    site.proxy.refuse();
    site.call("check").await.assert(69, "ZooKeeper");
    std::fs::write(site.file("typo.toml"), "[clients.default]\nconect = '127.0.0.1:1'").unwrap();
    site.call("check --config typo.toml").await.assert(78, "typo.toml, line 2");
    std::fs::remove_file(site.file("zklock.toml")).unwrap();
    site.call("check").await.assert(78, "no configuration");
}

#[tokio::test]
async fn flags_outrank_the_environment_and_keep_the_files_namespace() {
    let (site, direct) = (Site::new().await, Server::shared().await.address());
    let _guard = site.rival.lock("/a").acquire().await.unwrap();
    let finds_the_lock = async |arguments: &str, variable: &str| {
        let outcome = finish(Worker::spawn(site.zklock(arguments).env("ZKLOCK_CONNECT", variable))).await;
        assert!(outcome.stdout.contains("rival"), "{arguments}: {outcome:#?}");
    };
    finds_the_lock("status /a --config zklock.toml", "").await;
    site.proxy.refuse();
    finds_the_lock("status /a --config zklock.toml", &direct).await;
    finds_the_lock("status /a", &direct).await;
    finds_the_lock("--client rival status /a", "").await;
    finds_the_lock(&format!("status /a --connect {direct}"), "in-process").await;
    std::fs::remove_file(site.file("zklock.toml")).unwrap();
    finds_the_lock(&format!("status {}/a --connect {direct}", site.root), "").await;
}

#[tokio::test]
async fn variables_set_the_default_client_and_check_shows_the_root_in_use() {
    let (site, direct) = (Site::new().await, Server::shared().await.address());
    let check = async |arguments: &str, variables: &[(&str, &str)]| {
        finish(Worker::spawn(site.zklock(arguments).envs(variables.iter().copied()))).await
    };
    let shows = |outcome: Outcome, root: &str| {
        assert!(outcome.stdout.contains(&format!("\nroot             {root}\n")), "{outcome:#?}");
        assert_eq!((outcome.code, &*outcome.stderr), (Some(0), ""));
    };
    let other = format!("{}/my team", site.root);
    let namespace = [("ZKLOCK_NAMESPACE", &*other), ("ZKLOCK_TOKEN", "7"), ("ZKLOCK_TOKENS", "7")];
    shows(check("check", &[]).await, &site.root);
    shows(check("check", &namespace).await, &other);
    shows(check("check --config zklock.toml", &namespace).await, &other);

    let commented = format!("{direct}/prod # main cluster");
    check("check", &[("ZKLOCK_CONNECT", &commented)]).await.assert(78, "followed by a comment");
    let misspelt = check("check", &[("ZKLOCK_NAMESPCE", "prod")]).await;
    misspelt.assert(78, "ZKLOCK_NAMESPCE is unknown");
    assert_eq!(misspelt.stderr.lines().count(), 1);

    std::fs::remove_file(site.file("zklock.toml")).unwrap();
    shows(check(&format!("check --connect {direct}"), &namespace).await, &other);
    shows(check(&format!("check --connect {direct}"), &[]).await, "/");
}

#[tokio::test]
async fn a_capital_m_is_not_taken_for_months() {
    let site = Site::new().await;
    for option in ["--timeout", "--hold-at-most"] {
        site.call(&format!("run /a {option} 10M -- true")).await.assert(64, "for minutes write 10m");
    }
}
