//! Compacts a conversation for a provider that cannot: its model writes a summary, which the client
//! keeps where OpenAI would put encrypted content.

use crate::json::{Text, joined};
use crate::reply::{BlockKind, Reply};
use crate::request::{Block, OutputFormat, Request, Role, ToolChoice};
use crate::signature::{MARK, pack, unpack};

const INSTRUCTION: &str = "The conversation so far will now be replaced by a summary, from which you \
    will go on. Write that summary, and nothing else. Include what the user asked for and any limits \
    that they set, what has been done and found, the exact names of the files, commands and values that \
    still matter, and what is left to do.";

/// Makes a request ask for a summary of its conversation. The tools stay, for the prompt cache.
pub fn ask_for_summary(request: &mut Request) {
    request.turn(Role::User).push(Block::text(Text::escaped(INSTRUCTION)));
    request.tool_choice = Some(ToolChoice::None);
    request.allowed_tools = None;
    request.format = OutputFormat::Text;
    request.compacts = true;
}

/// Returns the string in which the client keeps the summary that a reply holds.
pub fn pack_summary(reply: &Reply) -> String {
    let texts = reply.first().0.iter().filter(|it| it.kind == BlockKind::Text).map(|it| &it.text);
    pack(obj! { "greenroom": "compaction", "summary": joined(texts, "") })
}

/// Returns the message that gives a model the summary, or None if the string is not the gateway's.
pub fn unpack_summary(packed: &str) -> Option<Text<'static>> {
    let summary = packed
        .starts_with(MARK)
        .then(|| unpack(packed, |it| it.get("summary").text().into_owned().nonempty()))??;
    let lead = "The earlier part of this conversation has been replaced by this summary:";
    Some(Text::escaped(format!("{lead}\\n\\n{}", summary.as_str())))
}
