//! Starts a server's instances afresh when somebody has logged in to it, or out.

use std::sync::Arc;
use std::time::Instant;

use actix::{Context, Handler};

use super::Backend;
use super::actor::BackendActor;
use super::lifecycle::Input;
use super::messages::TokenChanged;
use super::slot::Slot;
use crate::Scope;

impl Backend {
    /// Restarts the instances of a principal whose token has come or gone. `None` means the token
    /// that all share.
    pub fn renew(&self, principal: Option<Arc<str>>) {
        self.actor().do_send(TokenChanged(principal));
    }
}

impl Handler<TokenChanged> for BackendActor {
    type Result = ();

    fn handle(&mut self, TokenChanged(principal): TokenChanged, ctx: &mut Context<Self>) {
        let is_theirs =
            |scope: &Scope| principal.is_none() || scope.principal() == principal.as_ref();
        let mut scopes: Vec<Scope> = self.scopes().into_iter().filter(is_theirs).collect();
        // Their clients may be connected all the same, and must be told of the new list.
        if let Some(principal) = principal.filter(|_| scopes.is_empty()) {
            let scope = Scope::User { principal, secrets: Vec::new() };
            if self.make_room(&scope).is_ok() {
                let slot = Slot { personal: true, wanted: Some(Instant::now()), ..Slot::default() };
                self.scoped.insert(scope.clone(), slot);
                scopes.push(scope);
            }
        }
        for scope in scopes {
            self.step(&scope, Input::Rerouted);
            let Some(slot) = self.slot(&scope) else { continue };
            (slot.catalog, slot.failure, slot.first_start) = (None, None, Some(Instant::now()));
            if slot.personal || scope == Scope::Shared {
                self.step(&scope, Input::Wanted);
            }
        }
        self.reconcile(ctx);
    }
}
