//! What only a server can show of the attribute. The registry is global, so each test has a process of its own.

use std::pin::pin;

use tokio::sync::oneshot;
use zklock_runtime::{LockError, client, distributed_lock};
use zklock_tests::{ClientBuilder, Proxy, Server, in_own_process, within};

/// Registers the default client, behind the proxy that this gives.
async fn register() -> Proxy {
    let proxy = Server::shared().await.proxy();
    zklock_runtime::init(ClientBuilder::new(&proxy.address()).config()).unwrap();
    proxy
}

#[tokio::test]
async fn the_default_identity_ends_with_the_function() {
    #[distributed_lock(path = "/named")]
    async fn shown() -> Result<String, LockError> {
        Ok(client("default")?.lock("/named").participants().await?.remove(0).identity)
    }

    in_own_process(async {
        let _proxy = register().await;
        let identity = shown().await.unwrap();
        let end = format!(":{} server::attribute::shown", std::process::id());
        assert!(identity.ends_with(&end), "{identity}");
    })
    .await;
}

#[tokio::test]
async fn only_confirm_release_waits_for_the_delete() {
    #[distributed_lock(path = "/plain", confirm_release = false)]
    async fn plain(proxy: &Proxy) -> Result<(), LockError> {
        proxy.silence();
        Ok(())
    }
    #[distributed_lock(path = "/confirmed", confirm_release = true)]
    async fn confirmed(proxy: &Proxy, ended: oneshot::Sender<()>) -> Result<(), LockError> {
        proxy.silence();
        ended.send(()).unwrap();
        Ok(())
    }

    in_own_process(async {
        let proxy = &register().await;
        let observer = Server::shared().await.observer().await;
        within("the plain call returns", plain(proxy)).await.unwrap();
        assert_eq!(observer.children("/plain").await.len(), 1);
        proxy.heal();

        let (ended, has_ended) = oneshot::channel();
        let mut call = pin!(confirmed(proxy, ended));
        tokio::select! {
            biased;
            outcome = &mut call => panic!("returned {outcome:?} while the delete could not reach the server"),
            _ = has_ended => proxy.heal(),
        }
        within("the confirmed call returns", call).await.unwrap();
        assert!(observer.children("/confirmed").await.is_empty());
    })
    .await;
}
