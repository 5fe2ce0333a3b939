//! Lists the places in a request where the vendors' APIs take a model or the id of a stored object.
//!
//! It covers OpenAI, Anthropic, Gemini, OpenRouter and LiteLLM. Any of them may stand behind a
//! provider of any type, so most places count in every format. An array stands for each of its items.

use std::borrow::Cow;

use super::ApiFormat;

/// The meaning of a value, which follows from the keys that lead to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Node {
    /// A request, or a group of settings within one.
    Request,
    /// An entry of `fallbacks`: a model, a request, or a map of models.
    Fallback,
    /// A tool or a plugin.
    Tool,
    /// An input item of the Responses API.
    Item,
    /// A message, or a part of one.
    Content,
    /// A stored prompt's variables, whose keys are the caller's own.
    Variables,
    /// An object with the `id` of something stored. A string in its place is plain data.
    Handle,
    /// The source of an evaluation's data, or of a batch's.
    Source,
    /// The target of an automation. Anywhere else, a `session_id` is a label of the caller's own.
    Automation,
    /// Gemini's settings for generation, or a group of speech settings within them.
    Speech,
    /// A function's result or a thought's summary. It may be the caller's own JSON, so only `uri` is read.
    Media,
    /// The settings of cache diagnostics.
    Diagnostics,
    /// A name, or an object that has it as its `id`.
    Name(NameKind),
}

/// The kind of thing that a name stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum NameKind {
    Model,
    ModelPattern,
    AnyModel,
    /// An object, with the collection that Gemini keeps it in.
    Object(&'static str),
    BatchInput,
    Replayed,
    Container,
    Skill,
    /// A voice of Gemini's, which may be a stored one.
    Voice,
    /// A URL, which may be that of a stored file.
    Address,
    /// The type of a data source, which may be everything that the account has stored.
    Logs,
}

/// Returns a key in lower case without `_` and `-`. Go also folds the Kelvin sign and the long s into
/// ASCII.
pub fn normalize(key: Cow<'_, str>) -> Cow<'_, str> {
    if key.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return key;
    }
    let fold = |letter: char| match letter {
        '_' | '-' => None,
        '\u{212a}' => Some('k'),
        '\u{17f}' => Some('s'),
        other => Some(other.to_ascii_lowercase()),
    };
    key.chars().filter_map(fold).collect::<String>().into()
}

impl Node {
    /// Returns the meaning of the member with this normalized key, or None if it holds no reference.
    pub fn child(self, format: ApiFormat, key: &str) -> Option<Self> {
        Some(match (self, key) {
            (Self::Name(name_kind), "id") => Self::Name(name_kind),
            (Self::Handle | Self::Source, "id") => Self::Name(NameKind::Object("")),
            (Self::Handle, "variables") => Self::Variables,
            (Self::Variables, _) => Self::Content,
            (Self::Source, "type") => Self::Name(NameKind::Logs),
            (Self::Source, "filename") => Self::Name(NameKind::BatchInput),
            (Self::Source, "samplingparams") => Self::Request,
            (Self::Source, "inputmessages") => Self::Content,
            (Self::Automation, "sessionid") => Self::Name(NameKind::Object("")),
            // The rows of an evaluation are the caller's own.
            (Self::Source, "content") | (Self::Handle, _) => return None,
            (Self::Diagnostics, "previousmessageid" | "comparisonresponseid") => {
                Self::Name(NameKind::Replayed)
            }
            (Self::Speech, "voice") => Self::Name(NameKind::Voice),
            (Self::Speech, "speechconfig" | "voiceconfig" | "speakers") => Self::Speech,
            (Self::Speech, "multispeakervoiceconfig" | "speakervoiceconfigs") => Self::Speech,
            (Self::Media, "uri") => Self::Name(NameKind::Address),
            (Self::Diagnostics | Self::Speech | Self::Media, _) => return None,
            (Self::Item | Self::Content, _) => return in_content(key),
            (Self::Tool, _) => return in_tool(key),
            (
                Self::Request | Self::Fallback | Self::Source | Self::Automation | Self::Name(_),
                _,
            ) => {
                return in_request(format, key);
            }
        })
    }
}

