//! Checks the arguments, each alone and against the others, and says what they ask for.

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::ToTokens;
use syn::{Error, Expr, ExprLit, ExprUnary, Lit, LitStr, Result, UnOp};

use crate::arguments::{Argument, Arguments, string_literal, ungrouped};
use crate::duration::Limit;
use crate::parameters::Parameters;
use crate::template::{self, Part};

pub(crate) struct Options<'a> {
    pub(crate) runtime: TokenStream,
    pub(crate) paths: Vec<LockPath<'a>>,
    pub(crate) client: Option<&'a Expr>,
    pub(crate) timeout: Option<Limit<'a>>,
    pub(crate) hold_at_most: Option<Limit<'a>>,
    pub(crate) kind: Kind,
    /// The names for the held locks, each with the written position of its path.
    pub(crate) bind: Vec<(usize, &'a Ident)>,
    pub(crate) on_lock_error: Option<&'a Expr>,
    pub(crate) finish_on_loss: bool,
    pub(crate) confirm_release: bool,
    pub(crate) reentrant: bool,
    pub(crate) batched: bool,
}

pub(crate) struct LockPath<'a> {
    pub(crate) literal: &'a LitStr,
    pub(crate) parts: Vec<Part<&'a Ident>>,
}

pub(crate) enum Kind {
    Mutex,
    Read,
    Write,
    Semaphore { permits: TokenStream },
}

impl<'a> Options<'a> {
    pub(crate) fn new(arguments: &'a Arguments, parameters: &'a Parameters) -> Result<Self> {
        arguments.check_names()?;
        let path = arguments.get("path").ok_or_else(|| {
            Error::new(
                Span::call_site(),
                r#"the lock needs a path, as in `#[distributed_lock(path = "/accounts/<id>")]`"#,
            )
        })?;
        let paths = paths(path, parameters)?;
        let bind = arguments.get("bind").map(|argument| bind(argument, paths.len(), parameters)).transpose()?;
        if let Some(argument) = arguments.get("crate")
            && !matches!(argument.value, Expr::Path(_))
        {
            return Err(argument.error("`crate` is a path without quotes, as in `crate = my::path`"));
        }
        let options = Self {
            runtime: arguments.runtime(),
            paths,
            client: arguments.get("client").map(client).transpose()?,
            timeout: arguments.get("timeout").map(Limit::timeout).transpose()?,
            hold_at_most: arguments.get("hold_at_most").map(Limit::hold_at_most).transpose()?,
            kind: kind(arguments)?,
            bind: bind.unwrap_or_default(),
            on_lock_error: arguments.get("on_lock_error").map(handler).transpose()?,
            finish_on_loss: choice(arguments, "on_lost", [("cancel", false), ("finish", true)])?.unwrap_or(false),
            confirm_release: flag(arguments, "confirm_release")?.unwrap_or(false),
            reentrant: flag(arguments, "reentrant")?.unwrap_or(true),
            batched: choice(arguments, "order", [("fifo", false), ("batched", true)])?.unwrap_or(false),
        };
        match (arguments.get("order"), options.obstacle_to_batching()) {
            (Some(order), Some(obstacle)) if options.batched => Err(order.error(obstacle)),
            _ => Ok(options),
        }
    }

    fn obstacle_to_batching(&self) -> Option<&'static str> {
        match self.kind {
            Kind::Read | Kind::Write => Some("only a mutex can be batched; remove `order` or `mode`"),
            Kind::Semaphore { .. } => Some("only a mutex can be batched; remove `order` or `permits`"),
            Kind::Mutex if self.paths.len() > 1 => Some("a list of paths cannot be batched; remove `order`"),
            Kind::Mutex if self.confirm_release => Some(
                "a batch keeps its node for the next caller, so there is no release to confirm; remove `order` or `confirm_release`",
            ),
            Kind::Mutex => None,
        }
    }
}

fn paths<'a>(argument: &'a Argument, parameters: &'a Parameters) -> Result<Vec<LockPath<'a>>> {
    let values = match &argument.value {
        Expr::Array(list) => list.elems.iter().collect(),
        single => vec![single],
    };
    if values.is_empty() {
        return Err(argument.error("an empty list locks nothing; give at least one path"));
    }
    values.into_iter().map(|value| path(value, parameters)).collect()
}

fn path<'a>(value: &'a Expr, parameters: &'a Parameters) -> Result<LockPath<'a>> {
    let literal = string_literal(value).ok_or_else(|| {
        let message = r#"a path is a string literal, such as "/accounts/<id>"; to take all of it from a parameter, write "/<name..>""#;
        Error::new_spanned(value, message)
    })?;
    let parts = template::parse(&literal.value(), |name| parameters.find(name))
        .map_err(|mistake| Error::new(literal.span(), mistake.describe(&parameters.names())))?;
    Ok(LockPath { literal, parts })
}

