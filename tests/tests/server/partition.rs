//! A holder that is cut off from the quorum stops before anybody else is granted its lock.

use std::time::{Duration, Instant};

use zklock_runtime::{Client, ConnectionState, ErrorKind, Lock, OnLost, current};
use zklock_tests::{
    ClientBuilder, Ensemble, Observer, Proxy, SHORT_SESSION, Server, patient_client, short_session_client,
    wait_for_state, within,
};

use crate::caller::{Body, Caller, assert_lost, assert_served_in_order, cycle};
use crate::kinds::{Resource, Together, for_every_kind, on_a_runtime_of_its_own};

/// A holder behind a link that can be cut, and a rival with a sound one.
struct Scene {
    link: Proxy,
    holder: Client,
    rival: Client,
    observer: Observer,
    resource: Resource,
}

impl Scene {
    async fn new(resource: Resource) -> Self {
        let server = Server::shared().await;
        let link = server.proxy();
        let (holder, rival) = (short_session_client(&link.address()), patient_client(&server.address()));
        Self { link, holder, rival, observer: server.observer().await, resource }
    }

    fn lock(&self, name: &str) -> Lock {
        self.resource.part(name).lock(&self.holder)
    }

    /// Queues the rival behind the one holder.
    async fn waiter(&self, name: &str) -> Caller {
        let resource = self.resource.part(name);
        resource.wait_for_queue(&self.observer, 1).await;
        resource.waiter(&resource.rival(&self.rival), &self.observer).await
    }

    async fn heal_and_end(self) {
        self.link.heal();
        cycle(&self.lock("afterwards")).await;
        self.resource.assert_no_node_left(&self.observer).await;
    }
}

async fn holder_stops_first_when_its_link(fault: fn(&Proxy)) {
    for_every_kind(async |resource| {
        let scene = Scene::new(resource).await;
        let holder = Caller::holding(&scene.lock("a")).await;
        let waiter = scene.waiter("a").await;
        assert!(holder.body.is_alive());

        fault(&scene.link);
        holder.body.assert_precedes(&waiter.body).await;
        holder.expect_lost().await;
        waiter.finish().await;
        scene.heal_and_end().await;
    })
    .await;
}

