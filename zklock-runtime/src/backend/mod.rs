//! The backends, which carry out the protocol's [commands](crate::messages): ZooKeeper, and a tree in memory.

pub(crate) mod memory;
pub(crate) mod tree;
pub(crate) mod zookeeper;
