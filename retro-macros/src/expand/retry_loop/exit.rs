//! The ways out of the loop: success, giving up and cancellation.

use proc_macro2::TokenStream;

use super::RetryLoop;
use crate::expand::Paths;

impl RetryLoop<'_> {
    pub(super) fn succeed(&self, result: TokenStream) -> TokenStream {
        let private = &self.paths.private;
        let refill = (self.budget().map(|budget| generate!(#private::deposit(#budget);)))
            .or_else(|| self.caller().map(|caller| generate!(#private::stored::succeed(#caller);)));
        let result = self.join(result);
        generate!(#refill return #result)
    }

    /// The match arms for a decision to give up.
    pub(super) fn give_up(&self) -> TokenStream {
        let Paths { retro, private } = self.paths;
        let cancelled = self.policy.cancel.as_ref().map(|_| {
            let exit = self.exit_cancelled(self.failed_error());
            generate!(#private::Err(#retro::Reason::Cancelled) => #exit,)
        });
        let hand_over =
            |error| generate!(break #private::gave_up(reason, attempts, #private::Some(#error)));
        let exit = match (self.policy.on_give_up.is_some(), self.has_ok_rules()) {
            (true, false) => hand_over(generate!(failed)),
            (true, true) => {
                let (hand_over, result) =
                    (hand_over(generate!(error)), self.join(generate!(success)));
                generate!(match failed {
                    #private::Err(error) => #hand_over,
                    success => return #result,
                })
            }
            (false, has_ok_rules) => {
                let result = self.join(if has_ok_rules {
                    generate!(failed)
                } else {
                    generate!(#private::Err(failed))
                });
                generate!(return #result)
            }
        };
        generate!(#cancelled #private::Err(reason) => #exit,)
    }

    pub(super) fn cancel_check(&self) -> Option<TokenStream> {
        let Paths { retro, private } = self.paths;
        let token = self.token()?;
        let origin = self.origin(generate!(#private::None));
        let (exit, release) = match self.keeps_last_error() {
            true => (self.exit_cancelled(generate!(last)), Some(generate!(let _ = last.take();))),
            false => (self.exit_cancelled(TokenStream::new()), None),
        };
        Some(generate! {
            if #retro::CancellationToken::is_cancelled(#token) {
                let attempts = #private::Ledger::retries(&ledger);
                #private::Decider::NEW #origin.abandon(attempts, #retro::Reason::Cancelled);
                #exit;
            }
            #release
        })
    }

    /// Leaves a cancelled call. `last` is an `Option` of its last error.
    fn exit_cancelled(&self, last: TokenStream) -> TokenStream {
        let Paths { retro, private } = self.paths;
        let named = self.policy.cancel_error.as_ref();
        if self.policy.on_give_up.is_some() {
            let or_named = named.map(|error| generate!(.or_else(|| #private::Some(#error))));
            return generate! {
                break #private::gave_up(#retro::Reason::Cancelled, attempts, #last #or_named)
            };
        }
        let error = named
            .cloned()
            .unwrap_or_else(|| self.converted("cancel", generate!(FromCancelled::cancelled)));
        let result = self.join(generate!(#private::Err(#error)));
        generate!(return #result)
    }
}
