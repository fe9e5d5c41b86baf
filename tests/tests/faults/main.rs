//! Locks on real servers, under faults of the network, the servers and the holders' own processes.

mod caller;
mod clients;
mod deadlines;
mod leftovers;
mod limits;
mod lost_create;
mod nagle;
mod partition;
mod processes;
mod recovery;
mod release;
mod staying_up;
