//! Writes requests for Bedrock's Converse, and reads its replies. No client speaks it to the gateway.

mod family;
mod read_reply;
mod write_messages;
mod write_request;

use crate::codec::{Capabilities, ProviderCodec};

pub static PROVIDER: ProviderCodec = ProviderCodec {
    capabilities: |_| Capabilities::default(),
    write_request: write_request::write,
    reader: || Box::<read_reply::Reader>::default(),
    inspect: read_reply::inspect,
};
