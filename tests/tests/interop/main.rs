//! zklock beside real Curator and kazoo, on the same paths of a real server.

mod batched;
mod deadlocks;
mod election;
mod fleet;
mod inspection;
mod kazoo;
mod mutex;
mod names;
mod old_servers;
mod party;
mod read_write;
mod revocation;
mod semaphore;
mod several_paths;
mod strangers;
mod wire;
