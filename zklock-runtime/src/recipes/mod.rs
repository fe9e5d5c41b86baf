//! The recipes: features that are built on the core, and that the core does not name.

pub(crate) mod deadlock;
pub(crate) mod inspect;
pub(crate) mod once;
pub(crate) mod share;
#[cfg(feature = "testing")]
pub mod testing;
