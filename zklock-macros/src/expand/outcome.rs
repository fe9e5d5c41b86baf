//! Turns the runtime's `Result` into the fn's return value.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Type, parse_quote};

use super::{at, local};
use crate::function::Body;
use crate::mentions::has_word;
use crate::options::Options;

/// `run` is an expression of type `Result<the body's value, LockError>`.
pub(super) fn outcome(body: &Body, options: &Options, run: &TokenStream) -> TokenStream {
    let runtime = &options.runtime;
    let [value, error] = ["__zklock_value", "__zklock_error"].map(local);
    let (ok, err) = (quote!(::core::result::Result::Ok), quote!(::core::result::Result::Err));
    let output = nameable(&body.output);
    let Some(handler) = options.on_lock_error else {
        let converted = quote!(<#output as #runtime::__private::FromLockError>::from_lock_error(#error));
        return quote!(match #run { #ok(#value) => #value, #err(#error) => #converted });
    };
    let at_handler = at(handler.span());
    let runtime = located_at(runtime, at_handler);
    let handled = quote_spanned!(at_handler=> #runtime::__private::handle::<#output>(#handler, #error));

    // Behind `impl Trait` the body and the handler must give one type. As two arms of a `match` that the user never
    // wrote, a mismatch would be hard to understand, so the forms below put the error at the handler.
    let written = body.output.to_token_stream();
    if !has_word(&written, "impl") {
        quote!(match #run { #ok(#value) => #value, #err(#error) => #handled })
    } else if has_word(&written, "IntoResponse") {
        // The usual case has a known remedy, which the runtime's `SameResponse` spells out.
        let either = quote!(match #run { #ok(#value) => #ok(#value), #err(#error) => #err(#handled) });
        quote_spanned!(at_handler=> #runtime::__private::Responses(#either).into_one())
    } else {
        quote!(match #run { #ok(#value) => return #value, #err(#error) => #handled })
    }
}

/// The same path, with its errors at `location`.
fn located_at(path: &TokenStream, location: Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(location));
        token
    };
    path.clone().into_iter().map(relocate).collect()
}

/// The return type as an expression may name it: `impl Trait` and a bare `!` become `_`.
pub(super) fn nameable(output: &Type) -> Type {
    struct EraseOpaque;

    impl VisitMut for EraseOpaque {
        fn visit_type_mut(&mut self, written: &mut Type) {
            match written {
                Type::ImplTrait(_) | Type::Never(_) => *written = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, written),
            }
        }

        // Here `_` would not do: `fn() -> !` and `dyn Fn() -> !` are nameable as they stand.
        fn visit_return_type_mut(&mut self, _: &mut syn::ReturnType) {}
    }

    let mut output = output.clone();
    EraseOpaque.visit_type_mut(&mut output);
    output
}
