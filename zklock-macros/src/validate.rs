//! Checks that the options, each of them well formed, fit each other and the fn.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::{Error, Result};

use crate::arguments::Arguments;
use crate::function::{Body, Function, Shape};
use crate::mentions;
use crate::options::{Kind, Options};

pub(crate) fn validate(function: &Function, body: &Body, arguments: &Arguments, options: &Options) -> Result<()> {
    check_shape(function, body, arguments, options)?;
    check_combinations(arguments, options)?;
    check_path_names(body, options)?;
    check_bind(body, arguments, options)?;
    check_borrows(body, options)
}

/// A fn is either async or says that it blocks.
fn check_shape(function: &Function, body: &Body, arguments: &Arguments, options: &Options) -> Result<()> {
    match (&body.shape, options.blocking) {
        (Shape::Plain, true) | (Shape::Async | Shape::Boxed { .. }, false) => Ok(()),
        (Shape::Async | Shape::Boxed { .. }, true) => Err(arguments.error_at(
            "blocking",
            "`blocking` is for a fn that is not async; remove it, and give blocking work to `lock.spawn_blocking` \
             with `bind = lock`",
        )),
        (Shape::Plain, false) => {
            let message = if mentions::has_word(&body.statements, "async") {
                "this fn is not async when the lock sees it; if an attribute such as `#[tokio::main]`, \
                 `#[tokio::test]` or `#[async_recursion]` stands above, list `#[distributed_lock]` first, and \
                 otherwise write `async fn`"
            } else {
                "only an async fn can wait for a lock; write `async fn`, or add `blocking = true` to let its thread wait"
            };
            Err(Error::new(function.signature.fn_token.span, message))
        }
    }
}

fn check_combinations(arguments: &Arguments, options: &Options) -> Result<()> {
    let Options { batched, blocking, confirm_release, .. } = *options;
    let has = |name| arguments.get(name).is_some();
    let (is_list, has_each) = (options.paths.templates.len() > 1, options.paths.each.is_some());
    let is_semaphore = matches!(options.kind, Kind::Semaphore { .. });
    let runs_once = options.runs_once();
    // Each row says when it applies, which argument the error points at, and what to do.
    let conflicts = [
        (
            has("mode") && has("permits"),
            "permits",
            "`permits` makes a semaphore and `mode` a read-write lock; keep one",
        ),
        (batched && has("mode"), "order", "only a mutex can be batched; remove `order` or `mode`"),
        (batched && is_semaphore, "order", "only a mutex can be batched; remove `order` or `permits`"),
        (batched && is_list, "order", "a list of paths cannot be batched; remove `order`"),
        (batched && has_each, "order", "`each` makes a list of paths, which cannot be batched; remove `order`"),
        (
            batched && confirm_release,
            "order",
            "a batch keeps its node for the next caller, so there is no release to confirm; remove `order` or \
             `confirm_release`",
        ),
        (
            has_each && is_list,
            "path",
            "`each` repeats one path; give one, and add the other locks to the items, as in \
             `each(id = ids.iter().chain([&owner]))`",
        ),
        (blocking && has("on_cancel"), "on_cancel", "a blocking call cannot be cancelled; remove `on_cancel`"),
        (
            has("once") && has("once_per"),
            "once",
            "`once_per` picks the number by the clock; remove `once` or `once_per`",
        ),
        (
            has("schedule") && (has("once") || has("once_per")),
            "schedule",
            "`schedule` picks the number by the clock; keep only one of `schedule`, `once_per` and `once`",
        ),
        (
            has("schedule") && !has("zone"),
            "schedule",
            r#"all replicas have to agree on a schedule's times; add a zone, such as `zone = "Europe/Berlin"` or `zone = "UTC"`"#,
        ),
        (
            has("zone") && !has("schedule") && !has("once_per"),
            "zone",
            "only a schedule or a period has a time zone; add `schedule` or `once_per`, or remove `zone`",
        ),
        (
            has("mark") && !runs_once,
            "mark",
            "only a call that runs once has a mark; add `schedule`, `once_per` or `once`",
        ),
        (runs_once && has("mode"), "mode", "only a mutex can run once; remove `mode`"),
        (runs_once && is_semaphore, "permits", "only a mutex can run once; remove `permits`"),
        (
            runs_once && (is_list || has_each),
            "path",
            "a mark belongs to one path; give one, and take the other locks in a fn that the body calls",
        ),
    ];
    match conflicts.into_iter().find(|(applies, ..)| *applies) {
        Some((_, name, message)) => Err(arguments.error_at(name, message)),
        None => Ok(()),
    }
}

/// Each name in `values` and `each` is new, and is used.
fn check_path_names(body: &Body, options: &Options) -> Result<()> {
    let mut earlier: Vec<Ident> = Vec::new();
    for (source, entry) in options.paths.entries() {
        let name = &entry.name;
        let problem = if body.parameters.contains(name) {
            format!("`{name}` is a parameter already; choose another name, here and in the path")
        } else if earlier.contains(&name.unraw()) {
            format!("`{name}` is given twice; keep one")
        } else if !options.paths.uses(source) {
            format!("the path does not use `{name}`; write `<{name}>` in it, or remove this")
        } else {
            earlier.push(name.unraw());
            continue;
        };
        return Err(Error::new(name.span(), problem));
    }
    Ok(())
}

fn check_bind(body: &Body, arguments: &Arguments, options: &Options) -> Result<()> {
    let Some(entries) = &options.bind else { return Ok(()) };
    let paths = options.paths.templates.len();
    if entries.len() != paths {
        let message = match paths {
            _ if options.paths.each.is_some() => {
                "with `each`, `bind` takes one name for all the locks, as in `bind = locks`".to_owned()
            }
            1 => "there is one path, so `bind` takes one name, as in `bind = lock`".to_owned(),
            _ => {
                format!("there are {paths} paths, so `bind` takes {paths} names in parentheses; write `_` to skip one")
            }
        };
        return Err(arguments.error_at("bind", &message));
    }
    let names: Vec<_> = entries.iter().flatten().collect();
    for (index, name) in names.iter().enumerate() {
        if body.parameters.contains(name) {
            return Err(Error::new(name.span(), format!("`{name}` would hide a parameter; choose another name")));
        }
        if names[..index].contains(name) {
            return Err(Error::new(name.span(), format!("`{name}` is bound twice; give each lock its own name")));
        }
    }
    Ok(())
}

/// A body that outlives its caller cannot borrow from it. rustc enforces that; this check adds the remedy.
fn check_borrows(body: &Body, options: &Options) -> Result<()> {
    if !options.finish_on_cancel {
        return Ok(());
    }
    let mut borrowed = body.parameters.iter().filter(|parameter| parameter.borrows).map(|parameter| &parameter.name);
    let Some(name) = borrowed.find(|name| mentions::uses_variable(&body.statements, name)) else { return Ok(()) };
    let owned = if name == "self" { "write `self: Arc<Self>`" } else { "take an owned value" };
    let remedy = format!(
        "remove `on_cancel` and wrap the caller in `zklock_runtime::shield` or add `ShieldLayer` to the router, or {owned}"
    );
    let message = format!(
        r#"with `on_cancel = "finish"` the body can outlive its caller, so it cannot borrow `{name}`; {remedy}"#
    );
    Err(Error::new(name.span(), message))
}
