//! Writes the expression that builds the runtime's `Lock`.
//!
//! ```text
//! path = "/<bucket>/<id>", values(bucket = n % 64), each(id = &ids)
//!
//! match (&(n % 64),) {
//!     (value_0,) => {
//!         let mut lock = lock("default", "/<bucket>/<id>");
//!         for item in &ids {
//!             lock = lock.__path(&[Piece::Text("/"), Piece::value(&&value_0), Piece::Text("/"), Piece::value(&&item)]);
//!         }
//!         lock
//!     }
//! }
//! ```
//!
//! As a `match`'s subject, each value is evaluated once, and its temporaries last until the paths are built.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprLit, Lit};

use super::{at, local};
use crate::options::{Kind, Limit, Options, Source, Template};
use crate::template::{Part, Step};

/// A `Lock` or, for a call that runs once, the runtime's `Once`.
pub(super) fn lock(options: &Options, function: &Ident) -> TokenStream {
    let (runtime, lock) = (&options.runtime, with_paths(options));
    let name = function.unraw().to_string();
    let lock = quote!((#lock).function(::core::concat!(::core::module_path!(), "::", #name)));
    let once = match (options.schedule, &options.once_per, options.once) {
        (Some(schedule), ..) => quote_spanned!(at(schedule.span())=> .schedule(&(#schedule))),
        (_, Some(period), _) => setting(&quote!(once_per), period),
        // Left to itself, a literal would be an `i32`, which is too small for a time in milliseconds.
        (.., Some(number)) if is_bare_literal(number) => quote!(.once(::core::convert::identity::<i64>(#number))),
        (.., Some(number)) => quote!(.once(#number)),
        (None, None, None) => return lock,
    };
    let mark = options.mark_before.then(|| quote!(.mark(#runtime::__private::Mark::Before)));
    let zone = options.zone.map(|zone| quote_spanned!(at(zone.span())=> .zone(&(#zone))));
    quote!(#lock #once #zone #mark)
}

fn is_bare_literal(number: &Expr) -> bool {
    match number {
        Expr::Lit(ExprLit { lit: Lit::Int(literal), .. }) => literal.suffix().is_empty(),
        Expr::Unary(negated) => is_bare_literal(&negated.expr),
        _ => false,
    }
}

fn with_paths(options: &Options) -> TokenStream {
    let Options { runtime, paths, .. } = options;
    let without_paths = without_paths(options);
    let pieces = paths.templates.iter().map(|template| pieces(runtime, template));
    let add_paths = quote!(#(.__path(&[#pieces]))*);

    let built = match paths.each {
        None => quote!(#without_paths #add_paths),
        Some(each) => {
            let [lock, item] = ["__zklock_lock", ITEM].map(local);
            let items = &each.value;
            let items = quote_spanned!(at(items.span())=> (#items));
            quote!({
                let mut #lock = #without_paths;
                for #item in #items {
                    #lock = #lock #add_paths;
                }
                #lock
            })
        }
    };
    if paths.values.is_empty() {
        return built;
    }
    let names = (0..paths.values.len()).map(value_name);
    let values = paths.values.iter().map(|entry| &entry.value);
    quote!(match (#(&(#values),)*) { (#(#names,)*) => #built })
}

const ITEM: &str = "__zklock_item";

fn value_name(index: usize) -> Ident {
    format_ident!("__zklock_value_{index}", span = Span::mixed_site())
}

fn without_paths(options: &Options) -> TokenStream {
    let runtime = &options.runtime;
    let label = options.paths.templates.iter().map(|path| path.literal.value()).collect::<Vec<_>>().join(",");
    let client = options.client.map_or_else(|| quote!("default"), |name| quote_spanned!(at(name.span())=> &(#name)));
    let timeout = options.timeout.as_ref().map(|limit| setting(&quote!(timeout), limit));
    let hold_at_most = options.hold_at_most.as_ref().map(|limit| setting(&quote!(hold_at_most), limit));
    let lock_delay = options.lock_delay.as_ref().map(|delay| setting(&quote!(lock_delay), delay));
    let kind = match &options.kind {
        Kind::Mutex => quote!(),
        Kind::Read => quote!(.read()),
        Kind::Write => quote!(.write()),
        Kind::Latch => quote!(.latch()),
        Kind::Semaphore { permits } => quote!(.permits(#runtime::__private::permits(#permits))),
    };
    let batched = options.batched.then(|| quote!(.batched()));
    let finish_on_loss = options.finish_on_loss.then(|| quote!(.on_lost(#runtime::__private::OnLost::Finish)));
    let non_reentrant = (!options.reentrant).then(|| quote!(.reentrant(false)));
    let identity = options.identity.map(|identity| quote_spanned!(at(identity.span())=> .identity(&(#identity))));
    quote! {
        #runtime::__private::lock(#client, #label)
            #timeout #hold_at_most #lock_delay #kind #batched #finish_on_loss #non_reentrant #identity
    }
}

fn setting(method: &TokenStream, limit: &Limit) -> TokenStream {
    match limit {
        Limit::Forever => quote!(.wait_forever()),
        Limit::Fixed(duration) => {
            let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
            quote!(.#method(::core::time::Duration::new(#seconds, #nanoseconds)))
        }
        Limit::Computed(duration) => quote!(.#method(#duration)),
    }
}

fn pieces(runtime: &TokenStream, path: &Template) -> TokenStream {
    let span = at(path.literal.span());
    let pieces = path.parts.iter().map(|part| match part {
        Part::Text(text) => quote!(#runtime::__private::Piece::Text(#text)),
        Part::Placeholder { source, steps, spans_segments } => {
            let constructor = if *spans_segments { quote!(rest) } else { quote!(value) };
            let mut variable = match *source {
                Source::Parameter(name) => name.clone(),
                Source::Value(index) => value_name(index),
                Source::Item => local(ITEM),
            };
            variable.set_span(variable.span().located_at(span));
            let steps = steps.iter().map(|step| member(step, span));
            // Two borrows, so that an unsized value such as `str` can become a `dyn Display`.
            quote_spanned!(span=> #runtime::__private::Piece::#constructor(&&#variable #(#steps)*))
        }
    });
    quote!(#(#pieces),*)
}

fn member(step: &Step, span: Span) -> TokenStream {
    match step {
        Step::Index(index) => {
            let mut index = Literal::u32_unsuffixed(*index);
            index.set_span(span);
            quote_spanned!(span=> .#index)
        }
        Step::Field(name) | Step::Call(name) => {
            let name = Ident::new_raw(name, span);
            let parentheses = matches!(step, Step::Call(_)).then(|| quote_spanned!(span=> ()));
            quote_spanned!(span=> .#name #parentheses)
        }
    }
}
