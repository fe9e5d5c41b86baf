//! Deadlock detection on real servers.

mod faults;
mod overload;
mod standing;
