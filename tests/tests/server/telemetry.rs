//! The spans, events and metrics of docs/operating.md. Metrics are scraped over HTTP from a real Prometheus exporter.
//!
//! Subscriber and recorder are global, so each test has a process of its own.

use std::sync::LazyLock;
use std::time::Duration;

use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tracing::{Instrument, Level};
use zklock_runtime::{Client, ErrorKind, LockError, distributed_lock};
use zklock_tests::{ClientBuilder, PATIENCE, Port, Server, Trace, eventually, in_own_process, unique_path, within};

static EXPORTER: LazyLock<Port> = LazyLock::new(|| {
    let port = Port::reserve();
    let exporter = PrometheusBuilder::new().with_http_listener(port.address());
    // Outside a runtime it starts a thread of its own, which outlives the test that came first.
    std::thread::spawn(|| exporter.install()).join().unwrap().unwrap();
    port
});

/// Starts the exporter and the subscriber, which have to be there before the client.
fn observed(name: &str, connect: &str) -> ClientBuilder {
    LazyLock::force(&EXPORTER);
    Trace::record(Level::DEBUG);
    ClientBuilder::new(connect).named(name).set("session_timeout", "40s")
}

async fn client(name: &str) -> Client {
    observed(name, &Server::shared().await.address()).build()
}

/// Fills the global registry, for the tests that use the attribute.
async fn register() {
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    let address = Server::shared().await.address();
    let config = ["attribute", "unseen"].map(|name| observed(name, &address).text()).concat();
    REGISTERED.call_once(|| zklock_runtime::init(config.parse().unwrap()).unwrap());
}

async fn scrape() -> String {
    let mut stream = TcpStream::connect(EXPORTER.address()).await.unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut response = String::new();
    within("the scrape", stream.read_to_string(&mut response)).await.unwrap();
    assert!(response.starts_with("HTTP/1.0 200"), "{response}");
    response
}

/// The value of the series with this name and exactly these labels.
async fn sample(name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}=\"{value}\"")).collect();
    scrape().await.lines().find_map(|line| {
        let (found, value) = line.strip_prefix(name)?.strip_prefix('{')?.split_once("} ")?;
        let found: Vec<_> = found.split(',').map(String::from).collect();
        let same = found.len() == labels.len() && labels.iter().all(|label| found.contains(label));
        same.then(|| value.parse().unwrap())
    })
}

fn traces(client: &str) -> Vec<Trace> {
    Trace::all().into_iter().filter(|trace| trace.field("client") == client).collect()
}

/// Level, span and message of each; a span itself has no message.
fn outline(traces: &[Trace]) -> Vec<(Level, &str, &str)> {
    traces.iter().map(|trace| (trace.level, trace.span.unwrap_or(""), trace.field("message"))).collect()
}

#[distributed_lock(path = "/accounts/<id>", client = "attribute")]
async fn withdraw(id: &str) -> Result<(), LockError> {
    Ok(())
}

#[tokio::test]
async fn labels_carry_the_template_and_never_the_path() {
    in_own_process(async {
        register().await;
        for id in ["customer-1", "customer-2", "customer-3"] {
            withdraw(id).await.unwrap();
        }
        withdraw("").await.unwrap_err();
        zklock_runtime::client("attribute").unwrap().lock("/accounts/customer-4").run(async {}).await.unwrap();

        for (template, outcome, calls) in
            [("/accounts/<id>", "ok", 3.0), ("/accounts/<id>", "invalid_path", 1.0), ("unlabelled", "ok", 1.0)]
        {
            let labels = [("client", "attribute"), ("template", template), ("outcome", outcome)];
            assert_eq!(sample("zklock_calls_total", &labels).await, Some(calls), "{labels:?}");
        }
        assert!(!scrape().await.contains("customer"));
    })
    .await;
}

