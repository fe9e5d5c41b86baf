//! Makes doctests of the manual's recipes, which need this package's web frameworks and database driver.

#[cfg(doctest)]
#[doc = include_str!("../../docs/recipes.md")]
mod recipes {}