/// The holder reaches only the server that is cut off, which goes on answering it.
async fn holder_stops_first_when_cut_off(ensemble: &Ensemble, victim: usize, isolate: fn(&Ensemble, usize)) {
    let (links, together) = (ensemble.client_links(), Together::new());
    let majority = [1, 2].map(|step| ensemble.server((victim + step) % 3).address()).join(",");
    links.allow_only(victim);
    let (client, rival) = (short_session_client(&links.address()), patient_client(&majority));
    let observer = Observer::connect(&majority).await;
    for_every_kind(async |resource| {
        let mut holder = resource.holder(&resource.lock(&client), &observer).await;
        let waiter = resource.waiter(&resource.rival(&rival), &observer).await;
        // The lease that is put to the test comes from a renewal, not from the create.
        holder.assert_keeps_lock_for(SHORT_SESSION / 4).await;

        together.once(async || isolate(ensemble, victim)).await;
        holder.body.assert_precedes(&waiter.body).await;
        holder.expect_lost().await;
        waiter.finish().await;

        together.once(async || ensemble.heal()).await;
        links.heal();
        cycle(&resource.lock(&client)).await;
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn a_holder_whose_link_is_silent_stops_first() {
    holder_stops_first_when_its_link(Proxy::silence).await;
}

#[tokio::test]
async fn a_holder_whose_link_is_refused_stops_first() {
    holder_stops_first_when_its_link(Proxy::refuse).await;
}

/// At the default tick the session timeout is two ticks, the least for which the lease's bound holds.
#[tokio::test]
async fn a_holder_on_a_cut_off_follower_stops_first() {
    let ensemble = Ensemble::start().await;
    holder_stops_first_when_cut_off(&ensemble, ensemble.followers().await[0], Ensemble::isolate_by_silence).await;
}

#[tokio::test]
async fn a_holder_on_a_cut_off_observer_stops_first() {
    let ensemble = Ensemble::start_with_non_voter(Server::builder()).await;
    holder_stops_first_when_cut_off(&ensemble, Ensemble::NON_VOTER, Ensemble::isolate_by_silence).await;
}

#[tokio::test]
async fn a_holder_on_a_cut_off_leader_stops_first() {
    let ensemble = Ensemble::start_with(Server::builder().tick(Duration::from_millis(500))).await;
    holder_stops_first_when_cut_off(&ensemble, ensemble.leader().await, Ensemble::isolate_by_silence).await;
}

#[tokio::test]
async fn a_holder_on_a_leader_that_was_deposed_unawares_stops_first() {
    let ensemble = Ensemble::start().await;
    holder_stops_first_when_cut_off(&ensemble, ensemble.leader().await, Ensemble::isolate_unnoticed).await;
}

#[tokio::test]
async fn the_lease_follows_the_negotiated_timeout_not_the_requested_one() {
    let server = Server::builder().tick(SHORT_SESSION / 20).start().await;
    let observer = server.observer().await;
    for_every_kind(async |resource| {
        let link = server.proxy();
        let (client, rival) = (patient_client(&link.address()), patient_client(&server.address()));
        let health = client.check().await.unwrap();
        assert_eq!((health.session_timeout, health.lease), (Some(SHORT_SESSION), Some(SHORT_SESSION / 2)));
        let holder = resource.holder(&resource.lock(&client), &observer).await;
        let waiter = resource.waiter(&resource.rival(&rival), &observer).await;

        link.silence();
        holder.body.assert_precedes(&waiter.body).await;
        holder.expect_lost().await;
        waiter.finish().await;
        resource.assert_no_node_left(&observer).await;
    })
    .await;
}

#[tokio::test]
async fn nested_bodies_and_scoped_tasks_stop_first() {
    for_every_kind(async |resource| {
        let scene = Scene::new(resource).await;
        let (nested, scoped) = (Body::default(), Body::default());
        let (hand_over, task) = tokio::sync::oneshot::channel();
        // The loss of the outer lock overrides the inner one's wish to finish.
        let inner = scene.lock("inner").on_lost(OnLost::Finish).run(nested.clone().run());
        let child = scoped.clone().run();
        let call = tokio::spawn(scene.lock("outer").run(async move {
            hand_over.send(tokio::spawn(current().unwrap().scope(child))).unwrap();
            inner.await.unwrap();
        }));
        tokio::join!(nested.started(), scoped.started());
        let (for_outer, for_inner) = (scene.waiter("outer").await, scene.waiter("inner").await);
        assert!(nested.is_alive() && scoped.is_alive());

        scene.link.silence();
        nested.assert_precedes(&for_inner.body).await;
        nested.assert_precedes(&for_outer.body).await;
        scoped.assert_precedes(&for_outer.body).await;
        assert_lost(call.await.unwrap());
        assert_lost(task.await.unwrap().await.unwrap());
        tokio::join!(for_outer.finish(), for_inner.finish());
        scene.heal_and_end().await;
    })
    .await;
}

#[tokio::test]
async fn a_guard_is_told_first_and_its_loss_is_final() {
    for_every_kind(async |resource| {
        let scene = Scene::new(resource).await;
        let guard = scene.lock("a").acquire().await.unwrap();
        let waiter = scene.waiter("a").await;
        assert!(guard.is_held());

        scene.link.silence();
        within("the guard to be told", guard.lost()).await;
        let told = Instant::now();
        assert!(!guard.is_held());
        assert!(told < waiter.body.started().await.0);
        waiter.finish().await;

        scene.link.heal();
        scene.holder.check().await.unwrap();
        assert!(!guard.is_held());
        let error = guard.scope(async { unreachable!("the lock is lost") }).await.unwrap_err();
        assert_eq!((error.kind(), error.body_started()), (ErrorKind::Lost, false));
        drop(guard);
        scene.heal_and_end().await;
    })
    .await;
}

#[tokio::test]
async fn a_body_that_blocks_its_thread_reads_the_lapse_from_the_clock() {
    for_every_kind(async |resource| {
        let scene = Scene::new(resource).await;
        let scene = on_a_runtime_of_its_own(async move || {
            let body = async {
                let (lock, deadline) = (current().unwrap(), Instant::now() + zklock_tests::PATIENCE);
                scene.link.silence();
                while lock.is_held() {
                    assert!(Instant::now() < deadline, "the lease never lapsed");
                    std::thread::sleep(Duration::from_millis(5));
                }
            };
            assert_lost(scene.lock("a").run(body).await);
            scene
        });
        scene.await.heal_and_end().await;
    })
    .await;
}

#[tokio::test]
async fn a_body_left_to_finish_is_told_first_and_gives_its_value() {
    for_every_kind(async |resource| {
        let scene = Scene::new(resource).await;
        let mut holder = Caller::holding(&scene.lock("a").on_lost(OnLost::Finish)).await;
        let waiter = scene.waiter("a").await;

        scene.link.silence();
        within("the body to be told", holder.lock().await.lost()).await;
        let told = Instant::now();
        assert!(told < waiter.body.started().await.0);
        assert!(holder.body.is_alive());
        assert!(holder.finish().await < waiter.finish().await);
        scene.heal_and_end().await;
    })
    .await;
}

#[tokio::test]
async fn the_node_of_a_lost_body_stays_for_as_long_as_that_body_lives() {
    for_every_kind(async |resource| {
        let (a, b) = (resource.part("a"), resource.part("b"));
        let scene = Scene::new(resource).await;
        let client = ClientBuilder::new(&scene.link.address()).set("session_timeout", "6s").build();
        let mut holder = Caller::holding(&a.lock(&client).on_lost(OnLost::Finish)).await;
        let waiter = scene.waiter("a").await;
        let (lock, nodes, mut states) = (holder.lock().await, a.queue(&scene.observer).await, client.states());

        // The server still hears the client, so the session outlives the lease.
        scene.link.silence_replies();
        within("the lease to lapse", lock.lost()).await;
        scene.link.heal();
        wait_for_state(&mut states, ConnectionState::Reconnected).await;
        // A delete would have been sent before this call's requests.
        b.rival(&client).run_confirmed(async {}).await.unwrap();
        assert_eq!(a.queue(&scene.observer).await, nodes);
        assert!(!lock.is_held() && !waiter.body.has_started());

        assert_served_in_order([holder, waiter]).await;
        scene.heal_and_end().await;
    })
    .await;
}
