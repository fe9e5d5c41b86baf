//! The real `zklock` binary against real servers.

mod container;
mod deadlocks;
mod groups;
mod holders;
mod incidents;
mod inspect;
mod lifetime;
mod many_marks;
mod nesting;
mod once;
mod periods;
mod run;
mod settings;
mod signals;
mod site;
mod terminal;
mod transparency;
mod whole_job;
