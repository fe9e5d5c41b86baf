//! Reads the attribute's `name = value` pairs and `name(…)` lists, without judging them.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, Lit, LitStr, Result, Token, parenthesized, token};

/// Every argument that takes a value, with an example of it.
const PAIRS: &[(&str, &str)] = &[
    ("path", r#""/accounts/<id>""#),
    ("timeout", r#""5s""#),
    ("bind", "lock"),
    ("client", r#""eu""#),
    ("on_lock_error", "handler"),
    ("on_lost", r#""finish""#),
    ("on_cancel", r#""finish""#),
    ("blocking", "true"),
    ("confirm_release", "true"),
    ("reentrant", "false"),
    ("order", r#""batched""#),
    ("mode", r#""read""#),
    ("permits", "3"),
    ("hold_at_most", r#""2m""#),
    ("lock_delay", r#""5s""#),
    ("once_per", r#""1h""#),
    ("schedule", r#""0 3 * * MON""#),
    ("zone", r#""Europe/Berlin""#),
    ("once", "VERSION"),
    ("mark", r#""before""#),
    ("identity", "address"),
    ("crate", "my::path"),
];

/// Every argument that takes a list of pairs, with an example of one.
const LISTS: &[(&str, &str)] = &[("values", "bucket = id % 64"), ("each", "id = &ids")];

#[derive(Default)]
pub(crate) struct Arguments {
    pairs: Vec<Argument>,
    lists: Vec<List>,
}

struct List {
    name: Ident,
    entries: Vec<Argument>,
}

pub(crate) struct Argument {
    pub(crate) name: Ident,
    pub(crate) value: Expr,
}

impl Arguments {
    pub(crate) fn get(&self, name: &str) -> Option<&Argument> {
        self.pairs.iter().find(|argument| argument.name == name)
    }

    /// The pairs in the list `name`, or none if it is not given.
    pub(crate) fn entries(&self, name: &str) -> &[Argument] {
        self.lists.iter().find(|list| list.name == name).map_or(&[], |list| &list.entries)
    }

    /// An error that points at the value of `name`.
    pub(crate) fn error_at(&self, name: &str, message: &str) -> Error {
        self.get(name).map_or_else(|| Error::new(Span::call_site(), message), |argument| argument.error(message))
    }

    /// Refuses unknown and repeated names.
    pub(crate) fn check_names(&self) -> Result<()> {
        let pairs = self.pairs.iter().map(|pair| &pair.name);
        let names: Vec<_> = pairs.chain(self.lists.iter().map(|list| &list.name)).collect();
        for (index, name) in names.iter().enumerate() {
            if example(PAIRS, name).or(example(LISTS, name)).is_none() {
                let known: Vec<_> = PAIRS.iter().chain(LISTS).map(|(known, _)| format!("`{known}`")).collect();
                let message = format!("unknown argument `{name}`; the arguments are {}", known.join(", "));
                return Err(Error::new(name.span(), message));
            }
            if names[..index].contains(name) {
                let remedy = match &*name.to_string() {
                    "path" => r#"for several locks write `path = ["/a", "/b"]`"#,
                    "values" => "put all the names in one, as in `values(a = 1, b = 2)`",
                    _ => "keep one",
                };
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
        let mut arguments = Self::default();
        while !input.is_empty() {
            if !input.peek(Ident::peek_any) {
                return Err(input.error(r#"every argument has a name, as in `path = "/accounts/<id>"`"#));
            }
            let name = input.call(Ident::parse_any)?;
            // An unknown name before parentheses is read as a list too, so that its error lists the known names.
            if example(LISTS, &name).is_some() || (example(PAIRS, &name).is_none() && input.peek(token::Paren)) {
                arguments.lists.push(list(name, input)?);
            } else {
                arguments.pairs.push(pair(name, input)?);
            }
            comma(input)?;
        }
        Ok(arguments)
    }
}

/// Reads the `= value` after a name.
fn pair(name: Ident, input: ParseStream) -> Result<Argument> {
    if input.parse::<Option<Token![=]>>()?.is_none() || input.is_empty() || input.peek(Token![,]) {
        let message = match example(PAIRS, &name) {
            Some(example) => format!("`{name}` needs a value, as in `{name} = {example}`"),
            None => r#"expected `name = value`, as in `timeout = "5s"`"#.to_owned(),
        };
        return Err(Error::new(name.span(), message));
    }
    Ok(Argument { name, value: ungrouped(&input.parse()?).clone() })
}

/// Reads the `(name = value, …)` after a name.
fn list(name: Ident, input: ParseStream) -> Result<List> {
    let malformed = || {
        let message = match example(LISTS, &name) {
            Some(example) => format!("`{name}` names what the path uses, in parentheses, as in `{name}({example})`"),
            None => r#"expected `name = value`, as in `timeout = "5s"`"#.to_owned(),
        };
        Error::new(name.span(), message)
    };
    if !input.peek(token::Paren) {
        return Err(malformed());
    }
    let inside;
    parenthesized!(inside in input);
    let mut entries = Vec::new();
    while !inside.is_empty() || entries.is_empty() {
        if !inside.peek(Ident::peek_any) || !inside.peek2(Token![=]) {
            return Err(malformed());
        }
        entries.push(pair(inside.call(Ident::parse_any)?, &inside)?);
        comma(&inside)?;
    }
    Ok(List { name, entries })
}

fn comma(input: ParseStream) -> Result<()> {
    if !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
        return Err(input.error("expected a comma between arguments"));
    }
    Ok(())
}

fn example(known: &[(&str, &'static str)], name: &Ident) -> Option<&'static str> {
    known.iter().find(|(known, _)| name == known).map(|(_, example)| *example)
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
