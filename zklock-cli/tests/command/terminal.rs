//! `zklock run` typed into an interactive shell, on a pseudo-terminal.

use zklock_tests::Worker;

use crate::site::{Site, ZKLOCK};

/// Python's `pty` gives the shell a session with a controlling terminal, and copies our pipes to and from that.
const SHELL: &str = "import pty; pty.spawn(['bash', '--norc', '--noprofile', '--noediting', '+H', '-i'])";

struct Shell(Worker);

impl Shell {
    fn start(site: &Site) -> Self {
        let mut python = site.program("python3");
        Self(Worker::spawn(python.args(["-c", SHELL]).env("Z", ZKLOCK).env("PS1", "").env("HISTFILE", "")))
    }

    /// The terminal echoes what is typed, so scripts print texts that differ from their source.
    async fn shows(&mut self, text: &str) -> String {
        let mut screen = String::new();
        while !screen.contains(text) {
            let line = self.0.line_within(zklock_tests::PATIENCE).await;
            screen += &line.unwrap_or_else(|| panic!("{text:?} is not on the screen: {screen}"));
        }
        screen
    }
}

const ASK: &str = r#"$Z run /a -- sh -c 'echo asks-$((1)); read word </dev/tty; echo "got-$word"'"#;

#[tokio::test]
async fn a_command_reads_from_the_terminal_and_gives_it_back() {
    let site = Site::new().await;
    let mut shell = Shell::start(&site);
    // Under a shell without job control, only zklock can give the terminal back.
    std::fs::write(site.file("script"), format!("{ASK}; echo over-$?; read word; echo then-$word")).unwrap();
    for command in ["sh script", "sh script | cat"] {
        shell.0.send(command);
        shell.shows("asks-1").await;
        shell.0.send("one");
        shell.shows("got-one").await;
        shell.shows("over-0").await;
        shell.0.send("two");
        shell.shows("then-two").await;
    }
}

#[tokio::test]
async fn a_background_command_gets_the_terminal_after_fg() {
    let site = Site::new().await;
    let mut shell = Shell::start(&site);
    shell.0.send(&format!("{ASK} &"));
    shell.shows("waits for the terminal").await;
    shell.0.send("fg");
    shell.0.send("one");
    shell.shows("got-one").await;
}

#[tokio::test]
async fn ctrl_z_does_not_suspend_a_holder() {
    let site = Site::new().await;
    let mut shell = Shell::start(&site);
    shell.0.send(ASK);
    shell.shows("asks-1").await;
    shell.0.send("\x1aone");
    let screen = shell.shows("got-one").await;
    if !screen.contains("cannot be suspended") {
        shell.shows("cannot be suspended").await;
    }
}

#[tokio::test]
async fn ctrl_c_ends_the_calling_script_too_while_waiting_or_running() {
    let site = Site::new().await;
    let mut guard = Some(site.rival.lock("/a").acquire().await.unwrap());
    std::fs::write(site.file("script"), format!("{ASK}; touch went-on")).unwrap();
    for sign in ["held by rival", "asks-1"] {
        let mut shell = Shell::start(&site);
        shell.0.send("PROMPT_COMMAND='echo status-$?'; bash script");
        shell.shows(sign).await;
        shell.0.send("\x03");
        shell.shows("status-130").await;
        assert_eq!(site.queue("/a").await.len(), usize::from(guard.take().is_some()));
        assert!(!site.file("went-on").exists());
    }
}

#[tokio::test]
async fn ctrl_c_stops_the_background_processes_of_a_job_too() {
    let site = Site::new().await;
    let mut shell = Shell::start(&site);
    for (rest, sign) in [("echo in-$((1)); read line", "in-1"), ("", "waiting for sleep")] {
        shell.0.send(&format!("PROMPT_COMMAND='echo status-$?'; $Z run /a -- sh -c 'sleep 90 & {rest}'"));
        shell.shows(sign).await;
        shell.0.send("\x03");
        shell.shows("status-130").await;
        assert!(site.queue("/a").await.is_empty());
        shell.0.send("true; echo next-$((1))");
        shell.shows("next-1").await;
    }
}

#[tokio::test]
async fn a_run_that_exits_with_zero_on_ctrl_c_is_not_done() {
    let site = Site::new().await;
    let mut shell = Shell::start(&site);
    shell.0.send(r#"$Z run /a --once 1 -- sh -c 'trap "exit 0" INT; echo in-$((1)); while :; do sleep 0.05; done'"#);
    shell.shows("in-1").await;
    shell.0.send("\x03");
    shell.shows("not marked as done").await;
    assert!(site.rival.marks_under("/").await.unwrap().is_empty());
}

/// Once the job has read from the terminal, the terminal's signals go to the job and not to zklock.
#[tokio::test]
async fn a_run_that_has_used_the_terminal_is_done_only_if_nobody_has_interrupted_it() {
    let site = Site::new().await;
    let mut shell = Shell::start(&site);
    let job = r#"trap "exit 0" INT QUIT; echo asks-$((1)); read word; echo "got-$word"; read word"#;
    for (key, status, marks) in [("\x03", 130, 0), ("\x1c", 131, 0), ("two", 0, 1)] {
        shell.0.send(&format!("PROMPT_COMMAND='echo status-$?'; $Z run /a --once 1 -- sh -c '{job}'"));
        shell.shows("asks-1").await;
        shell.0.send("one");
        shell.shows("got-one").await;
        shell.0.send(key);
        shell.shows(&format!("status-{status}")).await;
        assert_eq!(site.rival.marks_under("/").await.unwrap().len(), marks, "after {key:?}");
    }
}
