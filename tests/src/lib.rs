//! The test harness: real ZooKeeper servers on loopback, faulty links to them, and other clients of the same locks.
//!
//! Everything here panics with a plain message when it fails, waits for at most [`PATIENCE`], and stops what it
//! started, even if the test process is killed.
//!
//! ```no_run
//! use zklock_tests::{Server, default_client, eventually, unique_path};
//!
//! # async fn test() {
//! let server = Server::shared().await;
//! let (proxy, observer, path) = (server.proxy(), server.observer().await, unique_path("orders"));
//! let _guard = default_client(&proxy.address()).lock(&path).acquire().await.unwrap();
//! proxy.silence();
//! eventually("the node goes", || async { observer.children(&path).await.is_empty() }).await;
//! # }
//! ```

mod alone;
mod calls;
mod client;
mod ensemble;
mod files;
mod four_letter;
mod group;
pub mod java;
#[cfg(any(test, doctest))]
mod manual;
mod marks;
mod notices;
mod observer;
mod peer;
mod port;
#[cfg(unix)]
mod postgres;
mod process;
mod proxy;
mod server;
mod skew;
mod traces;
mod wait;
mod wire;
mod worker;

pub use alone::in_own_process;
pub use calls::{BRIEFLY, UNTIL_ANSWERED, assert_fails, assert_survives_a_reconnect, enqueue, kind, reconnect};
pub use client::{ClientBuilder, SHORT_SESSION, default_client, patient_client, short_session_client};
pub use ensemble::{ClientLinks, Ensemble};
pub use files::make_hanging_file;
pub use four_letter::{Mode, Stats};
pub use group::{Group, Member};
pub use marks::store_marks;
pub use notices::store_notice;
pub use observer::{Observer, unique_path};
pub use peer::{Curator, CuratorBuilder, CuratorState, Kazoo, PeerLock, Pending, Zklock};
pub use port::Port;
#[cfg(unix)]
pub use postgres::Postgres;
pub use proxy::Proxy;
#[cfg(unix)]
pub use rustix::process::Signal;
pub use server::{Server, ServerBuilder};
pub use skew::command_with_skewed_clock;
pub use traces::Trace;
pub use wait::{PATIENCE, eventually, wait_for_state, within};
pub use wire::opcode;
pub use worker::Worker;
