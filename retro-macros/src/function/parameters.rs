//! A task's parameters: which are stored with the job, and which the worker supplies.

use proc_macro2::Ident;
use quote::{format_ident, quote};
use syn::{FnArg, GenericParam, Pat, PatType, Safety, Type};

use super::output::ungrouped;
use super::{Function, Output};
use crate::errors::{Errors, refuse};

pub struct Parameter {
    pub name: Ident,
    /// For lent state, the type behind the reference.
    pub ty: Type,
    pub role: Role,
}

#[derive(PartialEq)]
pub enum Role {
    Payload,
    LentState,
    ClonedState,
}

/// Removes the `#[state]` marks from the function. Gives `None` if no `job` and `handler` could
/// be declared for it.
pub fn take_parameters(function: &mut Function, errors: &mut Errors) -> Option<Vec<Parameter>> {
    let signature = &mut function.signature;
    if signature.asyncness.is_none() {
        errors.add(
            signature.fn_token,
            "a task is an `async fn`; run blocking work in `tokio::task::spawn_blocking`",
        );
    }
    if let Safety::Unsafe(keyword) = signature.safety {
        errors.add(keyword, "a worker cannot uphold an `unsafe fn`'s conditions; remove `unsafe`");
    }
    let generic =
        signature.generics.params.iter().find(|param| !matches!(param, GenericParam::Lifetime(_)));
    let mut is_declarable = generic.is_none();
    if let Some(generic) = generic {
        errors.add(
            generic,
            "a task cannot be generic, because a stored job has one type; name the type",
        );
    }

    let mut parameters = Vec::new();
    for (position, input) in signature.inputs.iter_mut().enumerate() {
        match input {
            FnArg::Typed(typed) => parameters.push(parameter(typed, position, errors)),
            FnArg::Receiver(receiver) => {
                errors.add(
                    receiver,
                    "a task is a free function; take what it needs as `#[state] service: &Service`",
                );
                is_declarable = false;
            }
        }
    }
    let visibility = &function.visibility;
    function.head = quote!(#visibility #signature);
    is_declarable.then_some(parameters)
}

fn parameter(typed: &mut PatType, position: usize, errors: &mut Errors) -> Parameter {
    let marks = typed.attrs.len();
    typed.attrs.retain(|attribute| !attribute.path().is_ident("state"));
    let (role, ty) = match ungrouped(&typed.ty) {
        _ if typed.attrs.len() == marks => (Role::Payload, &*typed.ty),
        Type::Reference(reference) => (Role::LentState, &*reference.elem),
        _ => (Role::ClonedState, &*typed.ty),
    };
    errors.keep(check(typed, &role));
    let name = match &*typed.pat {
        Pat::Ident(binding) => binding.ident.clone(),
        _ => format_ident!("unnamed{position}"),
    };
    Parameter { name, ty: ty.clone(), role }
}

fn check(typed: &PatType, role: &Role) -> syn::Result<()> {
    if let Some(cfg) = typed.attrs.iter().find(|attribute| attribute.path().is_ident("cfg")) {
        return refuse(
            cfg,
            "a task has the same parameters in every build; use an `Option` instead",
        );
    }
    match (role, ungrouped(&typed.ty)) {
        (_, Type::ImplTrait(opaque)) => refuse(
            opaque,
            "a task cannot be generic, because a stored job has one type; name the type",
        ),
        (Role::LentState, Type::Reference(reference)) if reference.mutability.is_some() => refuse(
            reference,
            "jobs share their state; take `&T`, with a lock inside if it must change",
        ),
        (Role::Payload, ty) if matches!(ty, Type::Reference(_)) || Output::borrows(ty) => refuse(
            ty,
            "a job outlives its caller, so it cannot store a borrow\n\
             take an owned value, or mark the parameter `#[state]` if the worker supplies it",
        ),
        (Role::Payload, _) if !matches!(*typed.pat, Pat::Ident(_)) => {
            refuse(&typed.pat, "a job stores each parameter under its name; give this one a name")
        }
        _ => Ok(()),
    }
}