#[tokio::test]
async fn a_body_that_outlives_its_caller_is_counted_and_stays_in_its_span() {
    in_own_process(async {
        let lock = client("detached").await.lock(unique_path("detached")).label("t");
        let ((started, has_started), (go, may_go)) =
            (tokio::sync::oneshot::channel(), tokio::sync::oneshot::channel::<()>());
        let call = lock.run_to_completion(async {
            started.send(()).unwrap();
            may_go.await.unwrap();
            tracing::info!(client = "detached", "committed");
        });
        tokio::select! {
            _ = call.instrument(tracing::info_span!("request")) => unreachable!(),
            _ = has_started => {}
        }
        let labels = [("client", "detached"), ("template", "t")];
        assert_eq!(sample("zklock_detached_total", &labels).await, Some(1.0));
        assert_eq!(sample("zklock_held", &labels).await, Some(1.0));

        go.send(()).unwrap();
        let ok = [labels[0], labels[1], ("outcome", "ok")];
        eventually("the body to end", || async { sample("zklock_calls_total", &ok).await == Some(1.0) }).await;
        let traces = traces("detached");
        assert!(outline(&traces).contains(&(Level::INFO, "request", "committed")), "{traces:?}");
        assert!(traces.iter().any(|trace| trace.field("message") == "caller dropped; the body runs on"));
    })
    .await;
}

#[tokio::test]
async fn an_error_that_no_caller_sees_is_a_warning_and_a_failure() {
    in_own_process(async {
        use tokio::sync::oneshot::{Receiver, Sender, channel};

        #[distributed_lock(path = "/unseen", client = "unseen", on_cancel = "finish")]
        async fn commit(started: Sender<()>, go: Receiver<()>) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
            started.send(()).unwrap();
            Ok(go.await?)
        }

        register().await;
        let ((started, has_started), (go, may_go)) = (channel(), channel());
        tokio::select! {
            _ = commit(started, may_go) => unreachable!(),
            _ = has_started => {}
        }
        drop(go);
        let failed = [("client", "unseen"), ("template", "/unseen"), ("outcome", "failed")];
        eventually("the body to fail", || async { sample("zklock_calls_total", &failed).await == Some(1.0) }).await;
        let traces = traces("unseen");
        let warnings: Vec<_> = outline(&traces).into_iter().filter(|(level, ..)| *level == Level::WARN).collect();
        assert_eq!(warnings, [(Level::WARN, "", "body failed after its caller was dropped")]);
    })
    .await;
}

#[tokio::test]
async fn a_run_that_returns_an_error_is_a_warning_and_a_failure_in_every_form() {
    in_own_process(async {
        #[distributed_lock(path = "/failing", client = "attribute", schedule = "@daily", zone = "UTC")]
        async fn attribute() -> Result<(), Box<dyn std::error::Error>> {
            Err("no database".into())
        }

        register().await;
        let lock = zklock_runtime::client("attribute").unwrap().lock(unique_path("failing")).label("/failing");
        let (once, fail) = (lock.clone().once(1), || std::future::ready(Err::<(), _>("no database")));
        assert!(attribute().await.is_err());
        assert!(once.run(fail()).await.unwrap().is_err());
        assert!(once.run_confirmed(fail()).await.unwrap().is_err());
        assert!(once.run_to_completion(fail()).await.unwrap().is_err());
        let blocking = once.clone();
        let blocking = tokio::task::spawn_blocking(move || blocking.run_blocking(|| Err::<(), _>("no database")));
        assert!(blocking.await.unwrap().unwrap().is_err());
        assert!(once.mark(zklock_runtime::Mark::Before).run(fail()).await.unwrap().is_err());

        let calls = async |outcome| {
            sample("zklock_calls_total", &[("client", "attribute"), ("template", "/failing"), ("outcome", outcome)])
                .await
        };
        assert_eq!((calls("failed").await, calls("ok").await.unwrap_or(0.0)), (Some(6.0), 0.0));
        let traces = traces("attribute");
        let warnings = outline(&traces).into_iter().filter(|(level, ..)| *level == Level::WARN);
        assert_eq!(warnings.map(|(.., message)| message).collect::<Vec<_>>(), ["a run has failed"; 6]);

        tokio::spawn(lock.once_per(Duration::from_millis(100)).repeat(fail));
        eventually("a repeated run to fail", || async { calls("failed").await > Some(6.0) }).await;
    })
    .await;
}

