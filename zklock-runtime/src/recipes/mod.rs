//! The recipes: features that are built on the core, and that the core does not name.

pub(crate) mod blocking;
pub(crate) mod deadlock;
pub(crate) mod hang;
pub(crate) mod inspect;
pub(crate) mod keep;
pub(crate) mod once;
pub(crate) mod share;
pub(crate) mod shield;
#[cfg(feature = "testing")]
pub mod testing;
