//! Every future that a function returns: at its end, in a branch, or by an early `return`.
//!
//! This is the one case in which a body is parsed, since tokens alone cannot tell whose `return` a
//! `return` is.

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item, Label, Stmt};

use super::Function;
use super::site::TRACING_MARK;
use crate::tokens::{contains, mentions};

/// A future that a function returns.
pub enum Returned {
    /// The statements of an `async` block, and what it hands on if it has no work that can fail.
    Block(Group, Option<Ready>),
    /// Any other future. It can be polled to its end only once, so it cannot be retried here.
    Other(TokenStream),
}

/// A block such as `async move { Err(error) }`, which usually moves a result that was made outside it.
#[derive(Clone, Copy, PartialEq)]
pub enum Ready {
    Variable,
    Ok,
    Err,
}

pub fn has_future(function: &Function) -> bool {
    rewrite(function, |_| TokenStream::new()).is_some()
}

/// The body, with what `replace` gives in place of each returned future, or of a block's statements.
/// `None` if no `async` block is returned, or if the body does not parse.
pub fn rewrite(
    function: &Function,
    mut replace: impl FnMut(Returned) -> TokenStream,
) -> Option<TokenStream> {
    let mut statements = Block::parse_within.parse2(function.body.stream()).ok()?;
    let mut returns = Returns { replace: &mut replace, blocks: 0 };
    statements.iter_mut().for_each(|statement| returns.visit_stmt_mut(statement));
    returns.in_tail(&mut statements);
    (returns.blocks > 0).then(|| quote!(#(#statements)*))
}

struct Returns<'a> {
    replace: &'a mut dyn FnMut(Returned) -> TokenStream,
    blocks: usize,
}

impl VisitMut for Returns<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if matches!(expr, Expr::Async(_) | Expr::Closure(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Return(syn::ExprReturn { expr: Some(returned), .. }) = expr {
            self.in_returned(returned);
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}

impl Returns<'_> {
    fn in_tail(&mut self, statements: &mut [Stmt]) {
        if let Some(Stmt::Expr(tail, None)) = statements.last_mut() {
            self.in_returned(tail);
        }
    }

    fn in_returned(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Block(inner) => {
                if inner.label.is_some() {
                    Breaks { returns: self, label: &inner.label, takes_unlabelled: false }
                        .visit_block_mut(&mut inner.block);
                }
                self.in_tail(&mut inner.block.stmts);
            }
            Expr::Loop(inner) => {
                Breaks { returns: self, label: &inner.label, takes_unlabelled: true }
                    .visit_block_mut(&mut inner.body);
            }
            Expr::Unsafe(inner) => self.in_tail(&mut inner.block.stmts),
            Expr::Group(inner) => self.in_returned(&mut inner.expr),
            Expr::Paren(inner) => self.in_returned(&mut inner.expr),
            Expr::If(branches) => {
                self.in_tail(&mut branches.then_branch.stmts);
                branches.else_branch.iter_mut().for_each(|(_, other)| self.in_returned(other));
            }
            Expr::Match(arms) => {
                arms.arms.iter_mut().for_each(|arm| self.in_returned(&mut arm.body))
            }
            // These say how a future is stored, and change nothing of what it does.
            Expr::Cast(cast) => self.in_returned(&mut cast.expr),
            Expr::MethodCall(call) => self.in_returned(&mut call.receiver),
            Expr::Call(call) if is_one_of(&call.func, &["pin", "Left", "Right"]) => {
                call.args.iter_mut().for_each(|future| self.in_returned(future));
            }
            Expr::Async(future) => self.in_async_block(&mut future.block),
            Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => {}
            Expr::Macro(call) if DIVERGING.iter().any(|name| call.mac.path.is_ident(name)) => {}
            Expr::Path(path) if path.path.is_ident(TRACING_MARK) => {}
            _ => *expr = Expr::Verbatim((self.replace)(Returned::Other(expr.to_token_stream()))),
        }
    }

    fn in_async_block(&mut self, block: &mut Block) {
        self.blocks += 1;
        let statements = &block.stmts;
        let mut attempt = Group::new(Delimiter::Brace, quote!(#(#statements)*));
        attempt.set_span(block.brace_token.span.join());
        let replaced = (self.replace)(Returned::Block(attempt, ready(statements)));
        block.stmts = vec![Stmt::Expr(Expr::Verbatim(replaced), None)];
    }
}

const DIVERGING: [&str; 4] = ["panic", "todo", "unimplemented", "unreachable"];

/// Finds the values with which a returned loop or labelled block ends.
struct Breaks<'a, 'b> {
    returns: &'a mut Returns<'b>,
    label: &'a Option<Label>,
    takes_unlabelled: bool,
}

impl VisitMut for Breaks<'_, '_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Async(_) | Expr::Closure(_) => {}
            Expr::Break(syn::ExprBreak { label, expr: Some(value), .. }) => {
                let is_ours = |label: &syn::Lifetime| {
                    self.label.as_ref().is_some_and(|ours| ours.name.ident == label.ident)
                };
                if label.as_ref().map_or(self.takes_unlabelled, is_ours) {
                    self.returns.in_returned(value);
                }
            }
            Expr::Loop(_) => {
                let inner = &mut Breaks {
                    returns: self.returns,
                    label: self.label,
                    takes_unlabelled: false,
                };
                visit_mut::visit_expr_mut(inner, expr);
            }
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}

fn is_one_of(function: &Expr, names: &[&str]) -> bool {
    let Expr::Path(path) = function else { return false };
    path.path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// It goes by the block's shape alone: a variable, or an `Ok` or an `Err` that nothing can leave early.
fn ready(statements: &[Stmt]) -> Option<Ready> {
    let [Stmt::Expr(only, None)] = statements else { return None };
    let tokens = only.to_token_stream();
    match only {
        _ if mentions(tokens.clone(), "await")
            || mentions(tokens.clone(), "return")
            || contains(tokens.clone(), '?') =>
        {
            None
        }
        Expr::Path(_) | Expr::Field(_) if !contains_call(only) => Some(Ready::Variable),
        Expr::Call(call) if is_one_of(&call.func, &["Err"]) => Some(Ready::Err),
        Expr::Call(call) if is_one_of(&call.func, &["Ok"]) && !may_hide_failure(call) => {
            Some(Ready::Ok)
        }
        _ => None,
    }
}

fn contains_call(place: &Expr) -> bool {
    match place {
        Expr::Field(field) => contains_call(&field.base),
        place => !matches!(place, Expr::Path(_)),
    }
}

/// A macro may hide a `?`, unless it is one of the standard library's that build a value.
fn may_hide_failure(call: &syn::ExprCall) -> bool {
    struct Macros(bool);

    impl VisitMut for Macros {
        fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
            self.0 |= !["format", "vec"].iter().any(|name| call.path.is_ident(name));
        }
    }

    let mut macros = Macros(false);
    macros.visit_expr_call_mut(&mut call.clone());
    macros.0
}
