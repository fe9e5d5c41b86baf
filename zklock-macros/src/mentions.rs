//! Looks for names in code that stays unparsed.

use proc_macro2::{Ident, Spacing, TokenStream, TokenTree};
use syn::ext::IdentExt;

/// Whether `word` occurs anywhere. It searches text and not tokens, because a format string can name a variable.
pub(crate) fn has_word(code: &TokenStream, word: &str) -> bool {
    words(&code.to_string()).any(|found| found == word)
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !unicode_ident::is_xid_continue(character))
}

/// Whether `code` plainly reads the variable `name`, as opposed to a field, a label or a later variable of that name.
pub(crate) fn uses_variable(code: &TokenStream, name: &Ident) -> bool {
    let tokens: Vec<_> = code.clone().into_iter().collect();
    let is_lone = |index: Option<usize>, signs: &str| match index.and_then(|index| tokens.get(index)) {
        Some(TokenTree::Punct(sign)) => signs.contains(sign.as_char()) && sign.spacing() == Spacing::Alone,
        _ => false,
    };
    let is_word = |index: Option<usize>, words: &[&str]| matches!(index.and_then(|index| tokens.get(index)), Some(TokenTree::Ident(word)) if words.iter().any(|w| word == w));
    let placeholders = ['}', ':'].map(|end| format!("{{{}{end}", name.unraw()));
    let mut is_being_shadowed = false;
    for (index, token) in tokens.iter().enumerate() {
        let (before, after) = (index.checked_sub(1), Some(index + 1));
        let is_use = match token {
            TokenTree::Group(group) => uses_variable(&group.stream(), name),
            TokenTree::Literal(literal) => placeholders.iter().any(|start| literal.to_string().contains(start)),
            TokenTree::Punct(sign) if sign.as_char() == ';' && is_being_shadowed => return false,
            TokenTree::Ident(word) if word.unraw() == name.unraw() => {
                let is_declared =
                    is_word(before, &["let"]) || (is_word(before, &["mut"]) && is_word(index.checked_sub(2), &["let"]));
                is_being_shadowed |= is_declared;
                let is_path = matches!(tokens.get(index + 1), Some(TokenTree::Punct(sign)) if sign.as_char() == ':');
                !is_declared && !is_path && !is_lone(before, ".") && !is_lone(after, "=")
            }
            _ => false,
        };
        if is_use {
            return true;
        }
    }
    false
}
