//! Defines the form that a request has between the client's API and the provider's: messages of
//! ordered blocks, whose text is still the client's bytes.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::json::{Node, Text, arguments_object, is_object};
use crate::schema::Schema;
use crate::signature::Signed;

/// A request to a model, in no API's format.
#[derive(Default)]
pub struct Request<'a> {
    pub system: Vec<Part<'a>>,
    pub messages: Vec<Message<'a>>,
    pub tools: Vec<Tool<'a>>,
    pub tool_choice: Option<ToolChoice<'a>>,
    /// The tools to which this turn is limited, if it is.
    pub allowed_tools: Option<Vec<ToolName<'a>>>,
    /// True if at most one call is wanted.
    pub one_call: bool,
    /// The number of messages that came before the last change to `tools`.
    pub tools_changed_at: usize,
    pub format: OutputFormat<'a>,
    pub stream: bool,
    pub max_tokens: Option<u64>,
    /// The number of answers, if more than one is wanted.
    pub choices: Option<u64>,
    pub stop: Vec<Text<'a>>,
    pub sampling: Sampling,
    pub reasoning: ReasoningOptions<'a>,
    pub verbosity: Option<Text<'a>>,
    /// A cache marker for the request as a whole.
    pub cache: Option<CacheMarker>,
    pub cache_key: Option<Text<'a>>,
    pub user: Option<Text<'a>>,
    /// True for an agent's turn in an API whose providers cache prompts, and allow long answers,
    /// without being asked.
    pub expects_agent_defaults: bool,
    /// True if the answer is to be a summary that stands in for the conversation.
    pub compacts: bool,
}

impl<'a> Request<'a> {
    /// Returns the blocks of the last message if it has this role, or else those of a new one.
    pub fn turn(&mut self, role: Role) -> &mut Vec<Block<'a>> {
        if self.messages.last().is_none_or(|last| last.role != role) {
            self.messages.push(Message { role, blocks: Vec::new() });
        }
        let last = self.messages.len() - 1;
        &mut self.messages[last].blocks
    }

    /// Returns true if the request forces the model to call a tool.
    pub fn forces_a_call(&self) -> bool {
        matches!(self.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)))
    }

    /// Returns true if the client has put a cache marker anywhere.
    pub fn has_cache_markers(&self) -> bool {
        let is_marked = |block: &Block| match block {
            Block::Part(Part { cache, .. })
            | Block::Call(ToolCall { cache, .. })
            | Block::Result(ToolResult { cache, .. }) => cache.is_some(),
            Block::Reasoning(_) => false,
        };
        self.cache.is_some()
            || self.system.iter().any(|part| part.cache.is_some())
            || self.tools.iter().any(|tool| tool.cache.is_some())
            || self.messages.iter().flat_map(|message| &message.blocks).any(is_marked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    System,
    User,
    Assistant,
}

/// The consecutive blocks of one side of a conversation.
pub struct Message<'a> {
    pub role: Role,
    pub blocks: Vec<Block<'a>>,
}

impl<'a> Message<'a> {
    pub fn parts(&self) -> impl Iterator<Item = &Part<'a>> + Clone {
        self.blocks.iter().filter_map(|it| if let Block::Part(it) = it { Some(it) } else { None })
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall<'a>> + Clone {
        self.blocks.iter().filter_map(|it| if let Block::Call(it) = it { Some(it) } else { None })
    }

    pub fn results(&self) -> impl Iterator<Item = &ToolResult<'a>> + Clone {
        self.blocks.iter().filter_map(|it| if let Block::Result(it) = it { Some(it) } else { None })
    }

    /// Returns the blocks without any reasoning at their end, which leads to nothing.
    pub fn without_trailing_reasoning(&self) -> &[Block<'a>] {
        let last = self.blocks.iter().rposition(|block| !matches!(block, Block::Reasoning(_)));
        &self.blocks[..last.map_or(0, |last| last + 1)]
    }
}

