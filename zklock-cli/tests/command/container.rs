//! The first process of a container, which has the id 1 and gets only the signals that it asks for.
//!
//! Each test has a PID namespace of its own, so that a signal for the wrong processes can reach none outside it.

use std::process::Command;

use zklock_tests::Worker;

use crate::site::{Site, ZKLOCK, finish};

fn container(site: &Site) -> Command {
    let mut command = site.program("unshare");
    command.args(["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]).env("Z", ZKLOCK);
    command
}

/// Becomes `bash script` on a terminal, as `docker run -it` would. Its child stays outside the script's group
/// and copies our pipes to and from the terminal. That child blocks SIGINT, so `/proc` shows whether it was sent one.
const SCRIPT_ON_A_TERMINAL: &str = "import fcntl, os, select, signal, termios
assert os.getpid() == 1
master, terminal = os.openpty()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
bystander = os.fork()
if bystander == 0:
    while True:
        source = select.select([0, master], [], [])[0][0]
        os.write(master if source == 0 else 1, os.read(source, 1024) or os._exit(0))
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
os.setsid()
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
for stream in 0, 1, 2: os.dup2(terminal, stream)
os.execvp('bash', ['bash', 'script', str(bystander)])";

#[tokio::test]
async fn ctrl_c_stops_a_script_that_is_the_first_process_and_no_other_process() {
    let site = Site::new().await;
    let script = r#"trap 'grep ShdPnd /proc/$1/status > pending' EXIT
        for job in 'echo in; read line' 'touch ran-again'; do "$Z" run /a --quiet -- sh -c "$job"; done"#;
    std::fs::write(site.file("script"), script).unwrap();
    let mut script = Worker::spawn(container(&site).args(["python3", "-c", SCRIPT_ON_A_TERMINAL]));
    script.expect("in\r").await;
    script.send("\x03");
    script.wait().await;

    let pending = std::fs::read_to_string(site.file("pending")).unwrap();
    assert_eq!(pending, "ShdPnd:\t0000000000000000\n", "a process outside the script was signalled");
    assert!(!site.file("ran-again").exists());
}

/// Starts zklock as the first process. It is sent the signal whose name is then written to its stdin.
fn first_process(site: &Site, arguments: &str) -> Worker {
    let script = format!(r#"[ $$ = 1 ] || exit; exec 3<&0; (read name <&3; kill -s $name 1) & exec "$Z" {arguments}"#);
    Worker::spawn(container(site).args(["sh", "-c", &script]))
}

#[tokio::test]
async fn a_signal_ends_status_watch() {
    let site = Site::new().await;
    for (signal, code) in [("TERM", 143), ("INT", 130), ("HUP", 129)] {
        let mut zklock = first_process(&site, "status --watch --json");
        zklock.expect("[]").await;
        zklock.send(signal);
        finish(zklock).await.assert(code, "");
    }
}

#[tokio::test]
async fn a_signal_ends_the_wait_for_a_lock() {
    for arguments in ["mark /a --set 1 --timeout 1h", "run /a -- true"] {
        let site = Site::new().await;
        let _guard = site.rival.lock("/a").acquire().await.unwrap();
        let mut zklock = first_process(&site, arguments);
        site.wait_for_queue("/a", 2).await;
        zklock.send("TERM");
        finish(zklock).await.assert(143, "");
    }
}
