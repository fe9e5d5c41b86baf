//! zklock.
