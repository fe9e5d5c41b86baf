//! Reads the attribute's `name = value` pairs, without judging them.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, Lit, LitStr, Result, Token};

/// Every argument, with an example of its value.
const KNOWN: [(&str, &str); 13] = [
    ("path", r#""/accounts/<id>""#),
    ("timeout", r#""5s""#),
    ("bind", "lock"),
    ("client", r#""eu""#),
    ("on_lock_error", "handler"),
    ("on_lost", r#""finish""#),
    ("confirm_release", "true"),
    ("reentrant", "false"),
    ("order", r#""batched""#),
    ("mode", r#""read""#),
    ("permits", "3"),
    ("hold_at_most", r#""2m""#),
    ("crate", "my::path"),
];

#[derive(Default)]
pub(crate) struct Arguments(Vec<Argument>);

pub(crate) struct Argument {
    pub(crate) name: Ident,
    pub(crate) value: Expr,
}

impl Arguments {
    pub(crate) fn get(&self, name: &str) -> Option<&Argument> {
        self.0.iter().find(|argument| argument.name == name)
    }

    /// Refuses unknown and repeated names.
    pub(crate) fn check_names(&self) -> Result<()> {
        for (index, Argument { name, .. }) in self.0.iter().enumerate() {
            if example(name).is_none() {
                let known = KNOWN.map(|(known, _)| format!("`{known}`")).join(", ");
                return Err(Error::new(name.span(), format!("unknown argument `{name}`; the arguments are {known}")));
            }
            if self.0[..index].iter().any(|earlier| earlier.name == *name) {
                let remedy =
                    if name == "path" { r#"for several locks write `path = ["/a", "/b"]`"# } else { "keep one" };
                return Err(Error::new(name.span(), format!("`{name}` is given twice; {remedy}")));
            }
        }
        Ok(())
    }

    /// The runtime crate's path: the default, unless `crate` gives a usable one.
    pub(crate) fn runtime(&self) -> TokenStream {
        match self.get("crate").map(|argument| &argument.value) {
            Some(Expr::Path(path)) => path.to_token_stream(),
            _ => quote!(::zklock_runtime),
        }
    }
}

impl Argument {
    /// An error that points at the value.
    pub(crate) fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new_spanned(&self.value, message)
    }
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut arguments = Vec::new();
        while !input.is_empty() {
            arguments.push(input.parse()?);
            if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                return Err(input.error("expected a comma between arguments"));
            }
        }
        Ok(Self(arguments))
    }
}

impl Parse for Argument {
    fn parse(input: ParseStream) -> Result<Self> {
        if !input.peek(Ident::peek_any) {
            return Err(input.error(r#"every argument has a name, as in `path = "/accounts/<id>"`"#));
        }
        let name = input.call(Ident::parse_any)?;
        if input.parse::<Option<Token![=]>>()?.is_none() || input.is_empty() || input.peek(Token![,]) {
            let message = match example(&name) {
                Some(example) => format!("`{name}` needs a value, as in `{name} = {example}`"),
                None => r#"expected `name = value`, as in `timeout = "5s"`"#.to_owned(),
            };
            return Err(Error::new(name.span(), message));
        }
        Ok(Self { name, value: ungrouped(&input.parse()?).clone() })
    }
}

fn example(name: &Ident) -> Option<&'static str> {
    KNOWN.iter().find(|(known, _)| name == known).map(|(_, example)| *example)
}

/// Looks through the invisible group that `macro_rules!` puts around a fragment.
pub(crate) fn ungrouped(value: &Expr) -> &Expr {
    match value {
        Expr::Group(group) => ungrouped(&group.expr),
        value => value,
    }
}

pub(crate) fn string_literal(value: &Expr) -> Option<&LitStr> {
    match ungrouped(value) {
        Expr::Lit(ExprLit { lit: Lit::Str(literal), .. }) => Some(literal),
        _ => None,
    }
}