#[tokio::test]
async fn a_run_that_is_done_already_has_an_outcome_of_its_own_and_no_warning() {
    in_own_process(async {
        let once = client("once").await.lock(unique_path("once")).label("t").once(1);
        for _ in 0..3 {
            let _ = once.run(async {}).await;
        }
        for (outcome, calls) in [("ok", 1.0), ("already_done", 2.0)] {
            let labels = [("client", "once"), ("template", "t"), ("outcome", outcome)];
            assert_eq!(sample("zklock_calls_total", &labels).await, Some(calls), "{outcome}");
        }
        assert!(traces("once").iter().all(|trace| trace.level == Level::DEBUG));
    })
    .await;
}

#[tokio::test]
async fn wait_and_hold_times_and_locks_held_are_measured() {
    in_own_process(async {
        const PAUSE: Duration = Duration::from_millis(200);
        let (path, client) = (unique_path("times"), client("times").await);
        let [first, second] = ["first", "second"].map(|template| [("client", "times"), ("template", template)]);
        let start = std::time::Instant::now();
        let guard = client.lock(&path).label("first").acquire().await.unwrap();
        let another = client.lock(unique_path("times")).label("first").acquire().await.unwrap();
        assert_eq!(sample("zklock_held", &first).await, Some(2.0));
        drop(another);

        let waiter = tokio::spawn(client.lock(&path).label("second").run(async {}));
        Server::shared().await.observer().await.wait_for_children(&path, 2).await;
        tokio::time::sleep(PAUSE).await;
        assert_eq!((sample("zklock_held", &first).await, sample("zklock_held", &second).await), (Some(1.0), None));
        drop(guard);
        waiter.await.unwrap().unwrap();

        let plausible = PAUSE.as_secs_f64()..2.0 * start.elapsed().as_secs_f64();
        assert!(plausible.contains(&sample("zklock_hold_seconds_sum", &first).await.unwrap()));
        let waited = sample("zklock_wait_seconds_sum", &second).await.unwrap();
        assert!(plausible.contains(&waited));
        assert!(sample("zklock_hold_seconds_sum", &second).await.unwrap() < waited, "a hold includes no wait");
        for (labels, calls) in [(first, 2.0), (second, 1.0)] {
            assert_eq!(sample("zklock_wait_seconds_count", &labels).await, Some(calls));
            assert_eq!(sample("zklock_hold_seconds_count", &labels).await, Some(calls));
            assert_eq!(sample("zklock_held", &labels).await, Some(0.0));
        }
    })
    .await;
}

#[tokio::test]
async fn each_call_is_counted_once_by_its_outcome() {
    in_own_process(async {
        let (server, path) = (Server::shared().await, unique_path("outcomes"));
        let (proxy, observer) = (server.proxy(), server.observer().await);
        let client = observed("outcomes", &proxy.address()).build();
        let lock = client.lock(&path).label("t");
        let kind = |outcome: Result<(), LockError>| outcome.unwrap_err().kind();

        lock.run(async {
            lock.run(async {}).await.unwrap();
            assert_eq!(kind(lock.clone().reentrant(false).run(async {}).await), ErrorKind::WouldDeadlock);
        })
        .await
        .unwrap();

        let guard = lock.acquire().await.unwrap();
        assert_eq!(kind(lock.try_acquire().await.map(drop)), ErrorKind::Timeout);
        tokio::time::timeout(Duration::from_millis(20), lock.run(async {})).await.expect_err("cancelled while waiting");
        guard.release().await;

        let (started, has_started) = tokio::sync::oneshot::channel();
        tokio::select! {
            _ = lock.run(async { started.send(()).unwrap(); std::future::pending::<()>().await }) => unreachable!(),
            _ = has_started => {}
        }
        let overrun = lock.clone().hold_at_most(Duration::from_millis(20)).run(std::future::pending());
        assert_eq!(kind(overrun.await), ErrorKind::Overrun);
        let lost = lock.run(async {
            observer.delete(&format!("{path}/{}", observer.wait_for_children(&path, 1).await[0])).await;
            std::future::pending().await
        });
        assert_eq!(kind(within("the loss", lost).await), ErrorKind::Lost);

        proxy.refuse();
        eventually("the outage", || async { is_in_state("outcomes", "suspended").await }).await;
        assert_eq!(kind(lock.clone().timeout(Duration::from_millis(50)).run(async {}).await), ErrorKind::Unavailable);
        proxy.heal();
        client.shutdown(PATIENCE).await.unwrap();
        assert_eq!(kind(lock.run(async {}).await), ErrorKind::Shutdown);

        let once = ["would_deadlock", "timeout", "overrun", "lost", "unavailable", "shutdown"].map(|name| (name, 1.0));
        for (outcome, calls) in once.into_iter().chain([("ok", 2.0), ("cancelled", 2.0)]) {
            let labels = [("client", "outcomes"), ("template", "t"), ("outcome", outcome)];
            assert_eq!(sample("zklock_calls_total", &labels).await, Some(calls), "{outcome}");
        }
        assert_eq!(sample("zklock_held", &[("client", "outcomes"), ("template", "t")]).await, Some(0.0));
    })
    .await;
}

