//! Carries a provider's signed reasoning through a client and back, with no state in the gateway.
//!
//! Every API has one string that its clients return untouched: a signature, encrypted content or a
//! tool call's id. The gateway puts a *mark* there, which holds the provider's signature and says who
//! issued it. A mark is base64 of JSON, because Google's SDKs decode the string and encode it again.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;

use crate::json::{Document, Edits, Node, Text, Value, array, is_object};
use crate::{Api, Target};

/// Every mark begins with this, which is `{"greenroom"` in base64.
pub const MARK: &str = "eyJncmVlbnJvb20i";

/// What a provider wants back with a block of reasoning.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    /// True if the provider wants the text too. Otherwise `data` stands for the whole reasoning.
    pub covers_text: bool,
    pub data: Text<'static>,
    /// What else the provider's API needs to put it back, such as the id of an item.
    pub label: Text<'static>,
}

impl Signature {
    pub fn over_text(data: Text) -> Self {
        Self { covers_text: true, ..Self::opaque(data) }
    }

    pub fn opaque(data: Text) -> Self {
        Self { data: data.into_owned(), ..Self::default() }
    }

    pub fn labelled(self, label: Text) -> Self {
        Self { label: label.into_owned(), ..self }
    }
}

/// A block of reasoning in a conversation's history. Reasoning with no signature is never sent on.
pub struct Signed<'a> {
    pub text: Text<'a>,
    pub signature: Signature,
    pub stamp: Stamp,
}

impl<'a> Signed<'a> {
    /// Makes a block that a provider of this API signed, and that has no mark to say which.
    pub fn unmarked(api: Api, text: Text<'a>, signature: Signature) -> Self {
        let stamp = Stamp { issuer: Issuer::Any(api), restarts: false, instruction: None };
        Self { text, signature, stamp }
    }

    /// Reads the string that a client of this API returned beside the text `shown`. It is a mark, or
    /// else the signature of a provider of that API, which `own` makes.
    pub fn read(
        api: Api,
        string: Node<'a>,
        shown: Text<'a>,
        own: impl FnOnce(Text<'a>) -> Signature,
    ) -> Vec<Self> {
        match Mark::read(string.word(), &shown) {
            Some(mark) => mark.blocks,
            None if string.word().is_empty() => Vec::new(),
            None => vec![Self::unmarked(api, shown, own(string.text()))],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Issuer {
    Any(Api),
    /// The hash of one provider, API and model.
    Known(u64),
}

/// What a mark says about the call that made its signatures.
#[derive(Clone, Debug)]
pub struct Stamp {
    issuer: Issuer,
    /// True if the provider had refused the earlier signatures, so that the call went without them.
    /// They must stay out of every later call.
    pub restarts: bool,
    /// An instruction that the gateway added to the call. A signature may be bound to it.
    pub instruction: Option<Text<'static>>,
}

impl Stamp {
    /// Makes the stamp for a call to this target.
    pub fn new(to: &Target) -> Self {
        let issuer = hash(&format!("{}/{}/{}", to.provider, to.api as u8, to.model));
        let restarts = to.adjustments.drops_signatures();
        Self { issuer: Issuer::Known(issuer), restarts, instruction: None }
    }

    /// Returns true if the signatures may go to a target of this API, whose own stamp is `target`.
    pub fn is_from(&self, api: Api, target: &Self) -> bool {
        self.issuer == target.issuer || self.issuer == Issuer::Any(api)
    }

    /// Returns the mark for some signatures. Each comes with its text, unless the client returns that.
    pub fn mark<'a>(
        &self,
        blocks: impl IntoIterator<Item = (Option<&'a Text<'a>>, &'a Signature)>,
    ) -> String {
        let mark = obj! {
            "greenroom": if let Issuer::Known(hash) = self.issuer { hash } else { 0 },
            "restarts": self.restarts.then_some(true),
            "instruction": self.instruction.as_ref(),
            "blocks": array(|out| {
                for (text, signature) in blocks {
                    out.item(obj! {
                        "data": &signature.data,
                        "label": (!signature.label.is_empty()).then_some(&signature.label),
                        "covers": signature.covers_text.then_some(true),
                        "text": text.filter(|_| signature.covers_text),
                    });
                }
            }),
        };
        pack(mark)
    }

    /// Puts a mark around the signature in a reply that passes through.
    pub fn mark_in_place(&self, string: Node, edits: &mut Edits) {
        if let Some(data) = string.text().nonempty() {
            edits.replace(string, self.mark([(None, &Signature::opaque(data))]));
        }
    }
}

/// What a mark holds.
pub struct Mark<'a> {
    pub stamp: Option<Stamp>,
    pub blocks: Vec<Signed<'a>>,
}

impl<'a> Mark<'a> {
    /// Reads a mark, beside which the client returned `shown`. Returns None for a provider's own
    /// signature. A mark that is damaged holds nothing.
    pub fn read(string: &str, shown: &Text<'a>) -> Option<Self> {
        let read = |mark: Node| {
            let stamp = Stamp {
                issuer: Issuer::Known(mark.get("greenroom").number()?),
                restarts: mark.get("restarts").is_true(),
                instruction: mark.get("instruction").text().into_owned().nonempty(),
            };
            // Only the first block gets these, or a small mark could make a huge request.
            let (mut shown, mut own) = (Some(shown.clone()), stamp.clone());
            let block = |block: Node| Signed {
                text: block
                    .get("text")
                    .text()
                    .into_owned()
                    .nonempty()
                    .or(shown.take())
                    .unwrap_or_default(),
                signature: Signature {
                    covers_text: block.get("covers").is_true(),
                    ..Signature::opaque(block.get("data").text())
                        .labelled(block.get("label").text())
                },
                stamp: Stamp { instruction: own.instruction.take(), ..own },
            };
            Some(Self {
                blocks: mark.get("blocks").items().map(block).collect(),
                stamp: Some(stamp),
            })
        };
        let damaged = Self { stamp: None, blocks: Vec::new() };
        string.starts_with(MARK).then(|| unpack(string, read).unwrap_or(damaged))
    }
}

/// Returns a JSON object in base64.
pub fn pack(object: impl Value) -> String {
    BASE64_STANDARD.encode(object.into_text())
}

/// Reads a JSON object in either alphabet of base64.
pub fn unpack<T>(packed: &str, read: impl FnOnce(Node) -> Option<T>) -> Option<T> {
    const ANY_PADDING: GeneralPurpose = GeneralPurpose::new(
        &STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let bytes = ANY_PADDING.decode(packed).ok().or_else(|| {
        ANY_PADDING
            .decode(Text::escaped(packed).unescape().replace('-', "+").replace('_', "/"))
            .ok()
    })?;
    let text = String::from_utf8(bytes).ok().filter(|text| is_object(text))?;
    read(Document::of(&text)?.root())
}

/// Returns a hash that is the same on every node and in every release. It is FNV-1a.
pub fn hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
