//! Where in a body the loop goes.
//!
//! Usually the whole body is one attempt. But a function may end in the future that it returns,
//! and attributes that expand first wrap the user's body in set-up that moves the parameters. In
//! both cases only an inner block may run again.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use super::{Function, Output, returned};
use crate::tokens::{is_block, is_punct, is_word, regroup};

pub struct Site {
    /// The groups around the attempt, outermost first.
    frames: Vec<Frame>,
    pub attempt: Group,
    pub is_async: bool,
    /// The function returns the future in which the attempt runs.
    pub in_returned_future: bool,
    pub in_async_trait: bool,
}

/// A group's tokens, and which of them is the next group inwards.
struct Frame {
    tokens: Vec<TokenTree>,
    inner: usize,
}

/// Gives the position of the block to enter, if these are the tokens that it looks for.
type Finder = fn(&[TokenTree]) -> Option<usize>;

impl Site {
    pub fn of_block(attempt: Group, is_async: bool) -> Self {
        Self {
            frames: Vec::new(),
            attempt,
            is_async,
            in_returned_future: false,
            in_async_trait: false,
        }
    }

    pub fn find(function: &Function) -> Self {
        let signature = &function.signature;
        let mut site = Self::of_block(function.body.clone(), signature.asyncness.is_some());
        // One look at the text spares nearly every body the searches.
        let text = function.body.to_string();
        let is_instrumented = text.contains(TRACING_MARK);
        if !site.is_async && text.contains("async") {
            if signature.generics.lifetimes().any(|param| param.lifetime.ident == "async_trait") {
                site.in_async_trait = true;
                site.in_returned_future = site.enter_returned_future();
                site.search(async_trait_body);
            } else if site.enter(runtime_body) {
                site.is_async = true;
            } else if !Output::is_named_result(signature) {
                site.in_returned_future =
                    site.enter_returned_future() || returned::has_future(function);
            }
            site.is_async |= site.in_returned_future;
        }
        if is_instrumented {
            site.search(instrumented_body);
        }
        site
    }

    /// The site in one of the `async` blocks that a function returns.
    pub fn in_future(block: Group) -> Self {
        let mut site = Self { in_returned_future: true, ..Self::of_block(block, true) };
        site.search(instrumented_body);
        site
    }

    /// The tokens ahead of the attempt, in each group around it.
    pub fn set_up(&self) -> impl Iterator<Item = &[TokenTree]> {
        self.frames.iter().map(|frame| &frame.tokens[..frame.inner])
    }

    /// The function's statements, with `statements` in place of the attempt's.
    pub fn surround(&self, statements: TokenStream) -> TokenStream {
        self.frames.iter().rev().fold(statements, |inner, frame| {
            let tokens = frame.tokens.iter().enumerate().map(|(at, token)| match token {
                TokenTree::Group(group) if at == frame.inner => regroup(group, inner.clone()),
                token => token.clone(),
            });
            tokens.collect()
        })
    }

    fn enter(&mut self, finder: Finder) -> bool {
        let tokens: Vec<TokenTree> = self.attempt.stream().into_iter().collect();
        finder(&tokens).is_some_and(|inner| self.descend(tokens, inner))
    }

    fn descend(&mut self, tokens: Vec<TokenTree>, inner: usize) -> bool {
        let Some(TokenTree::Group(group)) = tokens.get(inner) else { return false };
        self.attempt = group.clone();
        self.frames.push(Frame { tokens, inner });
        // A `$body:block` fragment wraps its braces in an invisible group.
        if self.attempt.delimiter() == Delimiter::None {
            self.enter(|tokens| matches!(tokens, [only] if is_block(only)).then_some(0));
        }
        true
    }

    /// Runs `attempt`, and goes back to where it began if that fails.
    fn or_return(&mut self, attempt: impl FnOnce(&mut Self) -> bool) -> bool {
        let (depth, group) = (self.frames.len(), self.attempt.clone());
        let found = attempt(self);
        if !found {
            self.frames.truncate(depth);
            self.attempt = group;
        }
        found
    }

    /// Enters the first block at any depth that `finder` accepts.
    fn search(&mut self, finder: Finder) -> bool {
        let tokens: Vec<TokenTree> = self.attempt.stream().into_iter().collect();
        self.enter(finder)
            || (0..tokens.len()).filter(|&at| matches!(tokens[at], TokenTree::Group(_))).any(|at| {
                self.or_return(|site| site.descend(tokens.clone(), at) && site.search(finder))
            })
    }

    fn enter_returned_future(&mut self) -> bool {
        self.enter(final_async_block)
            || self.or_return(|site| site.enter(final_group) && site.enter_returned_future())
    }
}

/// `async move { .. }` at the end, perhaps followed by calls such as `.boxed()`.
fn final_async_block(tokens: &[TokenTree]) -> Option<usize> {
    let mut tokens = without_semicolon(tokens);
    while let [rest @ .., dot, TokenTree::Ident(_), TokenTree::Group(_)] = tokens {
        if !is_punct(Some(dot), '.') {
            break;
        }
        tokens = rest;
    }
    let (block, before) = tokens.split_last()?;
    let mut before = before.iter().rev().skip_while(|token| is_word(Some(token), "move"));
    (is_block(block) && is_word(before.next(), "async")).then_some(tokens.len() - 1)
}

/// The argument of a final `Box::pin(..)`, or a final block that is not a branch.
fn final_group(tokens: &[TokenTree]) -> Option<usize> {
    let (last, before) = without_semicolon(tokens).split_last()?;
    let is_entered = match before.last() {
        None => true,
        Some(previous) if is_block(last) => is_punct(Some(previous), ';') || is_block(previous),
        previous => is_word(previous, "pin") || is_punct(previous, ';'),
    };
    is_entered.then_some(before.len())
}

/// Drops the `;` of a final `return ..;`.
fn without_semicolon(tokens: &[TokenTree]) -> &[TokenTree] {
    match tokens.split_last() {
        Some((last, rest)) if is_punct(Some(last), ';') => rest,
        _ => tokens,
    }
}

/// async-trait's `let __ret: T = { body };`
fn async_trait_body(tokens: &[TokenTree]) -> Option<usize> {
    let start = tokens
        .windows(2)
        .position(|pair| is_word(pair.first(), "let") && is_word(pair.last(), "__ret"))?;
    let length = tokens[start..].iter().position(|token| is_punct(Some(token), ';'))?;
    Some(start + length - 1).filter(|&at| is_block(&tokens[at]))
}

/// `#[tokio::main]` and `#[tokio::test]` begin with `let body = async { body };`. People write that
/// too, so it counts only before the final block in which tokio builds its runtime.
fn runtime_body(tokens: &[TokenTree]) -> Option<usize> {
    let is_start = [(0, "let"), (1, "body"), (3, "async")]
        .iter()
        .all(|&(at, word)| is_word(tokens.get(at), word));
    let builds_runtime = |last: &TokenTree| {
        is_block(last) && last.to_string().contains("\"Failed building the Runtime\"")
    };
    (is_start && tokens.last().is_some_and(builds_runtime)).then_some(4)
}

pub(super) const TRACING_MARK: &str = "__tracing_attr_fake_return";

/// `#[instrument]`'s `if false { let MARK ..; } { body }`
fn instrumented_body(tokens: &[TokenTree]) -> Option<usize> {
    let [.., TokenTree::Group(marked), body] = tokens else { return None };
    let is_marked = is_word(marked.stream().into_iter().nth(1).as_ref(), TRACING_MARK);
    (is_marked && is_block(body)).then_some(tokens.len() - 1)
}
