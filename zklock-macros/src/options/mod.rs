//! Reads each argument's value, and says what it asks for. Whether they fit together is left to `validate`.

pub(crate) mod bind;
mod duration;
mod paths;

use proc_macro2::{Literal, TokenStream};
use quote::ToTokens;
use syn::{Expr, ExprLit, ExprUnary, Lit, LitStr, Result, UnOp};

use self::bind::Bind;
pub(crate) use self::duration::Limit;
pub(crate) use self::paths::{Paths, Source, Template};
use crate::arguments::{Argument, Arguments, string_literal};
use crate::parameters::Parameters;

pub(crate) struct Options<'a> {
    pub(crate) runtime: TokenStream,
    pub(crate) paths: Paths<'a>,
    pub(crate) client: Option<&'a Expr>,
    pub(crate) timeout: Option<Limit<'a>>,
    pub(crate) hold_at_most: Option<Limit<'a>>,
    pub(crate) lock_delay: Option<Limit<'a>>,
    pub(crate) kind: Kind,
    pub(crate) bind: Option<Bind<'a>>,
    pub(crate) on_lock_error: Option<&'a Expr>,
    pub(crate) finish_on_loss: bool,
    pub(crate) finish_on_cancel: bool,
    pub(crate) blocking: bool,
    pub(crate) confirm_release: bool,
    pub(crate) reentrant: bool,
    pub(crate) batched: bool,
    pub(crate) once_per: Option<Limit<'a>>,
    pub(crate) schedule: Option<&'a Expr>,
    pub(crate) zone: Option<&'a Expr>,
    pub(crate) once: Option<&'a Expr>,
    pub(crate) mark_before: bool,
    pub(crate) identity: Option<&'a Expr>,
}

pub(crate) enum Kind {
    Mutex,
    Read,
    Write,
    Latch,
    Semaphore { permits: TokenStream },
}

impl<'a> Options<'a> {
    pub(crate) fn read(arguments: &'a Arguments, parameters: &'a Parameters) -> Result<Self> {
        arguments.check_names()?;
        if let Some(argument) = arguments.get("crate")
            && !matches!(argument.value, Expr::Path(_))
        {
            return Err(argument.error("`crate` is a path without quotes, as in `crate = my::path`"));
        }
        Ok(Self {
            runtime: arguments.runtime(),
            paths: Paths::read(arguments, parameters)?,
            client: arguments.get("client").map(client).transpose()?,
            timeout: arguments.get("timeout").map(Limit::timeout).transpose()?,
            hold_at_most: arguments.get("hold_at_most").map(Limit::hold_at_most).transpose()?,
            lock_delay: arguments.get("lock_delay").map(Limit::lock_delay).transpose()?,
            kind: kind(arguments)?,
            bind: arguments.get("bind").map(bind::read).transpose()?,
            on_lock_error: arguments.get("on_lock_error").map(handler).transpose()?,
            finish_on_loss: choice(arguments, "on_lost", [("cancel", false), ("finish", true)])?.unwrap_or(false),
            finish_on_cancel: choice(arguments, "on_cancel", [("drop", false), ("finish", true)])?.unwrap_or(false),
            blocking: flag(arguments, "blocking")?.unwrap_or(false),
            confirm_release: flag(arguments, "confirm_release")?.unwrap_or(false),
            reentrant: flag(arguments, "reentrant")?.unwrap_or(true),
            batched: choice(arguments, "order", [("fifo", false), ("batched", true)])?.unwrap_or(false),
            once_per: arguments.get("once_per").map(Limit::period).transpose()?,
            schedule: arguments.get("schedule").map(schedule).transpose()?,
            zone: arguments.get("zone").map(zone).transpose()?,
            once: arguments.get("once").map(run_number).transpose()?,
            mark_before: choice(arguments, "mark", [("after", false), ("before", true)])?.unwrap_or(false),
            identity: arguments.get("identity").map(|argument| &argument.value),
        })
    }

    pub(crate) fn runs_once(&self) -> bool {
        self.schedule.is_some() || self.once_per.is_some() || self.once.is_some()
    }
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

fn schedule(argument: &Argument) -> Result<&Expr> {
    if let Some(literal) = string_literal(&argument.value) {
        zklock_cron::parse(&literal.value()).map_err(|problem| argument.error(problem))?;
    } else if matches!(argument.value, Expr::Lit(_)) {
        return Err(argument.error(r#"`schedule` is a cron expression in quotes, such as "0 3 * * MON""#));
    }
    Ok(&argument.value)
}

fn zone(argument: &Argument) -> Result<&Expr> {
    let is_named = string_literal(&argument.value).is_some_and(|name| !name.value().is_empty());
    match &argument.value {
        Expr::Lit(_) if !is_named => {
            Err(argument.error(r#"`zone` is a time zone's name, such as "Europe/Berlin" or "UTC""#))
        }
        value => Ok(value),
    }
}

fn run_number(argument: &Argument) -> Result<&Expr> {
    match &argument.value {
        Expr::Lit(ExprLit { lit, .. }) if !matches!(lit, Lit::Int(_)) => {
            Err(argument.error(r#"`once` is a whole number, as in `once = 12`; for a period write `once_per = "1h"`"#))
        }
        value => Ok(value),
    }
}

fn kind(arguments: &Arguments) -> Result<Kind> {
    let mode = choice(arguments, "mode", [("read", Kind::Read), ("write", Kind::Write), ("latch", Kind::Latch)])?;
    let semaphore = arguments.get("permits").map(permits).transpose()?.map(|permits| Kind::Semaphore { permits });
    Ok(mode.or(semaphore).unwrap_or(Kind::Mutex))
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

fn choice<T, const N: usize>(arguments: &Arguments, name: &str, choices: [(&str, T); N]) -> Result<Option<T>> {
    let Some(argument) = arguments.get(name) else { return Ok(None) };
    let written = string_literal(&argument.value).map(LitStr::value);
    let words = choices.each_ref().map(|(word, _)| format!("{word:?}")).join(" or ");
    match choices.into_iter().find(|(word, _)| written.as_deref() == Some(word)) {
        Some((_, meaning)) => Ok(Some(meaning)),
        None => Err(argument.error(format!("`{name}` is either {words}, in quotes"))),
    }
}

fn flag(arguments: &Arguments, name: &str) -> Result<Option<bool>> {
    let Some(argument) = arguments.get(name) else { return Ok(None) };
    match &argument.value {
        Expr::Lit(ExprLit { lit: Lit::Bool(flag), .. }) => Ok(Some(flag.value)),
        _ => Err(argument.error(format!("`{name}` is either `true` or `false`, without quotes"))),
    }
}
