//! Reads `bind`.

use proc_macro2::Ident;
use syn::{Error, Expr, Result};

use crate::arguments::{Argument, ungrouped};

/// The entries of `bind = a` or `bind = (a, _, b)`, in written order. `None` stands for `_`.
pub(crate) type Bind<'a> = Vec<Option<&'a Ident>>;

pub(super) fn read(argument: &Argument) -> Result<Bind<'_>> {
    let is_malformed = |entry: &&Expr| plain_name(entry).is_none() && !matches!(entry, Expr::Infer(_));
    match entries(argument).into_iter().find(is_malformed) {
        Some(entry) => {
            Err(Error::new_spanned(entry, "`bind` takes a variable name without quotes, as in `bind = lock`"))
        }
        None => Ok(well_formed_names(argument)),
    }
}

/// As [`read`], but takes a malformed entry for `_`.
pub(crate) fn well_formed_names(argument: &Argument) -> Bind<'_> {
    entries(argument).into_iter().map(plain_name).collect()
}

fn entries(argument: &Argument) -> Vec<&Expr> {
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
