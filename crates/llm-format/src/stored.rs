//! Identifies the objects that a provider stores, in its paths and in its answers.
//!
//! An id is the provider's own, such as `file-abc`. Gemini lets a client choose some of its ids, so
//! there an id includes its collection, as in `files/abc`.

use greenroom_protocol::Json;
use percent_encoding::percent_decode_str;

use super::ApiFormat;

/// The collections of stored objects in the vendors' APIs. The longer of two that begin alike is first.
const COLLECTIONS: &[&str] = &[
    "agents/automations",
    "agents/environments/templates",
    "agents/environments",
    "agents/history_stores",
    "agents/memory_stores",
    "agents/sessions",
    "agents/templates",
    "agents",
    "assistants",
    "audio/voice_consents",
    "audio/voices",
    "batches",
    "cachedContents",
    "chat/completions",
    "containers",
    "conversations",
    "corpora",
    "credentials",
    "deployment_runs",
    "deployments",
    "dreams",
    "environments",
    "evals",
    "files",
    "fileSearchStores",
    "fine_tuning/checkpoints",
    "fine_tuning/jobs",
    "generatedFiles",
    "interactions",
    "memory_stores",
    "operations",
    "realtime/calls",
    "responses",
    "sessions",
    "skills",
    "threads",
    "triggers",
    "tunedModels",
    "tunnels",
    "uploads",
    "user_profiles",
    "vaults",
    "vector_stores",
    "videos/characters",
    "videos",
    "voices",
    "webhook_endpoints",
    "webhooks",
];
/// These path segments stand where an id would, and act on the collection when they are posted to.
const ACTIONS: [&str; 5] = ["compact", "input_tokens", "runs", "edits", "extensions"];

/// The collection and the stored object that a path leads to.
#[derive(Debug, PartialEq)]
pub struct ObjectPath {
    pub collection: &'static str,
    /// The object that the path is at or below. It is None for the collection itself.
    pub id: Option<String>,
    /// The segments below the object.
    pub below: String,
}

impl ObjectPath {
    /// Reads a path, which may have any prefix, such as `upload/v1beta`. Returns None if it is in no
    /// known collection.
    pub fn of(format: ApiFormat, path: &str, is_post: bool) -> Option<Self> {
        let path = percent_decode_str(path).decode_utf8_lossy();
        // Google writes a method after a colon.
        let path = match path.rsplit_once(':') {
            Some((path, verb)) if format == ApiFormat::Gemini && !verb.contains('/') => path,
            _ => &path,
        };
        let starts = std::iter::once(0).chain(path.match_indices('/').map(|(at, _)| at + 1));
        let (collection, rest) = starts.map(|at| &path[at..]).find_map(|tail| {
            COLLECTIONS.iter().find_map(|&collection| {
                let (head, rest) = tail.split_at_checked(collection.len())?;
                // Azure's deployments are models.
                let applies = collection != "deployments" || format == ApiFormat::Anthropic;
                let rest = if rest.is_empty() { rest } else { rest.strip_prefix('/')? };
                (applies && head.eq_ignore_ascii_case(collection)).then_some((collection, rest))
            })
        })?;
        let (id, below) = rest.split_once('/').unwrap_or((rest, ""));
        let is_object = !(id.is_empty() || (is_post && ACTIONS.contains(&rest)));
        let id = is_object.then(|| match format {
            ApiFormat::Gemini => format!("{collection}/{id}"),
            ApiFormat::OpenAi | ApiFormat::Anthropic => id.into(),
        });
        Some(Self { collection, id, below: below.into() })
    }

    /// Whether the provider deletes the objects of this collection by itself.
    pub fn expires(&self) -> bool {
        matches!(self.collection, "responses" | "chat/completions" | "interactions" | "uploads")
    }

    /// Whether an object here is a job, which writes files.
    pub fn is_job(&self) -> bool {
        matches!(self.collection, "batches" | "fine_tuning/jobs" | "operations")
    }
}

/// Returns the id of the object that a body names. `collection` is where Gemini would keep it.
pub fn object_id(format: ApiFormat, collection: &str, name: &str) -> String {
    // A name that could lead elsewhere is left whole, so that it is nobody's.
    if format != ApiFormat::Gemini || name.contains("..") || name.contains(['%', '\\', ':']) {
        return name.into();
    }
    match ObjectPath::of(format, name, false).and_then(|location| location.id) {
        Some(id) => id,
        None => format!("{collection}/{name}"),
    }
}