/// The entries of `bind = a` or `bind = (a, b)`.
fn bind_entries(argument: &Argument) -> Vec<&Expr> {
    match &argument.value {
        Expr::Tuple(tuple) => tuple.elems.iter().map(ungrouped).collect(),
        Expr::Paren(single) => vec![ungrouped(&single.expr)],
        single => vec![single],
    }
}

fn plain_name(entry: &Expr) -> Option<&Ident> {
    match entry {
        Expr::Path(name) => name.path.get_ident().filter(|name| *name != "self"),
        _ => None,
    }
}

/// The well-formed names in `bind`, each with its position.
pub(crate) fn bound_names(argument: &Argument) -> Vec<(usize, &Ident)> {
    bind_entries(argument)
        .into_iter()
        .enumerate()
        .filter_map(|(index, entry)| Some((index, plain_name(entry)?)))
        .collect()
}

fn bind<'a>(argument: &'a Argument, paths: usize, parameters: &Parameters) -> Result<Vec<(usize, &'a Ident)>> {
    let entries = bind_entries(argument);
    if let Some(entry) = entries.iter().find(|entry| plain_name(entry).is_none() && !matches!(entry, Expr::Infer(_))) {
        return Err(Error::new_spanned(entry, "`bind` takes a variable name without quotes, as in `bind = lock`"));
    }
    if entries.len() != paths {
        return Err(argument.error(match paths {
            1 => "there is one path, so `bind` takes one name, as in `bind = lock`".to_owned(),
            _ => {
                format!("there are {paths} paths, so `bind` takes {paths} names in parentheses; write `_` to skip one")
            }
        }));
    }
    let names = bound_names(argument);
    for &(index, name) in &names {
        if parameters.contains(name) {
            return Err(Error::new(name.span(), format!("`{name}` would hide a parameter; choose another name")));
        }
        if names.iter().any(|&(earlier, other)| earlier < index && other == name) {
            return Err(Error::new(name.span(), format!("`{name}` is bound twice; give each lock its own name")));
        }
    }
    Ok(names)
}

fn client(argument: &Argument) -> Result<&Expr> {
    let named = string_literal(&argument.value).is_some_and(|name| !name.value().is_empty());
    match &argument.value {
        Expr::Lit(_) if !named => Err(argument.error(r#"`client` is a client's name from the config, such as "eu""#)),
        value => Ok(value),
    }
}

fn handler(argument: &Argument) -> Result<&Expr> {
    match &argument.value {
        Expr::Lit(_) => {
            Err(argument.error("`on_lock_error` is a fn or closure without quotes, such as `|error| None`"))
        }
        value => Ok(value),
    }
}

fn kind(arguments: &Arguments) -> Result<Kind> {
    match (choice(arguments, "mode", [("read", Kind::Read), ("write", Kind::Write)])?, arguments.get("permits")) {
        (Some(_), Some(permits)) => {
            Err(Error::new(permits.name.span(), "`permits` makes a semaphore and `mode` a read-write lock; keep one"))
        }
        (None, Some(argument)) => Ok(Kind::Semaphore { permits: permits(argument)? }),
        (mode, None) => Ok(mode.unwrap_or(Kind::Mutex)),
    }
}

fn permits(argument: &Argument) -> Result<TokenStream> {
    let count = match &argument.value {
        Expr::Lit(ExprLit { lit: Lit::Int(count), .. }) => count.base10_parse::<u32>().ok().filter(|&count| count > 0),
        Expr::Lit(_) => None,
        Expr::Unary(ExprUnary { op: UnOp::Neg(_), expr, .. }) if matches!(**expr, Expr::Lit(_)) => None,
        computed => return Ok(computed.to_token_stream()),
    };
    count
        .map(|count| Literal::u32_suffixed(count).to_token_stream())
        .ok_or_else(|| argument.error(format!("`permits` is a number from 1 to {}, as in `permits = 3`", u32::MAX)))
}

fn choice<T>(arguments: &Arguments, name: &str, choices: [(&str, T); 2]) -> Result<Option<T>> {
    let Some(argument) = arguments.get(name) else { return Ok(None) };
    let written = string_literal(&argument.value).map(LitStr::value);
    let (first, second) = (choices[0].0, choices[1].0);
    match choices.into_iter().find(|(word, _)| written.as_deref() == Some(word)) {
        Some((_, meaning)) => Ok(Some(meaning)),
        None => Err(argument.error(format!("`{name}` is either {first:?} or {second:?}, in quotes"))),
    }
}

fn flag(arguments: &Arguments, name: &str) -> Result<Option<bool>> {
    let Some(argument) = arguments.get(name) else { return Ok(None) };
    match &argument.value {
        Expr::Lit(ExprLit { lit: Lit::Bool(flag), .. }) => Ok(Some(flag.value)),
        _ => Err(argument.error(format!("`{name}` is either `true` or `false`, without quotes"))),
    }
}
