//! Writes the locked fn.
//!
//! ```text
//! #[distributed_lock(path = "/res/<id>", bind = lock)]
//! async fn f(id: u64) -> R { body }
//!
//! async fn f(id: u64) -> R {
//!     let call = Call::new("default", "/res/<id>").path(&[Piece::Text("/res/"), Piece::value(&&id)]);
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
//! It carries no `allow`, since one would clash with a user's `forbid`.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Type, parse_quote};

use crate::arguments::Arguments;
use crate::duration::Limit;
use crate::function::{Body, Boxed, CALL, Function};
use crate::options::{self, Kind, LockPath, Options};
use crate::template::{Part, Step};

pub(crate) fn locked(function: &Function, body: &Body, options: &Options) -> TokenStream {
    let runtime = &options.runtime;
    let [call, value, error] =
        [CALL, "__zklock_value", "__zklock_error"].map(|name| Ident::new(name, Span::mixed_site()));
    let output = nameable(&body.output);
    let description = description(options);
    let run = if options.confirm_release { quote!(run_confirmed) } else { quote!(run) };
    let captures = captures(body, options);
    let bindings = bindings(runtime, &options.bind);
    let mut block = TokenStream::new();
    function.braces.surround(&mut block, |inside| body.statements.to_tokens(inside));
    let failure = match options.on_lock_error {
        Some(handler) => quote_spanned!(at(handler.span())=> #runtime::__private::handle::<#output>(#handler, #error)),
        None => quote!(<#output as #runtime::__private::FromLockError>::from_lock_error(#error)),
    };

    // The description is a statement of its own, so that its borrows, which are not `Send`, end before the await.
    // The `return` that is never taken types the block for `?` and for coercions. As a match arm, the user's block
    // keeps its items to itself and draws no `unused_braces`.
    let statements = quote! {
        let #call = #description;
        match #runtime::__private::#run(#call, async move {
            if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#output> {
                return #value;
            }
            #captures
            #bindings
            match () { () => #block }
        }).await {
            ::core::result::Result::Ok(#value) => #value,
            ::core::result::Result::Err(#error) => #failure,
        }
    };
    function.with_statements(&match &body.boxed {
        Some(Boxed { pin, rebindings }) => quote!(#pin(async move { #rebindings #statements })),
        None => statements,
    })
}

/// The error, and the fn with the names of `bind` declared and its path's parameters excused: one mistake, one error.
pub(crate) fn rejected(function: &Function, arguments: &Arguments, error: Error) -> TokenStream {
    let names = arguments.get("bind").map(options::bound_names).unwrap_or_default();
    let mut statements = bindings(&arguments.runtime(), &names);
    function.statements.to_tokens(&mut statements);
    let quiet = quote!(#[allow(unused_variables)]);
    TokenStream::from_iter([error.into_compile_error(), quiet, function.with_statements(&statements)])
}

/// A span that puts errors at the user's token, yet which lints know to be generated.
fn at(location: Span) -> Span {
    Span::call_site().located_at(location)
}

/// The expression that builds the runtime's `Call`.
fn description(options: &Options) -> TokenStream {
    let runtime = &options.runtime;
    let label = options.paths.iter().map(|path| path.literal.value()).collect::<Vec<_>>().join(",");
    let client = options.client.map_or_else(|| quote!("default"), |name| quote_spanned!(at(name.span())=> &(#name)));
    let timeout = options.timeout.as_ref().map(|limit| setting(&quote!(timeout), limit));
    let hold_at_most = options.hold_at_most.as_ref().map(|limit| setting(&quote!(hold_at_most), limit));
    let kind = match &options.kind {
        Kind::Mutex => quote!(),
        Kind::Read => quote!(.read()),
        Kind::Write => quote!(.write()),
        Kind::Semaphore { permits } => quote!(.permits(#permits)),
    };
    let batched = options.batched.then(|| quote!(.batched()));
    let finish_on_loss = options.finish_on_loss.then(|| quote!(.finish_on_loss()));
    let non_reentrant = (!options.reentrant).then(|| quote!(.non_reentrant()));
    let paths = options.paths.iter().map(|path| pieces(runtime, path));
    quote! {
        #runtime::__private::Call::new(#client, #label)
            #timeout #hold_at_most #kind #batched #finish_on_loss #non_reentrant #(.path(&[#paths]))*
    }
}

fn setting(method: &TokenStream, limit: &Limit) -> TokenStream {
    match limit {
        Limit::Forever => quote!(.forever()),
        Limit::Fixed(duration) => {
            let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
            quote!(.#method(::core::time::Duration::new(#seconds, #nanoseconds)))
        }
        Limit::Computed(duration) => quote!(.#method(#duration)),
    }
}

fn pieces(runtime: &TokenStream, path: &LockPath) -> TokenStream {
    let span = at(path.literal.span());
    let pieces = path.parts.iter().map(|part| match part {
        Part::Text(text) => quote!(#runtime::__private::Piece::Text(#text)),
        Part::Placeholder { parameter, steps, spans_segments } => {
            let constructor = if *spans_segments { quote!(rest) } else { quote!(value) };
            let mut parameter = (*parameter).clone();
            parameter.set_span(parameter.span().located_at(span));
            let steps = steps.iter().map(|step| member(step, span));
            // Two borrows, so that an unsized value such as `str` can become a `dyn Display`.
            quote_spanned!(span=> #runtime::__private::Piece::#constructor(&&#parameter #(#steps)*))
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

/// Moves whole parameters into the body, so that they are dropped in their usual order and before the release.
///
/// `async move` alone takes only the fields that the body names. Left out are the parameters that `on_lock_error`
/// needs afterwards, and those that nothing names, for which rustc should still warn.
fn captures(body: &Body, options: &Options) -> TokenStream {
    let runtime = &options.runtime;
    let handler = options.on_lock_error.to_token_stream().to_string();
    let paths = options.paths.iter().map(|path| path.literal);
    let statements = &body.statements;
    let users = quote!(#(#paths)* #statements).to_string();
    let captured = body.parameters.in_drop_order().filter(|parameter| {
        let name = parameter.name.unraw().to_string();
        !parameter.is_reference && !mentions(&handler, &name) && (name.starts_with('_') || mentions(&users, &name))
    });
    let borrows = captured.map(|parameter| {
        let (cfgs, name) = (&parameter.cfgs, &parameter.name);
        quote!(#(#cfgs)* #runtime::__private::borrow!(#name))
    });
    quote!(let _ = (#(#borrows,)*);)
}

/// Searches text and not tokens, because a format string can name a variable.
fn mentions(code: &str, name: &str) -> bool {
    code.split(|character| !unicode_ident::is_xid_continue(character)).any(|word| word == name)
}

fn bindings(runtime: &TokenStream, names: &[(usize, &Ident)]) -> TokenStream {
    names.iter().map(|(index, name)| quote!(let #name = #runtime::__private::bound(#index);)).collect()
}

/// The return type as an expression may name it: `impl Trait` and a bare `!` become `_`.
fn nameable(output: &Type) -> Type {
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
