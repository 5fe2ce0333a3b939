//! Reads globs.

pub use greenroom_protocol::pattern::Pattern;

use super::error::Result;
use super::field::Field;

/// Reads `text`, which is part of `field`, as a glob.
pub fn read(field: Field, text: &str) -> Result<Pattern> {
    Pattern::new(text)
        .ok_or_else(|| field.error(format!("has `{text}`, which is not a valid glob")))
}

/// Reads a glob of `provider/model`. A bare id or an alias is refused, since it would match nothing
/// and so quietly deny or misprice a model.
pub fn of_models(field: Field, text: &str) -> Result<Pattern> {
    if !text.contains('/') && !text.starts_with('*') && !text.ends_with('*') {
        return Err(field.error(format!(
            "takes `provider/model`; for `{text}` from any provider, write `*/{text}`"
        )));
    }
    read(field, text)
}