fn in_request(format: ApiFormat, key: &str) -> Option<Node> {
    let object = |collection| Node::Name(NameKind::Object(collection));
    Some(match key {
        "basemodel" => Node::Name(NameKind::Model),
        "deploymentid" if format == ApiFormat::OpenAi => Node::Name(NameKind::Model),
        "fallbacks"
        | "contextwindowfallbacks"
        | "contentpolicyfallbacks"
        | "contextwindowfallbackdict" => Node::Fallback,
        "userconfig" | "routersettingsoverride" | "modellist" => Node::Name(NameKind::AnyModel),

        // Requests within a batch, a token count or a proxy's envelope.
        "requests" | "request" | "params" | "body" | "batch" | "generatecontentrequest" => {
            Node::Request
        }
        "extrabody" | "google" | "provideroptions" | "gateway" => Node::Request,
        // Settings with a model or files of their own.
        "moderation" | "audio" | "transcription" | "inputaudiotranscription" => Node::Request,
        "session" | "delegation" | "responses" | "decisions" | "thread" => Node::Request,
        "multiagent" | "advisor" | "agentconfig" | "resources" | "files" => Node::Request,
        "testingcriteria" | "method" | "reinforcement" | "grader" | "tuningtask" => Node::Request,
        "toolresources" | "codeinterpreter" | "graders" | "output" => Node::Request,
        "subagents" | "workflows" | "outputbehavior" | "interaction" => Node::Request,
        "inputs" if format == ApiFormat::Anthropic => Node::Request,
        "target" => Node::Automation,
        "generationconfig" => Node::Speech,
        "datasource" | "datasourceconfig" | "source" | "inputconfig" => Node::Source,
        "diagnostics" | "promptcacheoptions" => Node::Diagnostics,
        "plugins" => Node::Tool,
        "input" | "items" => Node::Item,
        "messages" | "additionalmessages" | "events" | "system" | "systeminstruction" => {
            Node::Content
        }
        "contents" | "content" | "attachments" | "instances" | "initialevents" => Node::Content,
        "image" | "images" | "mask" | "inputreference" => Node::Content,
        "prompt" | "voice" | "video" | "characters" | "workflow" => Node::Handle,

        "previousresponseid" | "previousmessageid" | "conversation" | "preset" => object(""),
        "assistantid" | "videoid" | "vaultids" | "memorystoreid" | "sessionids" => object(""),
        "userprofileid" | "environmenttemplateid" | "previousrequestid" => object(""),
        "agent" | "agentid" | "agents" | "predefinedagents" | "baseagent" => object("agents"),
        "environment" | "defaultenvironment" | "baseenvironment" => Node::Name(NameKind::Container),
        "environmentid" => object("environments"),
        "previousinteractionid" => object("interactions"),
        "cachedcontent" => object("cachedContents"),
        "trainingfile" | "validationfile" => object("files"),
        "filename" if format == ApiFormat::Gemini => object("files"),
        "inputfileid" | "inputfiles" => Node::Name(NameKind::BatchInput),
        _ => return in_tool(key),
    })
}

fn in_tool(key: &str) -> Option<Node> {
    Some(match key {
        "model" | "models" | "analysismodels" | "judgemodel" => Node::Name(NameKind::Model),
        "allowedmodels" => Node::Name(NameKind::ModelPattern),
        "tools" | "svg" | "filesearch" | "inputimagemask" | "skills" | "environment" => Node::Tool,
        // A tool that is added or replaced in the course of a conversation.
        "definition" | "add" | "replace" => Node::Tool,
        "vectorstores" => Node::Tool,
        "container" | "containerid" => Node::Name(NameKind::Container),
        "fileid" | "fileids" => Node::Name(NameKind::Object("files")),
        "vectorstoreids" | "filesearchstorenames" => {
            Node::Name(NameKind::Object("fileSearchStores"))
        }
        "tunnelid" | "storeid" => Node::Name(NameKind::Object("")),
        "skillid" => Node::Name(NameKind::Skill),
        _ => return None,
    })
}

fn in_content(key: &str) -> Option<Node> {
    Some(match key {
        "content" | "parts" | "output" | "source" | "attachments" | "functionresponse" => {
            Node::Content
        }
        "file" | "filedata" | "imagefile" | "imageurl" | "video" => Node::Content,
        "toolchanges" | "template" | "rubric" => Node::Content,
        "tools" | "addedtools" | "tool" | "definition" | "environment" | "outcome" => Node::Tool,
        "result" | "summary" => Node::Media,
        "audio" => Node::Handle,
        // A realtime session's `audio.input`.
        "transcription" => Node::Request,
        "fileid" => Node::Name(NameKind::Object("files")),
        "containerid" => Node::Name(NameKind::Container),
        "fileuri" | "uri" | "url" => Node::Name(NameKind::Address),
        _ => return None,
    })
}
