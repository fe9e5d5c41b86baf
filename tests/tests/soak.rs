//! A short run of the soak command.

use std::process::Command;

fn soak(arguments: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_soak")).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
fn half_a_minute_of_random_faults_breaks_no_promise() {
    let (passed, report) = soak(&["--duration", "30s", "--seed", "1"]);
    assert!(passed && report.contains("\nviolations: 0\n"), "{report}");
    let figure =
        |name| report.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok()).unwrap_or(0);
    assert!(figure("faults:") >= 10 && figure("  Lost") > 0 && figure("writes accepted:") > 0, "{report}");
}

#[test]
fn a_bad_duration_is_refused_before_anything_starts() {
    for duration in ["soon", "1s", "2days"] {
        let (passed, report) = soak(&["--duration", duration]);
        assert!(!passed && report.contains("--duration") && !report.contains("starting"), "{report}");
    }
}
