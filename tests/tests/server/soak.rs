//! Short runs of the soak command.

use tokio::process::Command;

use crate::load::take_turn;

async fn soak(arguments: &[&str]) -> (bool, String) {
    let _turn = take_turn().await;
    let output = Command::new(env!("CARGO_BIN_EXE_soak")).args(arguments).output().await.unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[tokio::test]
async fn half_a_minute_of_random_faults_breaks_no_promise() {
    let (passed, report) = soak(&["--duration", "30s", "--seed", "1"]).await;
    assert!(passed && report.contains("\nviolations: 0\n"), "{report}");
    let figure =
        |name| report.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok()).unwrap_or(0);
    assert!(figure("faults:") >= 10 && figure("  Lost") > 0 && figure("writes accepted:") > 0, "{report}");
    assert!(figure("  WouldDeadlock") > 0 && figure("  Shard") > 22, "{report}");
    assert!(figure("writes that landed after their body was dropped:") > 0, "{report}");
}

#[tokio::test]
async fn without_the_lock_delay_a_dropped_bodys_write_lands_beside_the_next_holder() {
    let (passed, report) = soak(&["--duration", "20s", "--seed", "1", "--workers", "2", "--lock-delay", "0s"]).await;
    assert!(!passed && report.contains("\n  LockDelay: "), "{report}");
}

/// Whether a thawed process keeps its connection is chance, and only those that do can overlap. So it takes many.
#[tokio::test]
async fn waiters_that_are_paused_granted_and_cut_off_stop_before_the_next_holder_starts() {
    let (passed, report) = soak(&["paused-waiter", "--session-timeout", "10s", "--grants", "10"]).await;
    assert!(passed && report.contains("\noverlaps: 0\n"), "{report}");
}

#[tokio::test]
async fn a_session_timeout_that_the_servers_would_change_is_refused() {
    for timeout in ["3s", "41s"] {
        let (passed, report) = soak(&["paused-waiter", "--session-timeout", timeout]).await;
        assert!(!passed && report.contains("grant only 4s..=40s"), "{report}");
    }
}

#[tokio::test]
async fn three_replicas_with_skewed_clocks_complete_no_period_twice_and_miss_none() {
    let (passed, report) = soak(&["jobs", "--duration", "30s", "--seed", "1"]).await;
    assert!(passed && report.contains("\nviolations: 0\n"), "{report}");
}

#[tokio::test]
async fn a_bad_duration_is_refused_before_anything_starts() {
    for duration in ["soon", "1s", "2days"] {
        let (passed, report) = soak(&["--duration", duration]).await;
        assert!(!passed && report.contains("--duration") && !report.contains("starting"), "{report}");
    }
}
