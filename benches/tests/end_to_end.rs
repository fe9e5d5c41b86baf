//! The benchmark's command, on real servers, with tiny durations. Nothing here asserts a speed.

use std::process::{Command, Output};

fn bench(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_zklock-bench"));
    command.args("--repeats 1 --warm-server 0s --warm-curator 0s".split(' ')).args(arguments.split(' '));
    command
}

fn report(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// The table rows that have `label` in `column`.
fn rows<'a>(report: &'a str, column: usize, label: &str) -> Vec<Vec<&'a str>> {
    let rows = report.lines().filter_map(|line| line.strip_prefix('|'));
    let rows = rows.map(|row| row.split('|').map(str::trim).collect::<Vec<_>>());
    rows.filter(|cells| cells.get(column) == Some(&label)).collect()
}

fn figure(cell: &str) -> f64 {
    cell.replace(',', "").parse().unwrap()
}

#[test]
fn every_contender_is_measured_behind_the_link() {
    let report = report(&mut bench("--workloads one-key,64-new-keys,4x1 --duration 20ms"));
    for contender in ["zklock", "zklock, confirm_release", "Curator", "PostgreSQL", "Redis", "bare loop"] {
        let rows = rows(&report, 1, contender);
        assert_eq!(rows.len(), if contender == "bare loop" { 2 } else { 3 }, "{contender} in {report}");
        assert!(rows.iter().all(|row| figure(row[4]) >= 2.0), "a call of {contender} crosses the link: {report}");
    }
    let ratios = rows(&report, 0, "64 callers, new keys").pop().unwrap();
    assert!(ratios[1..7].iter().all(|ratio| figure(ratio).is_finite()), "{report}");
}

#[test]
fn a_contender_without_a_lock_fails_the_run() {
    let output =
        bench("--workloads 1x64 --contenders bare --link direct --duration 20ms --check-bare").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && stderr.contains("exclusion violated"), "{stderr}");
}

#[test]
fn round_trips_requests_and_writes_are_counted() {
    let report = report(&mut bench("--sections round-trips,ordinary --contenders zklock --calls 4 --duration 20ms"));
    assert!(figure(rows(&report, 0, "A hand-over between processes")[0][1]).is_finite(), "{report}");
    let loads = rows(&report, 1, "zklock");
    // The first is the header of the round trips.
    assert_eq!(loads.len(), 4, "{report}");
    assert!(loads[1..].iter().all(|row| figure(row[2]) >= figure(row[3]) && figure(row[3]) >= 1.0), "{report}");
}

/// It runs the `zklock` command too, which `cargo test --workspace` has built by then.
#[test]
fn every_feature_is_timed() {
    let report = report(&mut bench("--sections features --small-only"));
    assert!(figure(rows(&report, 0, "`zklock status`: locks")[0][2]) >= 2.0, "it crosses the link: {report}");
}

#[test]
fn a_hang_up_holds_the_next_caller_up_for_the_lock_delay() {
    let report = report(&mut bench("--sections lock-delay --calls 8 --lock-delay 500ms"));
    let delayed = rows(&report, 1, "500ms");
    assert_eq!([delayed[0][0], delayed[1][0]], ["none", "1 in 100"], "{report}");
    assert!(figure(delayed[1][4]) >= 450.0, "{report}");
    for processes in ["1", "4"] {
        assert!(figure(rows(&report, 0, processes)[0][3]) >= 0.5, "{report}");
    }
}
