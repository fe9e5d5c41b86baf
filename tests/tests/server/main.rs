//! What only real servers can show: faults of the network, the servers and the holders' processes, overload, and the
//! requests and nodes behind each feature.

mod application_code;
mod attribute;
mod caller;
mod connecting;
mod deadlines;
mod deadlocks;
mod dropped_watch;
mod fork;
mod hanging_up;
mod harness;
mod kinds;
mod leftovers;
mod library_thread;
mod limits;
mod load;
mod lookups;
mod lost_create;
mod marks;
mod nagle;
mod overload;
mod partition;
mod processes;
mod recovery;
mod release;
mod requests;
mod resolver;
mod share;
mod shutdown;
mod slow_link;
mod soak;
mod stampede;
mod staying_up;
mod telemetry;
mod throttling;
mod watching;
