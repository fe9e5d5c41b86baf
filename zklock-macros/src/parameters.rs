//! The names that a fn's parameters bind.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FieldPat, FnArg, Generics, Lifetime, Meta, Pat, PatIdent, ReceiverKind, Signature, Token, Type};

/// In written order.
pub(crate) struct Parameters(Vec<Parameter>);

pub(crate) struct Parameter {
    /// The signature's own token. One made from a template's text would not resolve inside `macro_rules!`.
    pub(crate) name: Ident,
    /// The `cfg` predicates under which it exists.
    pub(crate) conditions: Vec<TokenStream>,
    pub(crate) is_reference: bool,
    /// Whether its type shows that it borrows from the caller.
    pub(crate) borrows: bool,
}

impl Parameters {
    pub(crate) fn of(signature: &Signature) -> Self {
        let mut parameters = Vec::new();
        for input in &signature.inputs {
            match input {
                FnArg::Receiver(receiver) => parameters.push(Parameter {
                    name: receiver.self_token.into(),
                    conditions: conditions(&receiver.attrs),
                    is_reference: matches!(receiver.kind, ReceiverKind::Reference(..)),
                    borrows: match &receiver.kind {
                        ReceiverKind::Reference(_, lifetime, _) => is_callers(lifetime.as_ref(), &signature.generics),
                        ReceiverKind::Typed(_, written) => borrows(written, &signature.generics),
                        _ => false,
                    },
                }),
                FnArg::Typed(typed) => {
                    let is_reference = matches!(*typed.ty, Type::Reference(_));
                    // The parts of a pattern may be copies, so only a plain name is known to borrow.
                    let borrows = matches!(*typed.pat, Pat::Ident(_)) && borrows(&typed.ty, &signature.generics);
                    let bound = bindings(&typed.pat, &typed.attrs).into_iter();
                    parameters.extend(bound.map(|parameter| Parameter { is_reference, borrows, ..parameter }));
                }
            }
        }
        Self(parameters)
    }

    /// Records `let pattern = source;`.
    pub(crate) fn rebind(&mut self, source: &Ident, pattern: &Pat, attributes: &[Attribute]) {
        let borrows = matches!(pattern, Pat::Ident(_)) && self.iter().any(|old| old.name == *source && old.borrows);
        self.0.retain(|parameter| parameter.name != *source);
        self.0.extend(bindings(pattern, attributes).into_iter().map(|parameter| Parameter { borrows, ..parameter }));
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Ident> {
        self.iter().map(|parameter| &parameter.name).find(|candidate| candidate.unraw() == name)
    }

    pub(crate) fn contains(&self, name: &Ident) -> bool {
        self.find(&name.unraw().to_string()).is_some()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.iter().map(|parameter| parameter.name.to_string()).collect()
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &Parameter> {
        self.0.iter()
    }
}

/// The names in a pattern, each under the conditions of the whole and of the fields around it.
fn bindings(pattern: &Pat, attributes: &[Attribute]) -> Vec<Parameter> {
    struct Collect {
        conditions: Vec<TokenStream>,
        found: Vec<Parameter>,
    }

    impl VisitMut for Collect {
        fn visit_field_pat_mut(&mut self, field: &mut FieldPat) {
            let outer = self.conditions.len();
            self.conditions.extend(conditions(&field.attrs));
            visit_mut::visit_field_pat_mut(self, field);
            self.conditions.truncate(outer);
        }

        fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
            let (name, conditions) = (binding.ident.clone(), self.conditions.clone());
            self.found.push(Parameter { name, conditions, is_reference: false, borrows: false });
            visit_mut::visit_pat_ident_mut(self, binding);
        }
    }

    let mut collect = Collect { conditions: conditions(attributes), found: Vec::new() };
    collect.visit_pat_mut(&mut pattern.clone());
    collect.found
}

fn conditions(attributes: &[Attribute]) -> Vec<TokenStream> {
    attributes.iter().flat_map(|attribute| conditions_in(&attribute.meta)).collect()
}

/// `cfg(a)` gives `a`, and `cfg_attr(a, cfg(b))` gives `any(not(a), b)`.
fn conditions_in(attribute: &Meta) -> Vec<TokenStream> {
    let Meta::List(list) = attribute else { return Vec::new() };
    if list.path.is_ident("cfg") {
        return vec![list.tokens.clone()];
    } else if !list.path.is_ident("cfg_attr") {
        return Vec::new();
    }
    let parts = list.parse_args_with(|input: syn::parse::ParseStream| {
        // The predicate is taken as tokens, since `true` and `false` are predicates but not attributes.
        let mut predicate = TokenStream::new();
        while !input.peek(Token![,]) {
            predicate.extend([input.parse::<proc_macro2::TokenTree>()?]);
        }
        input.parse::<Token![,]>()?;
        Ok((predicate, Punctuated::<Meta, Token![,]>::parse_terminated(input)?))
    });
    // rustc reports a malformed one.
    let Ok((predicate, inner)) = parts else { return Vec::new() };
    inner.iter().flat_map(conditions_in).map(|condition| quote!(any(not(#predicate), #condition))).collect()
}

/// Whether the type has a reference or a lifetime that the caller chooses.
fn borrows(written: &Type, generics: &Generics) -> bool {
    struct Search<'a> {
        generics: &'a Generics,
        found: bool,
    }

    impl VisitMut for Search<'_> {
        fn visit_type_mut(&mut self, written: &mut Type) {
            match written {
                Type::Reference(reference) => self.found |= is_callers(reference.lifetime.as_ref(), self.generics),
                // The references in `fn(&str)` and `dyn Fn(&str)` are not the caller's.
                Type::FnPtr(_) | Type::TraitObject(_) | Type::ImplTrait(_) => {}
                _ => visit_mut::visit_type_mut(self, written),
            }
        }

        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            self.found |= is_callers(Some(lifetime), self.generics);
        }
    }

    let mut search = Search { generics, found: false };
    search.visit_type_mut(&mut written.clone());
    search.found
}

/// Whether the lifetime is elided, or is a parameter of the fn without a bound.
fn is_callers(lifetime: Option<&Lifetime>, generics: &Generics) -> bool {
    lifetime.is_none_or(|lifetime| {
        lifetime.ident == "_" || generics.lifetimes().any(|own| own.lifetime == *lifetime && own.bounds.is_empty())
    })
}
