//! Decides which signatures of a request that passes through may go back to its provider.

use crate::Target;
use crate::json::{Node, Text};
use crate::signature::{Mark, Signature, Stamp};

/// A signature in a request.
pub struct Replayed<'a> {
    /// The number of the turn that it is in.
    pub turn: usize,
    /// The block, item or part that has the signature.
    pub holder: Node<'a>,
    pub string: Node<'a>,
}

/// What becomes of a signature.
pub enum Verdict {
    /// It has no mark, so it is taken for the provider's own.
    Keep,
    /// It is the provider's own, once it is out of its mark.
    Restore(Signature),
    Remove,
}

/// Returns the verdict on each signature, in the same order.
pub fn judge(signatures: &[Replayed], to: &Target) -> Vec<Verdict> {
    let target = Stamp::new(to);
    let own = |mark: &Mark| mark.stamp.clone().filter(|stamp| stamp.is_from(to.api, &target));
    let marks: Vec<_> =
        signatures.iter().map(|it| Mark::read(it.string.word(), &Text::default())).collect();
    let restart =
        marks.iter().rposition(|mark| mark.as_ref().and_then(own).is_some_and(|it| it.restarts));
    let first_turn =
        if target.restarts { usize::MAX } else { restart.map_or(0, |at| signatures[at].turn) };
    let verdict = |(replayed, mark): (&Replayed, Option<Mark>)| match mark {
        _ if replayed.turn < first_turn => Verdict::Remove,
        None => Verdict::Keep,
        Some(mut mark) => match (own(&mark), mark.blocks.pop()) {
            (Some(_), Some(block)) => Verdict::Restore(block.signature),
            _ => Verdict::Remove,
        },
    };
    signatures.iter().zip(marks).map(verdict).collect()
}
