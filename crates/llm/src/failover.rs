//! Tries a call's candidates in turn until one answers. Nothing of any answer has gone to the client yet.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::authorize::Makers;
use crate::balance::Candidate;
use crate::call::ModelCall;
use crate::client_request::ClientRequest;
use crate::error::LlmError;
use crate::exchange::Exchange;
use crate::health::{Availability, Blame};
use crate::request::LlmRequest;
use crate::upstream::ProviderResponse;

/// A call's progress through its candidates.
pub struct Failover<'a> {
    request: &'a LlmRequest,
    client: &'a Arc<ClientRequest>,
    candidates: VecDeque<Candidate>,
    /// True if more than one of the candidates' providers speaks the client's API.
    marks_signatures: bool,
    /// True once the candidates have been narrowed to the keys that made the request's stored objects.
    is_pinned: bool,
    /// The most useful error so far.
    failure: Option<LlmError>,
}

impl<'a> Failover<'a> {
    /// Starts with the first of these candidates.
    pub fn new(
        request: &'a LlmRequest,
        client: &'a Arc<ClientRequest>,
        candidates: VecDeque<Candidate>,
    ) -> Self {
        let mut native = candidates.iter().map(|it| &it.target).filter(|target| {
            target.provider.spec.apis(target.model()).contains(&request.endpoint.api)
        });
        let marks_signatures = native.next().is_some_and(|first| {
            native.any(|other| !Arc::ptr_eq(&other.provider, &first.provider))
        });
        Self { request, client, candidates, marks_signatures, is_pinned: false, failure: None }
    }

    /// Returns the first answer, or the error that tells the client most.
    pub async fn run(mut self, call: &mut ModelCall) -> Result<ProviderResponse, LlmError> {
        while let Some(candidate) = self.candidates.pop_front() {
            call.set_target(self.request, &candidate.target);
            let mut exchange =
                Exchange::new(self.request, self.client, &candidate, self.marks_signatures);
            let (outbound, makers) = match exchange.prepare().await {
                Ok(prepared) => prepared,
                Err(error) => {
                    self.pass_over(&candidate, error);
                    continue;
                }
            };
            if self.pin(&candidate, &makers) {
                continue;
            }
            let is_last = self.candidates.iter().all(|it| it.availability != Availability::Ready);
            match exchange.run(outbound, is_last, call).await {
                Ok(answer) => return Ok(answer),
                // Where an object's key is not known, another key may have it.
                Err(error) if makers.is_uncertain(self.is_pinned) && error.is_missing_object() => {
                    self.note(error);
                }
                Err(error) if error.is_callers_fault() => return Err(error),
                Err(error) => self.pass_over(&candidate, error),
            }
        }
        Err(self.failure.unwrap_or_else(|| LlmError::NoModel(self.client.model.clone())))
    }

    /// Sends a request to the keys that made the objects that it names. Returns true if the candidate
    /// must wait its turn again.
    fn pin(&mut self, current: &Candidate, makers: &Makers) -> bool {
        let is_maker = |it: &Candidate| makers.keys.contains(&it.key_id());
        if self.is_pinned || !(is_maker(current) || self.candidates.iter().any(is_maker)) {
            return false;
        }
        self.is_pinned = true;
        self.candidates.push_front(current.clone());
        if makers.is_required {
            self.candidates.retain(is_maker);
        }
        // A stored response's conversation also stays with its model.
        self.candidates.make_contiguous().sort_by_key(|it| {
            (!is_maker(it), it.availability, makers.model.as_deref() != Some(&*it.target.name))
        });
        let is_current =
            |it: &mut Candidate| it.key == current.key && it.target.name == current.target.name;
        self.candidates.pop_front_if(is_current).is_none()
    }

    /// Notes a candidate's error, and drops the others that would meet it too.
    fn pass_over(&mut self, failed: &Candidate, error: LlmError) {
        let blame = error.blame();
        self.candidates.retain(|other| {
            let is_same_provider = Arc::ptr_eq(&other.target.provider, &failed.target.provider);
            match blame {
                Some(Blame::Address) => !is_same_provider,
                Some(Blame::Key) => !(is_same_provider && other.key == failed.key),
                Some(Blame::Access | Blame::RateLimit(_)) => true,
                Some(Blame::Model) | None => other.target.name != failed.target.name,
            }
        });
        self.note(error);
    }

    /// Keeps the more useful of two errors. One that may pass is best, since the client can act on it.
    /// Next is any other of a provider's, and last what a target could not honour.
    fn note(&mut self, error: LlmError) {
        let rank = |error: &LlmError| match error.blame() {
            Some(Blame::RateLimit(wait)) => (0, Some(wait)),
            Some(Blame::Address | Blame::Model) => (1, None),
            Some(Blame::Key | Blame::Access) => (2, None),
            None => (3, None),
        };
        let is_better = |kept: &LlmError| match error.blame() {
            Some(_) => rank(&error) <= rank(kept),
            None => false,
        };
        if self.failure.as_ref().is_none_or(is_better) {
            self.failure = Some(error);
        }
    }
}