pub enum Block<'a> {
    Part(Part<'a>),
    Reasoning(Signed<'a>),
    Call(ToolCall<'a>),
    Result(ToolResult<'a>),
}

impl<'a> Block<'a> {
    pub fn text(text: Text<'a>) -> Self {
        Self::Part(Part::text(text))
    }
}

/// A piece of text or media.
pub struct Part<'a> {
    pub content: Content<'a>,
    pub cache: Option<CacheMarker>,
}

impl<'a> Part<'a> {
    pub fn text(text: Text<'a>) -> Self {
        Self { content: Content::Text(text), cache: None }
    }

    pub fn as_text(&self) -> Option<&Text<'a>> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    pub fn as_media(&self) -> Option<&Media<'a>> {
        if let Content::Media(media) = &self.content { Some(media) } else { None }
    }
}

pub enum Content<'a> {
    Text(Text<'a>),
    Media(Box<Media<'a>>),
}

/// An image, a document or another file.
pub struct Media<'a> {
    /// The media type in lower case. It is `image/*` for an image whose address does not tell.
    pub mime: String,
    pub source: Source<'a>,
    pub filename: Option<Text<'a>>,
    /// The place in the request, for the error if the provider takes no such media.
    pub origin: Node<'a>,
}

pub enum Source<'a> {
    Base64(Text<'a>),
    Url(Text<'a>),
}

pub const PDF: &str = "application/pdf";

impl Media<'_> {
    pub fn is_image(&self) -> bool {
        self.mime.starts_with("image/")
    }

    pub fn is_pdf(&self) -> bool {
        self.mime == PDF
    }
}

impl<'a> Content<'a> {
    /// Makes media. A file of text becomes text, which every provider takes.
    pub fn media(
        mime: &str,
        source: Source<'a>,
        filename: Option<Text<'a>>,
        origin: Node<'a>,
    ) -> Self {
        let mime = mime.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        if let (true, Source::Base64(data)) = (mime.starts_with("text/"), &source)
            && let Ok(bytes) = BASE64_STANDARD.decode(&*data.unescape())
        {
            return Self::Text(Text::plain(&String::from_utf8_lossy(&bytes)));
        }
        let mime = if mime == "image/jpg" { "image/jpeg".into() } else { mime };
        Self::Media(Box::new(Media { mime, source, filename, origin }))
    }

    /// Makes an image that is at a web address.
    pub fn image_at(url: Text<'a>, origin: Node<'a>) -> Self {
        let path = url.as_str().split(['?', '#']).next().unwrap_or_default();
        let mime = match &*path.rsplit('.').next().unwrap_or_default().to_ascii_lowercase() {
            "jpg" | "jpeg" => "image/jpeg",
            "png" => "image/png",
            "webp" => "image/webp",
            _ => "image/*",
        };
        Self::media(mime, Source::Url(url), None, origin)
    }
}

/// A request to cache the prompt up to and including a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheMarker {
    Short,
    /// The provider is asked to keep the prompt for an hour or more.
    Long,
}

/// A tool call that the model made in an earlier turn.
#[derive(Default)]
pub struct ToolCall<'a> {
    pub id: Text<'a>,
    /// The id by which the provider knows the call, if the client was given another.
    pub provider_id: Option<Text<'a>>,
    pub name: ToolName<'a>,
    pub arguments: Arguments<'a>,
    pub cache: Option<CacheMarker>,
}

/// The arguments of a call, which are always a valid JSON object.
pub struct Arguments<'a> {
    object: Cow<'a, str>,
    /// The same as a string, if the client sent it so.
    string: Option<Text<'a>>,
}

impl Default for Arguments<'_> {
    fn default() -> Self {
        Self { object: "{}".into(), string: None }
    }
}

impl<'a> Arguments<'a> {
    /// Reads an object, or a string that holds one. Anything else is repaired.
    pub fn read(value: Node<'a>) -> Self {
        if value.is_object() {
            return Self { object: value.raw().into(), string: None };
        }
        let string = value.text();
        let text =
            if value.is_string() { string.unescape().into_owned() } else { value.raw().into() };
        match is_object(&text) {
            true => Self { object: text.into(), string: Some(string) },
            false => Self { object: arguments_object(&text), string: None },
        }
    }

    /// Makes the arguments of the function that stands in for a free-form tool.
    pub fn free_form(input: &Text) -> Self {
        Self { object: [r#"{"input":""#, input.as_str(), r#""}"#].concat().into(), string: None }
    }

    pub fn as_object(&self) -> &str {
        &self.object
    }

    pub fn as_string(&self) -> Text<'a> {
        self.string.clone().unwrap_or_else(|| Text::plain(&self.object))
    }
}

/// The result that the client gives for a tool call.
#[derive(Default)]
pub struct ToolResult<'a> {
    pub id: Text<'a>,
    /// The tool's name, in an API whose calls need not have an id. Such a call has its name for one.
    pub name: Text<'a>,
    pub parts: Vec<Part<'a>>,
    pub is_error: bool,
    pub cache: Option<CacheMarker>,
}

