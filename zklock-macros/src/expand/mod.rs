//! Writes the locked fn.
//!
//! ```text
//! #[distributed_lock(path = "/res/<id>", bind = lock)]
//! async fn f(id: u64) -> R { body }
//!
//! async fn f(id: u64) -> R {
//!     let call = lock("default", "/res/<id>").__path(&[Piece::Text("/res/"), Piece::value(&&id)]);
//!     match run(call, async move {
//!         if let Some(value) = None::<R> { return value; }
//!         let _ = (borrow!(id),);
//!         let lock = bound(0);
//!         match () { () => { body } }
//!     }).await {
//!         Ok(value) => value,
//!         Err(error) => <R as FromLockError>::from_lock_error(error),
//!     }
//! }
//! ```
//!
//! With `on_cancel = "finish"` only the name `run` differs. With `blocking = true` the body is a `move` closure, and
//! there is no `.await`. With `once` or `once_per` it is `once::run`, which also takes a test for an `Err`. The code
//! carries no `allow`, since one would clash with a user's `forbid`.

mod captures;
mod lock;
mod outcome;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::Error;

use self::outcome::nameable;
use crate::arguments::Arguments;
use crate::function::{Body, CALL, Function, Shape};
use crate::options::{Options, bind};

pub(crate) fn locked(function: &Function, body: &Body, options: &Options) -> TokenStream {
    let runtime = &options.runtime;
    let [call, value] = [CALL, "__zklock_value"].map(local);
    let output = nameable(&body.output);
    let captures = captures::captures(body, options);
    let bindings = bindings(runtime, options.bind.as_deref().unwrap_or_default(), options.paths.each.is_some());
    let mut block = TokenStream::new();
    function.braces.surround(&mut block, |inside| body.statements.to_tokens(inside));

    // The `return` that is never taken types the block for `?` and for coercions. As a match arm, the user's block
    // keeps its items to itself and draws no `unused_braces`.
    let under_lock = quote!({
        if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#output> {
            return #value;
        }
        #captures
        #bindings
        match () { () => #block }
    });
    let run = entry_point(options);
    let (run, is_err) = if options.runs_once() {
        (quote!(once::#run), quote!(|#value| #runtime::__private::once::Returned(#value).is_err()))
    } else {
        (quote!(#run), quote!())
    };
    let run = if options.blocking {
        quote!(#runtime::__private::#run(#call, move || #under_lock, #is_err))
    } else {
        quote!(#runtime::__private::#run(#call, async move #under_lock, #is_err).await)
    };
    // The lock is built in a statement of its own, so that its borrows, which are not `Send`, end before the await.
    let lock = lock::lock(options);
    let outcome = outcome::outcome(body, options, &run);
    let statements = quote!(let #call = #lock; #outcome);
    function.with_statements(&match &body.shape {
        Shape::Boxed { pin, rebindings } => quote!(#pin(async move { #rebindings #statements })),
        Shape::Async | Shape::Plain => statements,
    })
}

/// The error, and the fn with the names of `bind` declared and its path's parameters excused: one mistake, one error.
pub(crate) fn rejected(function: &Function, arguments: &Arguments, error: Error) -> TokenStream {
    let names = arguments.get("bind").map(bind::well_formed_names).unwrap_or_default();
    let mut statements = bindings(&arguments.runtime(), &names, !arguments.entries("each").is_empty());
    function.statements.to_tokens(&mut statements);
    let quiet = quote!(#[allow(unused_variables)]);
    TokenStream::from_iter([error.into_compile_error(), quiet, function.with_statements(&statements)])
}

/// The runtime's function that runs the body.
fn entry_point(options: &Options) -> Ident {
    let manner = match options {
        Options { blocking: true, .. } => "_blocking",
        Options { finish_on_cancel: true, .. } => "_to_completion",
        _ => "",
    };
    format_ident!("run{manner}{}", if options.confirm_release { "_confirmed" } else { "" })
}

/// Declares the names of `bind`. With `each`, its one name gets all the locks.
fn bindings(runtime: &TokenStream, names: &[Option<&Ident>], has_each: bool) -> TokenStream {
    let declare = |(index, name): (usize, &Option<&Ident>)| {
        let locks = if has_each { quote!(bound_all()) } else { quote!(bound(#index)) };
        name.map(|name| quote!(let #name = #runtime::__private::#locks;))
    };
    names.iter().enumerate().filter_map(declare).collect()
}

/// A variable that the user's code cannot name or hide.
fn local(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// A span that puts errors at the user's token, yet which lints know to be generated.
fn at(location: Span) -> Span {
    Span::call_site().located_at(location)
}
