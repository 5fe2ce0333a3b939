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
/// These stand where an id would, and act on the collection when they are posted to.
const ACTIONS: [&str; 5] = ["compact", "input_tokens", "runs", "edits", "extensions"];

/// Where a path leads among the stored objects.
#[derive(Debug, PartialEq)]
pub struct Location {
    pub collection: &'static str,
    /// The object that the path is at or below. None for the collection itself.
    pub id: Option<String>,
    /// The segments below the object.
    pub below: String,
}

impl Location {
    /// None if the path is in no known collection. It may have any prefix, such as `upload/v1beta`.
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

/// The id of the object that a body names. `collection` is where Gemini would keep it.
pub fn object_id(format: ApiFormat, collection: &str, name: &str) -> String {
    // A name that could lead elsewhere is left whole, so that it is nobody's.
    if format != ApiFormat::Gemini || name.contains("..") || name.contains(['%', '\\', ':']) {
        return name.into();
    }
    match Location::of(format, name, false).and_then(|location| location.id) {
        Some(id) => id,
        None => format!("{collection}/{name}"),
    }
}

/// The id of the file in Gemini's store that a URL leads to. None for any other URL.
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
pub struct Created {
    pub id: String,
    pub origin: Origin,
}

/// How an object came to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// It is the answer itself, or one of its items.
    Answer,
    /// It is a container or a piece of audio, which the provider keeps for a while.
    Temporary,
    /// It is a file that a tool or a job wrote.
    File,
}

/// The objects in an answer or an event. A file that is only cited is not among them.
pub fn created(format: ApiFormat, collection: &str, answer: &Json) -> Vec<Created> {
    let mut found = Vec::new();
    collect(format, Part::Answer, answer, 0, &mut found);
    for Created { id, origin } in &mut found {
        *id = match (*origin, file_at(id)) {
            (Origin::File, Some(file)) => file,
            (Origin::Temporary, _) => object_id(format, "environments", id),
            _ => object_id(format, collection, id),
        };
    }
    found
}

/// The meaning of a value in an answer.
#[derive(Clone, Copy)]
enum Part {
    Answer,
    Item,
    Choice,
    Temporary,
    Block,
    JobOutput,
    Id(Origin),
}

fn collect(format: ApiFormat, part: Part, value: &Json, depth: usize, found: &mut Vec<Created>) {
    const MAX_DEPTH: usize = 12;
    if depth > MAX_DEPTH {
        return;
    } else if let Some(items) = value.items() {
        return items.iter().for_each(|item| collect(format, part, item, depth + 1, found));
    } else if let Part::Id(origin) = part {
        let id = value.string().filter(|id| !id.is_empty());
        return found.extend(id.map(|id| Created { id: id.into(), origin }));
    }
    let is_gemini = format == ApiFormat::Gemini;
    for (key, value) in value.object().unwrap_or_default().iter() {
        let child = match (part, &**key) {
            (Part::Answer | Part::Item, "id") | (Part::Answer, "thread_id") => {
                Part::Id(Origin::Answer)
            }
            (Part::Answer, "name") if is_gemini && value.mentions("/") => Part::Id(Origin::Answer),
            (Part::Answer, "metadata" | "response") if is_gemini => Part::JobOutput,
            (Part::Answer, "response" | "message" | "delta" | "result") => Part::Answer,
            (Part::Answer, "file" | "interaction") => Part::Answer,
            (Part::Answer, "files") if is_gemini => Part::Answer,
            (Part::Answer, "environment_id") if is_gemini => Part::Id(Origin::Temporary),
            (Part::Answer, "output" | "item") | (Part::Item, "environment") => Part::Item,
            (Part::Answer, "choices") | (Part::Choice, "message" | "delta") => Part::Choice,
            (Part::Answer, "container") | (Part::Choice, "audio") => Part::Temporary,
            (Part::Temporary, "id") | (Part::Item, "container_id") => Part::Id(Origin::Temporary),
            (Part::Answer | Part::Block, "content" | "content_block")
                if format == ApiFormat::Anthropic =>
            {
                Part::Block
            }
            (
                Part::JobOutput,
                "output" | "generateVideoResponse" | "generatedSamples" | "video",
            ) => Part::JobOutput,
            (Part::Answer, "output_file_id" | "error_file_id" | "result_files")
            | (Part::JobOutput, "responsesFile" | "uri")
            | (Part::Block, "file_id") => Part::Id(Origin::File),
            _ => continue,
        };
        collect(format, child, value, depth + 1, found);
    }
}
