//! The names that a fn's parameters bind.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Pat, PatIdent, ReceiverKind, Signature, Type};

/// In written order.
pub(crate) struct Parameters(Vec<Parameter>);

pub(crate) struct Parameter {
    /// The signature's own token. One made from a template's text would not resolve inside `macro_rules!`.
    pub(crate) name: Ident,
    pub(crate) cfgs: Vec<Attribute>,
    pub(crate) is_reference: bool,
}

impl Parameters {
    pub(crate) fn of(signature: &Signature) -> Self {
        let mut parameters = Self(Vec::new());
        for input in &signature.inputs {
            match input {
                FnArg::Receiver(receiver) => parameters.0.push(Parameter {
                    name: receiver.self_token.into(),
                    cfgs: cfgs(&receiver.attrs),
                    is_reference: matches!(receiver.kind, ReceiverKind::Reference(..)),
                }),
                FnArg::Typed(typed) => {
                    parameters.add(&typed.pat, &typed.attrs, matches!(*typed.ty, Type::Reference(_)))
                }
            }
        }
        parameters
    }

    /// Records `let pattern = source;`.
    pub(crate) fn rebind(&mut self, source: &Ident, pattern: &Pat, attributes: &[Attribute]) {
        self.0.retain(|parameter| parameter.name != *source);
        self.add(pattern, attributes, false);
    }

    fn add(&mut self, pattern: &Pat, attributes: &[Attribute], is_reference: bool) {
        let mut bindings = Bindings(Vec::new());
        bindings.visit_pat_mut(&mut pattern.clone());
        self.0.extend(bindings.0.into_iter().map(|name| Parameter { name, cfgs: cfgs(attributes), is_reference }));
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Ident> {
        self.0.iter().map(|parameter| &parameter.name).find(|candidate| candidate.unraw() == name)
    }

    pub(crate) fn contains(&self, name: &Ident) -> bool {
        self.find(&name.unraw().to_string()).is_some()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.0.iter().map(|parameter| parameter.name.to_string()).collect()
    }

    pub(crate) fn in_drop_order(&self) -> impl Iterator<Item = &Parameter> {
        self.0.iter().rev()
    }
}

fn cfgs(attributes: &[Attribute]) -> Vec<Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("cfg")).cloned().collect()
}

struct Bindings(Vec<Ident>);

impl VisitMut for Bindings {
    fn visit_pat_ident_mut(&mut self, binding: &mut PatIdent) {
        self.0.push(binding.ident.clone());
        visit_mut::visit_pat_ident_mut(self, binding);
    }
}
