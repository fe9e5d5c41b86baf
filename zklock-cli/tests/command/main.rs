//! The real `zklock` binary against real servers.

mod inspect;
mod lifetime;
mod run;
mod site;
mod terminal;
