//! zklock calls the application's code: wakers, the log subscriber and the metrics recorder. Whatever that code does,
//! other holders are still told of a loss, and later calls work.
//!
//! Each test has a process of its own, since a failure would end zklock's thread for all.

mod telemetry;
mod wakers;

use zklock_runtime::{Client, ConnectionState, Lock};
use zklock_tests::{ClientBuilder, Observer, Proxy, Server, patient_client, unique_path, wait_for_state};

use crate::caller::{Caller, cycle};
use crate::leftovers::assert_no_node_left;

/// A client on a link that can be cut, with a holder that has nothing to do with the code under test.
struct Scene {
    link: Proxy,
    client: Client,
    rival: Client,
    observer: Observer,
    root: String,
    bystander: Caller,
}

impl Scene {
    async fn new() -> Self {
        let server = Server::shared().await;
        let (link, observer, root) = (server.proxy(), server.observer().await, unique_path("application"));
        let client =
            ClientBuilder::new(&link.address()).set("session_timeout", "6s").set("connect_timeout", "60s").build();
        let bystander = Caller::holding(&client.lock(format!("{root}/bystander"))).await;
        Self { link, client, rival: patient_client(&server.address()), observer, root, bystander }
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    fn lock(&self, name: &str) -> Lock {
        self.client.lock(self.path(name))
    }

    /// Cuts the link, and asserts that the bystander stops first, that the states say so, and that all works again.
    async fn assert_the_library_lives(self) {
        assert!(self.bystander.body.is_alive(), "the bystander lost its lock on a sound link");
        let (path, mut states) = (self.path("bystander"), self.client.states());
        let waiter = Caller::start(&self.rival.lock(&path));
        self.observer.wait_for_children(&path, 2).await;

        self.link.silence();
        self.bystander.body.assert_precedes(&waiter.body).await;
        self.bystander.expect_lost().await;
        wait_for_state(&mut states, ConnectionState::Lost).await;
        waiter.finish().await;

        self.link.heal();
        cycle(&self.client.lock(&path)).await;
        assert_no_node_left(&self.observer, &self.root).await;
    }
}
