//! The real `zklock` binary against real servers.

mod incidents;
mod inspect;
mod lifetime;
mod once;
mod rings;
mod run;
mod site;
mod terminal;
