//! Reads and writes Anthropic's messages.

mod read_reply;
mod read_request;
mod repair;
mod thinking;
mod write_reply;
mod write_request;

use crate::Target;
use crate::codec::{Capabilities, EntranceCodec, ProviderCodec};
use crate::target::Version;

pub static PROVIDER: ProviderCodec = ProviderCodec {
    capabilities,
    write_request: write_request::write,
    reader: || Box::<read_reply::Reader>::default(),
    inspect: read_reply::inspect,
};

pub static ENTRANCE: EntranceCodec = EntranceCodec {
    need: read_request::need,
    read_request: read_request::read,
    write_reply: write_reply::whole,
    stream_writer: write_reply::stream,
    repair: repair::repair,
    mark: repair::mark,
};

/// From this version on, Claude always thinks, and binds its thinking to the conversation.
const BOUND_THINKING: Version = (5, 1);

/// Returns the version of Claude, or `(0, 0)` for a name that has none.
fn version(to: &Target) -> Version {
    to.version("claude").unwrap_or_default()
}

fn capabilities(to: &Target) -> Capabilities {
    let version = version(to);
    let system_messages =
        version >= BOUND_THINKING || (version >= (4, 8) && !to.model.contains("sonnet"));
    Capabilities {
        system_messages: system_messages && !to.adjustments.no_system_messages,
        binds_reasoning: version >= BOUND_THINKING,
    }
}
