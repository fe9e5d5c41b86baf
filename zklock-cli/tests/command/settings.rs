//! Settings that would let in a second holder stop the command before it runs anything.

use zklock_tests::Worker;

use crate::site::{Site, finish};

#[tokio::test]
async fn a_misspelt_variable_is_refused_however_the_servers_are_chosen() {
    let site = Site::new().await;
    for options in ["", "--config zklock.toml", "--client rival", &format!("--connect {}", site.proxy.address())] {
        let mut command = site.zklock(&format!("run /a {options} -- touch ran"));
        let outcome = finish(Worker::spawn(command.env("ZKLOCK_NAMESPCE", "billing"))).await;
        outcome.assert(78, "ZKLOCK_NAMESPCE");
        outcome.assert(78, "`namespace`");
    }
    assert!(!site.file("ran").exists());
}

#[tokio::test]
async fn a_login_has_to_say_whom_its_nodes_admit() {
    let site = Site::with("digest = { username = 'billing', password = 'secret' }").await;
    let refused = site.call("run /a -- touch ran").await;
    for acl in ["world:anyone:cdrwa", "auth::cdrwa"] {
        refused.assert(78, &format!("{acl:?}"));
        assert!(!site.file("ran").exists());
        finish(Worker::spawn(site.zklock("run /a -- true").env("ZKLOCK_ACL", acl))).await.assert(0, "");
    }
}
