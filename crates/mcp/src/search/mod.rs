//! Finds tools for a group that is not shown them all. An index is of one view, so it holds only what
//! the caller may use.

mod lexical;
mod semantic;

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_protocol::{Json, Object};

use self::lexical::LexicalIndex;
use self::semantic::SemanticIndex;
pub use self::semantic::{Embedder, Embeddings, Vector};

/// How much of each part of a tool is indexed, so that one server's flood of words slows nobody's
/// search.
const MAX_FIELD_BYTES: usize = 4096;
const SEMANTIC_WEIGHT: f32 = 0.7;
const MAX_SUGGESTIONS: usize = 3;
/// How similar a name must be, from 0 to 1, to be suggested.
const MIN_SIMILARITY: f64 = 0.6;

/// Ranks the tools of one view by their words and, with an embedding model, by their meaning.
pub struct Index {
    /// The tools, sorted by name, which settles ties.
    tools: Vec<ToolNames>,
    lexical: LexicalIndex,
    semantic: Option<Arc<SemanticIndex>>,
}

/// A tool that is to be indexed.
pub struct IndexedTool<'a> {
    pub names: ToolNames,
    /// The name of its server, which is empty for a tool of the gateway's own.
    pub server: &'a str,
    pub definition: Json,
}

/// The names by which a tool can be found.
pub struct ToolNames {
    pub listed: ByteString,
    /// The name without its server's prefix.
    pub bare: ByteString,
}

/// The texts of a tool that are searched.
struct Document {
    /// The tool's name and its title.
    name: String,
    description: String,
    parameters: String,
}

impl Document {
    fn new(server: &str, definition: &Object) -> Self {
        let annotations = definition.object("annotations").unwrap_or_default();
        let title = definition.string("title").or_else(|| annotations.string("title"));
        let schema = definition.object("inputSchema").unwrap_or_default();
        let properties = schema.object("properties").unwrap_or_default();
        let parameters = properties.iter().flat_map(|(name, property)| {
            let property = property.object().unwrap_or_default();
            let choices = property.get("enum").and_then(Json::items).unwrap_or_default();
            let words = [Some(name.clone()), property.string("description")];
            words.into_iter().chain(choices.into_iter().map(|choice| choice.string()))
        });
        Self {
            name: field([definition.string("name"), title]),
            description: field([Some(server.into()), definition.string("description")]),
            parameters: field(parameters),
        }
    }
}

fn field(parts: impl IntoIterator<Item = Option<ByteString>>) -> String {
    let mut text = String::new();
    for part in parts.into_iter().flatten() {
        let room = MAX_FIELD_BYTES.saturating_sub(text.len());
        if room == 0 {
            break;
        }
        text.extend([&part[..part.floor_char_boundary(room)], " "]);
    }
    text
}

impl Index {
    /// Indexes these tools. `model` is the embedding model, if there is one.
    pub fn new(mut all: Vec<IndexedTool>, model: Option<&str>) -> Self {
        all.sort_by(|a, b| a.names.listed.cmp(&b.names.listed));
        let (tools, documents): (Vec<_>, Vec<_>) = all
            .into_iter()
            .map(|IndexedTool { names, server, definition }| {
                (names, Document::new(server, &definition.object().unwrap_or_default()))
            })
            .unzip();
        let semantic = model.map(|model| Arc::new(SemanticIndex::new(model, &documents)));
        Self { tools, lexical: LexicalIndex::new(&documents), semantic }
    }

    /// Returns the names of the tools that fit best, with the best first.
    pub async fn search(
        &self,
        embeddings: &'static Embeddings,
        query: &str,
        limit: usize,
    ) -> Vec<&ByteString> {
        let mut scores = self.lexical.scores(query);
        if let Some(semantic) = &self.semantic
            && let Some(similarities) = semantic.scores(embeddings, query).await
        {
            for (score, similarity) in scores.iter_mut().zip(similarities) {
                *score += (similarity - *score) * SEMANTIC_WEIGHT;
            }
        }
        // No score so far is above 1.
        for (score, ToolNames { listed, bare }) in scores.iter_mut().zip(&self.tools) {
            if *listed == *query {
                *score += 4.0;
            } else if listed.eq_ignore_ascii_case(query) || bare.eq_ignore_ascii_case(query) {
                *score += 2.0;
            }
        }
        self.best(scores, limit)
    }

    /// Returns the names that someone who wrote this one may have meant.
    pub fn suggest(&self, name: &str) -> Vec<&ByteString> {
        let name = name[..name.floor_char_boundary(128)].to_lowercase();
        let similarity = |other: &str| {
            let other = other[..other.floor_char_boundary(128)].to_lowercase();
            strsim::normalized_damerau_levenshtein(&name, &other)
        };
        let score = |ToolNames { listed, bare }: &ToolNames| {
            let similarity = similarity(listed).max(similarity(bare));
            if similarity < MIN_SIMILARITY { 0.0 } else { similarity as f32 }
        };
        self.best(self.tools.iter().map(score).collect(), MAX_SUGGESTIONS)
    }

    fn best(&self, scores: Vec<f32>, limit: usize) -> Vec<&ByteString> {
        let mut found: Vec<_> = scores.into_iter().enumerate().filter(|it| it.1 > 0.0).collect();
        let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if found.len() > limit {
            found.select_nth_unstable_by(limit, order);
            found.truncate(limit);
        }
        found.sort_by(order);
        found.into_iter().map(|(tool, _)| &self.tools[tool].listed).collect()
    }
}

/// Spreads scores from 0 for `min` to 1 for the best, so that two rankings can be added.
fn rescale(scores: &mut [f32], min: f32) {
    let range = scores.iter().copied().fold(min, f32::max) - min;
    if range > 0.0 {
        scores.iter_mut().for_each(|score| *score = (*score - min) / range);
    }
}
