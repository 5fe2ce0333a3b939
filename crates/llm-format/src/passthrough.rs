//! Makes the few changes that a call needs when the client and the provider have the same API.
//!
//! A conversation that has been with another provider holds signatures and ids that this one would
//! refuse. A search of the bytes finds those, so any other request is not even opened.

use greenroom_protocol::Json;

use crate::apis::chat::CALL_ID_SEPARATOR;
use crate::apis::responses::ITEM_ID_INFIX;
use crate::json::{Document, Edits, without_lone_surrogates};
use crate::signature::{MARK, Stamp};
use crate::{Api, Target, apis};

/// Returns a request without what the target would refuse, or None if it can go as it is.
pub fn repair(body: &Json, to: &Target) -> Option<Json> {
    let has_moved = match to.api {
        Api::Chat => body.mentions(CALL_ID_SEPARATOR),
        Api::Responses => body.mentions(MARK) || body.mentions(ITEM_ID_INFIX),
        Api::Messages | Api::Gemini | Api::Converse => body.mentions(MARK),
    };
    let edit = || {
        let (document, mut edits) = (Document::of(body.text())?, Edits::default());
        (apis::entrance(to.api).repair)(document.root(), to, &mut edits);
        edits.apply(document.root())
    };
    let changes_limit = to.api == Api::Chat && to.adjustments.changes_limit();
    let edited =
        (has_moved || changes_limit || to.adjustments.checks_history()).then(edit).flatten();
    without_lone_surrogates(edited.as_ref().unwrap_or(body).text()).map(Json::assembled).or(edited)
}

/// Marks the signatures in a provider's replies, so that they go back to no other provider.
#[derive(Clone)]
pub struct Marker {
    api: Api,
    stamp: Stamp,
}

impl Marker {
    pub fn new(to: &Target) -> Self {
        Self { api: to.api, stamp: Stamp::new(to) }
    }

    /// Returns a whole reply or an event with its signatures marked, or None if it has none.
    pub fn mark(&self, reply: &Json) -> Option<Json> {
        let has_any = match self.api {
            Api::Messages => reply.mentions("\"signature\"") || reply.mentions("redacted_thinking"),
            Api::Responses => reply.mentions("\"encrypted_content\""),
            Api::Gemini => reply.mentions("\"thoughtSignature\""),
            Api::Chat | Api::Converse => false,
        };
        let (document, mut edits) =
            (has_any.then(|| Document::of(reply.text()))??, Edits::default());
        (apis::entrance(self.api).mark)(document.root(), &self.stamp, &mut edits);
        edits.apply(document.root())
    }
}
