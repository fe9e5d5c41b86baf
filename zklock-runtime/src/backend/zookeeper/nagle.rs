//! Switching off Nagle's algorithm on a new connection, without holding the connection up.
//!
//! The client crate does not give out its socket, so it has to be found among all open files of the process. With many of
//! those the search takes long, and a holder that is reconnecting cannot wait for it.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::timeout;

use super::blocking::Threads;
use crate::os;

static SEARCH_THREADS: Threads = Threads::new(4);

/// A search that has not begun by then is given up, so that searches cannot pile up.
const START_LIMIT: Duration = Duration::from_secs(30);

/// Sets `TCP_NODELAY` on the sockets to `peers`. Returns after `wait` at the latest, and finishes in the background.
pub(super) async fn disable(peers: impl Future<Output = Vec<SocketAddr>> + Send + 'static, wait: Duration) {
    let search = tokio::spawn(timeout(START_LIMIT, async {
        let peers = peers.await;
        SEARCH_THREADS.run(move || os::disable_nagle(&peers)).await
    }));
    let _ = timeout(wait, search).await;
}

#[cfg(all(test, unix))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn a_slow_search_is_not_waited_for_and_still_takes_effect() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (send_peers, peers) = tokio::sync::oneshot::channel();
        disable(async { peers.await.unwrap() }, Duration::from_millis(1)).await;
        assert!(!socket.nodelay().unwrap());

        send_peers.send(vec![listener.local_addr().unwrap()]).unwrap();
        let takes_effect = async {
            while !socket.nodelay().unwrap() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        timeout(Duration::from_secs(60), takes_effect).await.unwrap();
    }
}