/// Whether the gauge of `state` is 1, and the others are 0.
async fn is_in_state(client: &str, state: &str) -> bool {
    for name in ["connected", "suspended", "lost"] {
        let value = sample("zklock_connection_state", &[("client", client), ("state", name)]).await;
        if value != Some(f64::from(name == state)) {
            return false;
        }
    }
    true
}

#[tokio::test]
async fn connection_changes_move_the_gauge_and_are_logged() {
    in_own_process(async {
        let proxy = Server::shared().await.proxy();
        let client = observed("link", &proxy.address()).build();
        client.check().await.unwrap();
        eventually("connected", || is_in_state("link", "connected")).await;
        proxy.refuse();
        eventually("suspended", || is_in_state("link", "suspended")).await;
        proxy.expire_sessions().await;
        proxy.heal();
        eventually("connected again", || is_in_state("link", "connected")).await;
        assert_eq!(
            outline(&traces("link")),
            [
                (Level::DEBUG, "", "connected to ZooKeeper"),
                (Level::WARN, "", "connection to ZooKeeper suspended"),
                (Level::WARN, "", "ZooKeeper session lost"),
                (Level::INFO, "", "reconnected to ZooKeeper"),
            ]
        );
    })
    .await;
}

#[tokio::test]
async fn an_outage_that_outlasts_the_lease_shows_as_lost() {
    in_own_process(async {
        let proxy = Server::shared().await.proxy();
        let client = observed("outage", &proxy.address()).set("session_timeout", "4s").build();
        client.check().await.unwrap();
        proxy.refuse();
        eventually("lost", || is_in_state("outage", "lost")).await;
    })
    .await;
}

/// A connected client, and a function that gives what it has reported since.
async fn traced(name: &'static str) -> (Client, impl Fn() -> Vec<Trace>) {
    let client = client(name).await;
    client.check().await.unwrap();
    eventually("the connection's event", || async { traces(name).len() == 1 }).await;
    (client, move || traces(name).split_off(1))
}

#[tokio::test]
async fn a_call_has_a_wait_span_and_a_hold_span_and_its_body_stays_in_the_callers() {
    in_own_process(async {
        let ((client, traces), path) = (traced("spans").await, unique_path("spans"));
        let body = async {
            tokio::task::yield_now().await;
            tracing::info!("from the body");
            zklock_runtime::current().unwrap().token().to_string()
        };
        let call = client.lock(&path).label("/spans/<id>").run(body);
        let token = call.instrument(tracing::info_span!("request")).await.unwrap();

        let from_body = Trace::all().into_iter().find(|trace| trace.field("message") == "from the body");
        assert_eq!(from_body.unwrap().span, Some("request"));
        let traces = traces();
        assert_eq!(
            outline(&traces),
            [
                (Level::DEBUG, "zklock.wait", ""),
                (Level::DEBUG, "zklock.hold", ""),
                (Level::DEBUG, "zklock.hold", "lock granted"),
                (Level::DEBUG, "zklock.hold", "lock released"),
            ]
        );
        assert!(traces.iter().all(|trace| (trace.field("template"), trace.field("path")) == ("/spans/<id>", &path)));
        assert!(traces[1..].iter().all(|trace| trace.field("token") == token));
        assert!(traces[2].field("waited").ends_with('s') && traces[3].field("held").ends_with('s'));
        assert_eq!(traces[3].field("outcome"), "ok");
    })
    .await;
}

