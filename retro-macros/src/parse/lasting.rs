//! The options that are evaluated at each use, and so do nothing if each use makes a new value.

use quote::ToTokens;
use syn::Expr;
use syn::visit_mut::{self, VisitMut};

use super::value::{spell_durations, ungrouped};
use crate::declaration::{Lasting, LastingKind, Macro};
use crate::errors::refuse;

/// Reads the value of `budget` or `breaker`, whose type is `kind`.
pub fn parse(kind: &str, expr: Expr, given_to: Macro) -> syn::Result<Lasting> {
    let written = spell_durations(expr.to_token_stream())?;
    let mut value = unborrowed(expr);
    let constructor = match &value {
        Expr::MethodCall(call) if call.method == "named" => &*call.receiver,
        value => value,
    };
    let kind = match &value {
        // A `Caller` evaluates it once, and keeps it.
        _ if given_to == Macro::Caller => LastingKind::Place,
        _ if is_new(constructor, &[kind]) => {
            let mut variables = Variables(None);
            variables.visit_expr_mut(&mut value);
            if let Some(variable) = variables.0 {
                return refuse(
                    variable,
                    format!(
                        "a `{kind}` that is made here becomes a `static`, so its arguments must be constants\n\
                     make it once and keep it in a field, as in `{0} = &self.{0}`",
                        kind.to_lowercase()
                    ),
                );
            }
            LastingKind::Constructor
        }
        _ if starts_with_new(&value, &[kind, "Breakers"]) => {
            return refuse(
                value,
                format!(
                    "each call would make this anew, so it would do nothing\n\
                 keep it in a `static` or a field, as in `{0} = &self.{0}`",
                    kind.to_lowercase()
                ),
            );
        }
        Expr::Call(_) | Expr::MethodCall(_) | Expr::Macro(_) | Expr::Try(_) => LastingKind::Call,
        _ => LastingKind::Place,
    };
    Ok(Lasting { written, value: spell_durations(value.into_token_stream())?, kind })
}

pub fn check_token(expr: &Expr) -> syn::Result<()> {
    match starts_with_new(expr, &["CancellationToken"]) {
        true => refuse(
            expr,
            "nothing could cancel a token that is made here\ntake it as a parameter or from a field, as in `cancel = self.shutdown`",
        ),
        false => Ok(()),
    }
}

fn unborrowed(expr: Expr) -> Expr {
    match ungrouped(expr) {
        Expr::Reference(reference) => unborrowed(*reference.expr),
        expr => expr,
    }
}

/// Whether it is `Type::new(..)`, for one of these types.
fn is_new(expr: &Expr, types: &[&str]) -> bool {
    let Expr::Call(call) = expr else { return false };
    let Expr::Path(function) = &*call.func else { return false };
    let mut names = function.path.segments.iter().rev().map(|segment| &segment.ident);
    names.next().is_some_and(|name| name == "new")
        && names.next().is_some_and(|of| types.iter().any(|it| of == it))
}

/// As in `Arc::new(Budget::new(..))` and `Breakers::new(..).get(host)`.
fn starts_with_new(expr: &Expr, types: &[&str]) -> bool {
    match unborrowed(expr.clone()) {
        Expr::MethodCall(call) => starts_with_new(&call.receiver, types),
        ref outer @ Expr::Call(ref call) if is_new(outer, &["Arc", "Box", "Rc"]) => {
            call.args.iter().any(|inner| starts_with_new(inner, types))
        }
        expr => is_new(&expr, types),
    }
}

/// Finds what a `static` cannot use: a variable, `self` or `Self`.
struct Variables(Option<Expr>);

impl VisitMut for Variables {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Call(call) => {
                call.args.iter_mut().for_each(|argument| self.visit_expr_mut(argument))
            }
            Expr::Path(path) => {
                let is_variable = path
                    .path
                    .get_ident()
                    .is_some_and(|name| !name.to_string().contains(char::is_uppercase));
                if is_variable
                    || path.path.segments.first().is_some_and(|first| first.ident == "Self")
                {
                    self.0.get_or_insert_with(|| expr.clone());
                }
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }
}
