//! zklock beside real Curator, kazoo and its own older release, on the same paths of a real server.

mod batched;
mod deadlocks;
mod election;
mod fleet;
mod history;
mod inspection;
mod kazoo;
mod mutex;
mod names;
mod old_servers;
mod older_release;
mod party;
mod read_write;
mod revocation;
mod semaphore;
mod several_paths;
mod strangers;
mod wire;
