//! Every future that a function returns: at its end, in a branch, or by an early `return`.
//!
//! This is the one case in which a body is parsed, since tokens alone cannot tell whose `return` a
//! `return` is.

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item, Stmt};

use super::Function;
use super::site::TRACING_MARK;
use crate::errors::warning;
use crate::tokens::{first_span, mentions};

pub fn has_future(function: &Function) -> bool {
    rewrite(function, |block| block.stream()).is_some()
}

/// The body, with what `retry` makes of each returned `async` block as that block's statements.
/// `None` if there is none, or if the body does not parse.
pub fn rewrite(function: &Function, retry: impl Fn(Group) -> TokenStream) -> Option<TokenStream> {
    let mut statements = Block::parse_within.parse2(function.body.stream()).ok()?;
    let mut returns = Returns { retry: &retry, blocks: 0 };
    statements.iter_mut().for_each(|statement| returns.visit_stmt_mut(statement));
    returns.in_tail(&mut statements);
    (returns.blocks > 0).then(|| quote!(#(#statements)*))
}

struct Returns<'a> {
    retry: &'a dyn Fn(Group) -> TokenStream,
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
            Expr::Block(inner) => self.in_tail(&mut inner.block.stmts),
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
            Expr::Return(_) | Expr::Loop(_) => {}
            _ => match async_block(expr) {
                Some(block) => self.in_async_block(block),
                None => warn_unless_ready(expr),
            },
        }
    }

    fn in_async_block(&mut self, block: &mut Block) {
        self.blocks += 1;
        if !is_ready_value(&block.stmts) {
            let statements = &block.stmts;
            let mut attempt = Group::new(Delimiter::Brace, quote!(#(#statements)*));
            attempt.set_span(block.brace_token.span.join());
            block.stmts = vec![Stmt::Expr(Expr::Verbatim((self.retry)(attempt)), None)];
        }
    }
}

/// Looks through `Box::pin(..)`, `Either`, a cast, and calls such as `.boxed()`.
fn async_block(expr: &mut Expr) -> Option<&mut Block> {
    match expr {
        Expr::Async(future) => Some(&mut future.block),
        Expr::Group(inner) => async_block(&mut inner.expr),
        Expr::Paren(inner) => async_block(&mut inner.expr),
        Expr::Cast(cast) => async_block(&mut cast.expr),
        Expr::MethodCall(call) => async_block(&mut call.receiver),
        Expr::Block(inner) => match inner.block.stmts.last_mut()? {
            Stmt::Expr(tail, None) => async_block(tail),
            _ => None,
        },
        Expr::Call(call) if is_one_of(&call.func, &["pin", "Left", "Right"]) => {
            async_block(call.args.first_mut()?)
        }
        _ => None,
    }
}

fn is_one_of(function: &Expr, names: &[&str]) -> bool {
    let Expr::Path(path) = function else { return false };
    path.path.segments.last().is_some_and(|last| names.iter().any(|name| last.ident == name))
}

/// `async move { Err(error) }` hands on a result that was made outside it, and usually moves it.
fn is_ready_value(statements: &[Stmt]) -> bool {
    fn is_made(expr: &Expr) -> bool {
        match expr {
            Expr::Path(_) | Expr::Lit(_) => true,
            Expr::Macro(call) => ["anyhow", "eyre", "format"]
                .iter()
                .any(|name| call.mac.path.segments.last().is_some_and(|last| last.ident == name)),
            Expr::Field(field) => is_made(&field.base),
            Expr::Tuple(tuple) => tuple.elems.iter().all(is_made),
            Expr::Struct(made) => made.fields.iter().all(|field| is_made(&field.expr)),
            Expr::MethodCall(call) => call.method == "into" && is_made(&call.receiver),
            Expr::Call(call) => {
                let Expr::Path(path) = &*call.func else { return false };
                let name = path.path.segments.last().map(|last| last.ident.to_string());
                name.is_some_and(|name| {
                    name.starts_with(char::is_uppercase) || name == "from" || name == "new"
                }) && call.args.iter().all(is_made)
            }
            _ => false,
        }
    }
    matches!(statements, [Stmt::Expr(only, None)] if is_made(only))
}

/// A future from elsewhere can be polled to its end only once, so it cannot be retried here.
fn warn_unless_ready(expr: &mut Expr) {
    const HARMLESS: [&str; 8] =
        ["ready", "ok", "err", "panic", "todo", "unimplemented", "unreachable", TRACING_MARK];
    let tokens = expr.to_token_stream();
    if !HARMLESS.iter().any(|name| mentions(tokens.clone(), name)) {
        let warning = warning(
            first_span(&tokens),
            "retro cannot retry this future; await it in a block: `Box::pin(async move { future().await })`",
        );
        *expr = Expr::Verbatim(quote!({ #warning #tokens }));
    }
}