#[tokio::test]
async fn a_refusal_is_an_event_of_the_wait_span() {
    in_own_process(async {
        let ((waiter, traces), path) = (traced("refusal").await, unique_path("refusal"));
        let _guard = client("holder").await.lock(&path).acquire().await.unwrap();
        let error = waiter.lock(&path).try_acquire().await.unwrap_err();
        let traces = traces();
        assert_eq!(
            outline(&traces),
            [(Level::DEBUG, "zklock.wait", ""), (Level::DEBUG, "zklock.wait", "lock not granted")]
        );
        assert_eq!(traces[1].field("error"), error.to_string());
    })
    .await;
}

#[tokio::test]
async fn a_loss_is_one_warning_that_names_the_path_for_a_body_and_for_a_guard() {
    in_own_process(async {
        let ((client, traces), observer) = (traced("loss").await, Server::shared().await.observer().await);
        let delete_node =
            async |path: &str| observer.delete(&format!("{path}/{}", observer.children(path).await[0])).await;
        let paths = [unique_path("body"), unique_path("guard")];
        let body = client.lock(&paths[0]).run(async {
            delete_node(&paths[0]).await;
            std::future::pending::<()>().await;
        });
        within("the loss", body).await.unwrap_err();
        let guard = client.lock(&paths[1]).acquire().await.unwrap();
        delete_node(&paths[1]).await;
        within("the loss", guard.lost()).await;
        drop(guard);

        let warnings: Vec<_> = traces().into_iter().filter(|trace| trace.level <= Level::INFO).collect();
        assert_eq!(outline(&warnings), [(Level::WARN, "zklock.hold", "lock lost"); 2]);
        assert!(warnings.iter().zip(&paths).all(|(warning, path)| warning.field("error").contains(path)));
        assert_eq!(traces().iter().filter(|trace| trace.field("outcome") == "lost").count(), 2);
    })
    .await;
}

#[tokio::test]
async fn nothing_is_logged_at_info_or_above_when_all_is_well() {
    in_own_process(async {
        let (root, client) = (unique_path("quiet"), client("quiet").await);
        let lock = |name: &str| client.lock(format!("{root}/{name}"));
        let both = client.lock_all([format!("{root}/a"), format!("{root}/b")]);
        let locks =
            [lock("a"), lock("a").batched(), lock("rw").read(), lock("rw").write(), lock("pool").permits(2), both];
        let mut calls = tokio::task::JoinSet::new();
        for lock in locks.iter().cycle().take(36) {
            calls.spawn(lock.run(lock.run(tokio::time::sleep(Duration::from_millis(1)))));
        }
        within("the calls", calls.join_all()).await.into_iter().for_each(|outcome| outcome.unwrap().unwrap());
        let guard = lock("a").acquire().await.unwrap();
        lock("a").try_acquire().await.unwrap_err();
        lock("a").revoke().await.unwrap();
        guard.release().await;
        client.shutdown(PATIENCE).await.unwrap();

        // Events that name no client count too, since no test here has a reason to cause one.
        let ours = Trace::all().into_iter().filter(|trace| trace.target.starts_with("zklock"));
        let ours = ours.filter(|trace| ["quiet", ""].contains(&trace.field("client")));
        let (loud, quiet): (Vec<_>, Vec<_>) = ours.partition(|trace| trace.level <= Level::INFO);
        assert!(loud.is_empty(), "{loud:#?}");
        assert_eq!(quiet.iter().filter(|trace| trace.field("message") == "lock granted").count(), 37);
    })
    .await;
}