/// Returns the id of the file in Gemini's store that a URL leads to, or None for any other URL.
pub fn file_at(url: &str) -> Option<String> {
    if url.starts_with("data:") {
        return None;
    }
    let url = percent_decode_str(url.trim()).decode_utf8_lossy();
    let url = url.split(['?', '#']).next()?;
    let lower = url.to_ascii_lowercase();
    let is_stored = !lower.contains("://")
        || lower.contains("generativelanguage.")
        || lower.contains("/v1beta/files/");
    let name = url.get(lower.find("files/").filter(|_| is_stored)?..)?;
    Some(object_id(ApiFormat::Gemini, "files", name.trim_end_matches(":download")))
}

/// An object that an answer shows to have been made for the caller.
#[derive(Debug, PartialEq)]
pub struct CreatedObject {
    pub id: String,
    pub origin: CreatedAs,
}

/// The way in which an object was created.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CreatedAs {
    /// It is the answer itself, or one of its items.
    Answer,
    /// It is a container or a piece of audio, which the provider keeps for a while.
    Temporary,
    /// It is a file that a tool or a job wrote.
    File,
}

/// Returns the new objects in an answer or an event. A file that is only cited is not among them.
pub fn created(format: ApiFormat, collection: &str, answer: &Json) -> Vec<CreatedObject> {
    let mut found = Vec::new();
    collect(format, AnswerNode::Answer, answer, 0, &mut found);
    for CreatedObject { id, origin } in &mut found {
        *id = match (*origin, file_at(id)) {
            (CreatedAs::File, Some(file)) => file,
            (CreatedAs::Temporary, _) => object_id(format, "environments", id),
            _ => object_id(format, collection, id),
        };
    }
    found
}

/// The meaning of a value in an answer.
#[derive(Clone, Copy)]
enum AnswerNode {
    Answer,
    Item,
    Choice,
    Temporary,
    Block,
    JobOutput,
    Id(CreatedAs),
}

fn collect(
    format: ApiFormat,
    node: AnswerNode,
    value: &Json,
    depth: usize,
    found: &mut Vec<CreatedObject>,
) {
    const MAX_DEPTH: usize = 12;
    if depth > MAX_DEPTH {
        return;
    } else if let Some(items) = value.items() {
        return items.iter().for_each(|item| collect(format, node, item, depth + 1, found));
    } else if let AnswerNode::Id(origin) = node {
        let id = value.string().filter(|id| !id.is_empty());
        return found.extend(id.map(|id| CreatedObject { id: id.into(), origin }));
    }
    let is_gemini = format == ApiFormat::Gemini;
    for (key, value) in value.object().unwrap_or_default().iter() {
        let child = match (node, &**key) {
            (AnswerNode::Answer | AnswerNode::Item, "id") | (AnswerNode::Answer, "thread_id") => {
                AnswerNode::Id(CreatedAs::Answer)
            }
            (AnswerNode::Answer, "name") if is_gemini && value.mentions("/") => {
                AnswerNode::Id(CreatedAs::Answer)
            }
            (AnswerNode::Answer, "metadata" | "response") if is_gemini => AnswerNode::JobOutput,
            (AnswerNode::Answer, "response" | "message" | "delta" | "result") => AnswerNode::Answer,
            (AnswerNode::Answer, "file" | "interaction") => AnswerNode::Answer,
            (AnswerNode::Answer, "files") if is_gemini => AnswerNode::Answer,
            (AnswerNode::Answer, "environment_id") if is_gemini => {
                AnswerNode::Id(CreatedAs::Temporary)
            }
            (AnswerNode::Answer, "output" | "item") | (AnswerNode::Item, "environment") => {
                AnswerNode::Item
            }
            (AnswerNode::Answer, "choices") | (AnswerNode::Choice, "message" | "delta") => {
                AnswerNode::Choice
            }
            (AnswerNode::Answer, "container") | (AnswerNode::Choice, "audio") => {
                AnswerNode::Temporary
            }
            (AnswerNode::Temporary, "id") | (AnswerNode::Item, "container_id") => {
                AnswerNode::Id(CreatedAs::Temporary)
            }
            (AnswerNode::Answer | AnswerNode::Block, "content" | "content_block")
                if format == ApiFormat::Anthropic =>
            {
                AnswerNode::Block
            }
            (
                AnswerNode::JobOutput,
                "output" | "generateVideoResponse" | "generatedSamples" | "video",
            ) => AnswerNode::JobOutput,
            (AnswerNode::Answer, "output_file_id" | "error_file_id" | "result_files")
            | (AnswerNode::JobOutput, "responsesFile" | "uri")
            | (AnswerNode::Block, "file_id") => AnswerNode::Id(CreatedAs::File),
            _ => continue,
        };
        collect(format, child, value, depth + 1, found);
    }
}
