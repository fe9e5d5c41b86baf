//! How a fresh process finds its configuration. The registry is filled once, so each case is a process of its own.

use std::process::Command;

use zklock_tests::Server;

/// Runs the `first-use` program in a directory with these files, and gives what it printed.
fn run(files: &[(&str, &str)], variables: &[(&str, &str)], steps: &[&str]) -> String {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_first-use"));
    command.current_dir(&dir).env_remove("ZKLOCK_CONFIG").env_remove("ZKLOCK_CONNECT");
    let output = command.envs(variables.iter().copied()).args(steps).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const LOCAL: &str = "[clients.default]\nconnect = \"in-process\"\nidentity = \"from the local file\"";
const OTHER: &str = "[clients.default]\nconnect = \"in-process\"\nidentity = \"from the other file\"";
const BOTH: &[(&str, &str)] = &[("zklock.toml", LOCAL), ("other.toml", OTHER)];

#[test]
fn with_nothing_a_call_says_where_it_looked_and_a_later_init_still_works() {
    let printed = run(&[("other.toml", OTHER)], &[], &["call", "other.toml", "call"]);
    let (failure, rest) = printed.split_once('\n').unwrap();
    for expected in ["Config: lock /first-use: ", "ZKLOCK_CONFIG", "ZKLOCK_CONNECT", "/zklock.toml"] {
        assert!(failure.contains(expected), "{failure}");
    }
    assert_eq!(rest, "initialised\nran in-process as from the other file\n");
}

#[test]
fn the_file_is_the_one_named_or_else_the_local_one() {
    assert_eq!(run(BOTH, &[], &["call"]), "ran in-process as from the local file\n");
    assert_eq!(run(BOTH, &[("ZKLOCK_CONFIG", "other.toml")], &["call"]), "ran in-process as from the other file\n");
    let missing = run(BOTH, &[("ZKLOCK_CONFIG", "gone.toml"), ("ZKLOCK_CONNECT", "in-process")], &["call"]);
    assert!(
        missing.starts_with("Config: ") && missing.contains("gone.toml") && missing.contains("ZKLOCK_CONFIG"),
        "{missing}"
    );
}

#[tokio::test]
async fn the_connect_variable_replaces_that_one_setting_and_is_enough_alone() {
    let address = Server::shared().await.address();
    let connect = [("ZKLOCK_CONNECT", &*address)];
    assert_eq!(run(BOTH, &connect, &["call"]), "ran on ZooKeeper as from the local file\n");
    assert!(run(&[], &connect, &["call"]).starts_with("ran on ZooKeeper as "));
    assert!(run(&[], &[("ZKLOCK_CONNECT", "a b")], &["call"]).contains("(from ZKLOCK_CONNECT)"));
}

#[test]
fn a_bad_file_is_reported_and_the_body_never_runs() {
    let printed =
        run(&[("zklock.toml", "[clients.default]\n\nconect = \"x\"")], &[("ZKLOCK_CONNECT", "in-process")], &["call"]);
    assert!(
        printed.starts_with("Config: ") && printed.contains("zklock.toml, line 3: unknown field `conect`"),
        "{printed}"
    );
}

#[test]
fn an_explicit_file_outranks_the_one_that_the_environment_names_and_is_read_once() {
    let printed = run(BOTH, &[("ZKLOCK_CONFIG", "zklock.toml")], &["other.toml", "zklock.toml", "call"]);
    let lines: Vec<_> = printed.lines().collect();
    assert_eq!([lines[0], lines[2]], ["initialised", "ran in-process as from the other file"]);
    assert!(lines[1].starts_with("Config: the client registry is filled already"), "{printed}");
}

#[test]
fn services_with_one_file_and_one_environment_have_one_root() {
    let namespace = ("ZKLOCK_NAMESPACE", "prod");
    assert_eq!(run(BOTH, &[namespace], &["other.toml", "root"]), "initialised\n/prod\n");
    assert_eq!(run(BOTH, &[namespace, ("ZKLOCK_CONFIG", "other.toml")], &["root"]), "/prod\n");
}

#[test]
fn an_explicit_configuration_is_refused_if_a_variable_names_another_root() {
    let agreeing = format!("{OTHER}\nnamespace = \"prod\"");
    let printed = run(&[], &[("ZKLOCK_NAMESPACE", "prod")], &[OTHER, &agreeing, "root"]);
    let (refusal, rest) = printed.split_once('\n').unwrap();
    assert!(refusal.starts_with("Config: ") && refusal.contains("ZKLOCK_NAMESPACE"), "{refusal}");
    assert_eq!(rest, "initialised\n/prod\n");
}

#[test]
fn calls_fail_after_a_shutdown_whether_or_not_one_came_before() {
    for steps in [&["shutdown", "call"][..], &["call", "shutdown", "call"], &["shutdown", "other.toml", "call"]] {
        let printed = run(BOTH, &[], steps);
        assert!(printed.lines().last().unwrap().starts_with("Shutdown: "), "{printed}");
    }
}

#[test]
fn a_misspelt_variable_is_refused_however_the_configuration_is_given() {
    let printed = run(BOTH, &[("ZKLOCK_NAMESPCE", "billing")], &["call", "other.toml", OTHER, "call"]);
    let is_refusal = |line: &&str| line.starts_with("Config: ") && line.contains("the nearest key is `namespace`");
    assert_eq!(printed.lines().filter(is_refusal).count(), 4, "{printed}");
}

#[test]
fn with_nothing_a_call_names_the_test_store() {
    let printed = run(&[], &[], &["call"]);
    assert!(printed.starts_with("Config: ") && printed.contains("TestStore::install()"), "{printed}");
}