impl<'a> ToolResult<'a> {
    /// Makes a result. A cache marker on one of the parts moves to the result as a whole.
    pub fn new(id: Text<'a>, mut parts: Vec<Part<'a>>) -> Self {
        let cache = parts.iter_mut().fold(None, |marker, part| part.cache.take().or(marker));
        Self { id, parts, cache, ..Self::default() }
    }

    pub fn texts(&self) -> impl Iterator<Item = &Text<'a>> + Clone {
        self.parts.iter().filter_map(Part::as_text)
    }

    pub fn media(&self) -> impl Iterator<Item = &Media<'a>> + Clone {
        self.parts.iter().filter_map(Part::as_media)
    }
}

/// The name of a tool. Once the request is normalised, it has no namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToolName<'a> {
    pub namespace: Option<Text<'a>>,
    pub name: Text<'a>,
}

impl<'a> From<Text<'a>> for ToolName<'a> {
    fn from(name: Text<'a>) -> Self {
        Self { namespace: None, name }
    }
}

/// A tool that the model may call. To a provider, each kind is a function.
#[derive(Default)]
pub struct Tool<'a> {
    pub name: ToolName<'a>,
    pub kind: ToolKind,
    pub description: Option<Text<'a>>,
    pub schema: Schema<'a>,
    pub strict: bool,
    pub cache: Option<CacheMarker>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ToolKind {
    #[default]
    Function,
    /// The client wants one text, and not an object of arguments.
    FreeForm,
    /// The client finds more tools with this one.
    Search,
}

#[derive(PartialEq)]
pub enum ToolChoice<'a> {
    Auto,
    None,
    Required,
    Named(ToolName<'a>),
}

#[derive(Default)]
pub enum OutputFormat<'a> {
    #[default]
    Text,
    AnyObject,
    Schema {
        name: Option<Text<'a>>,
        schema: Schema<'a>,
        strict: bool,
    },
}

#[derive(Clone, Copy, Default)]
pub struct Sampling {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<u64>,
    pub seed: Option<i64>,
    /// This and `presence_penalty` are None when they are 0.
    pub frequency_penalty: Option<f64>,
    pub presence_penalty: Option<f64>,
}

/// How the model is to reason. The default leaves that to the provider.
#[derive(Clone, Copy, Default)]
pub struct ReasoningOptions<'a> {
    /// True if the client asks for reasoning, or for its text, whether or not it says how much.
    pub is_wanted: bool,
    pub effort: Option<Effort>,
    /// The number of tokens, if that is how the client gave the effort.
    pub budget: Option<u64>,
    /// Anthropic's own `thinking`, which a chat request may hold.
    pub thinking: Option<Node<'a>>,
}

impl ReasoningOptions<'_> {
    pub fn of_effort(effort: Option<Effort>) -> Self {
        Self { is_wanted: effort.is_some_and(|it| it != Effort::None), effort, ..Self::default() }
    }

    pub fn of_budget(tokens: u64) -> Self {
        let effort = match tokens {
            0 => Effort::None,
            1..=4096 => Effort::Low,
            4097..=12_000 => Effort::Medium,
            _ => Effort::High,
        };
        Self { budget: Some(tokens), ..Self::of_effort(Some(effort)) }
    }

    /// Returns the number of tokens to think with, for models that take a budget and not a level.
    pub fn tokens(&self) -> Option<u64> {
        self.budget.or(self.effort.map(|effort| match effort {
            Effort::None => 0,
            Effort::Minimal => 1024,
            Effort::Low => 2048,
            Effort::Medium => 8192,
            Effort::High | Effort::Xhigh | Effort::Max => 16_000,
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    const ALL: [Self; 7] =
        [Self::None, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::Xhigh, Self::Max];

    pub fn name(self) -> &'static str {
        ["none", "minimal", "low", "medium", "high", "xhigh", "max"][self as usize]
    }

    /// Reads an effort by its name, in any case.
    pub fn read(value: Node) -> crate::json::Parsed<Option<Self>> {
        value.parse("none, minimal, low, medium, high, xhigh or max", |value| {
            Self::ALL.into_iter().find(|effort| effort.name().eq_ignore_ascii_case(value.word()))
        })
    }
}