#[tokio::test]
async fn a_holder_that_ignores_revocations_warns_once_and_one_that_lets_go_does_not() {
    in_own_process(async {
        let client = client("revoked").await;
        let warnings = |path: &str| {
            let is_warning =
                |trace: &Trace| trace.level == Level::WARN && trace.field("message") == "revocation ignored";
            Trace::all().iter().filter(|trace| is_warning(trace) && trace.field("dir") == path).count()
        };
        let paths = ["willing", "deaf", "later"].map(unique_path);
        let [willing, deaf, later] = paths.each_ref().map(|path| client.lock(path));
        let guard = willing.acquire().await.unwrap();
        let let_go = async move { guard.revoke_requested().await };
        assert_eq!(tokio::join!(willing.revoke(), let_go).0.unwrap(), 1);

        let _guards = (deaf.acquire().await.unwrap(), later.acquire().await.unwrap());
        deaf.revoke().await.unwrap();
        eventually("the warning", || async { warnings(&paths[1]) > 0 }).await;
        // The last holder's warning comes after any that the second request to the deaf one would cause.
        deaf.revoke().await.unwrap();
        later.revoke().await.unwrap();
        eventually("the last holder's warning", || async { warnings(&paths[2]) > 0 }).await;
        assert_eq!(paths.map(|path| warnings(&path)), [0, 1, 1]);
    })
    .await;
}

#[tokio::test]
async fn a_wait_that_hangs_is_measured_and_logged_once() {
    in_own_process(async {
        let (ours, rival) = (client("hanging").await, client("rival").await);
        let [own, theirs, standby] = ["own", "theirs", "standby"].map(unique_path);
        let _held = rival.lock_all([&theirs, &standby]).identity("billing-2").acquire().await.unwrap();
        let _own = ours.lock(&own).acquire().await.unwrap();
        // These come first, so that any warning of theirs would too.
        let silent = [ours.lock(&standby).wait_forever(), ours.lock(&standby).timeout(PATIENCE)];
        for lock in silent.into_iter().chain(vec![ours.lock(&theirs); 40]).chain([ours.lock(&own)]) {
            tokio::spawn(lock.label("t").acquire());
        }
        let labels = [("client", "hanging"), ("template", "t")];
        eventually("the gauge to rise", || async { sample("zklock_waiting", &labels).await == Some(43.0) }).await;

        let warnings = || traces("hanging").into_iter().filter(|trace| trace.level == Level::WARN).collect::<Vec<_>>();
        eventually("two warnings", || async { warnings().len() >= 2 }).await;
        ours.shutdown(Duration::ZERO).await.unwrap_err();
        eventually("the gauge to fall", || async { sample("zklock_waiting", &labels).await == Some(0.0) }).await;
        let mut warnings = warnings();
        warnings.sort_by_key(|warning| warning.field("path") != own);
        let [own_warning, other] = &warnings[..] else { panic!("{warnings:?}") };
        assert!(
            own_warning.field("path") == own && own_warning.field("message").contains("`scope`"),
            "{own_warning:?}"
        );
        assert_eq!((other.field("path"), other.field("holder")), (&*theirs, "billing-2"));
        assert!(!other.field("message").contains("`scope`"), "{other:?}");
    })
    .await;
}

#[tokio::test]
async fn losses_count_from_zero_and_each_metric_has_a_help_text() {
    in_own_process(async {
        client("fresh").await.lock(unique_path("fresh")).label("t").run(async {}).await.unwrap();
        for outcome in ["lost", "overrun"] {
            let labels = [("client", "fresh"), ("template", "t"), ("outcome", outcome)];
            assert_eq!(sample("zklock_calls_total", &labels).await, Some(0.0));
        }
        let text = scrape().await;
        let names: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
        assert!(names.len() >= 6 && names.iter().all(|name| text.contains(&format!("# HELP {name} "))), "{text}");
    })
    .await;
}
