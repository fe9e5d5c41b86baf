//! Moves whole parameters into the body, so that they are dropped in their usual order and before the release.
//!
//! `async move` alone takes only the fields that the body names.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::Expr;
use syn::ext::IdentExt;

use crate::arguments::ungrouped;
use crate::function::Body;
use crate::mentions::{has_word, words};
use crate::options::{Options, Source};
use crate::parameters::Parameter;

pub(super) fn captures(body: &Body, options: &Options) -> TokenStream {
    let runtime = &options.runtime;
    let statements = body.statements.to_string();
    let in_body: HashSet<_> = words(&statements).collect();
    let captured = body.parameters.iter().rev().filter(|parameter| is_captured(parameter, &in_body, options));
    let borrows = captured
        .map(|Parameter { conditions, name, .. }| quote!(#(#[cfg(#conditions)])* #runtime::__private::borrow!(#name)));
    quote!(let _ = (#(#borrows,)*);)
}

fn is_captured(parameter: &Parameter, in_body: &HashSet<&str>, options: &Options) -> bool {
    let name = parameter.name.unraw().to_string();
    let mut is_lent_to_path = options.paths.uses(Source::Parameter(&parameter.name));
    for (source, entry) in options.paths.entries() {
        if !has_word(&entry.value.to_token_stream(), &name) {
            continue;
        }
        // An entry of `values` is borrowed, and that of `each` is consumed.
        let only_borrows = match &entry.value {
            Expr::Reference(reference) => is_place(&reference.expr),
            value => source != Source::Item && is_place(value),
        };
        if !only_borrows {
            // The expression may have moved the parameter, or a part of it. The body then takes what it names.
            return false;
        }
        is_lent_to_path = true;
    }
    let is_needed_afterwards = has_word(&options.on_lock_error.to_token_stream(), &name);
    let must_stay_with_caller = parameter.borrows && options.finish_on_cancel;
    // A parameter that nothing names is left out, so that rustc still warns of it.
    let is_named = name.starts_with('_') || is_lent_to_path || in_body.contains(&*name);
    is_named && !parameter.is_reference && !is_needed_afterwards && !must_stay_with_caller
}

/// Whether it is a variable, or a field of one.
fn is_place(expression: &Expr) -> bool {
    match ungrouped(expression) {
        Expr::Path(_) => true,
        Expr::Field(field) => is_place(&field.base),
        _ => false,
    }
}
