//! Finds tools for a group that is not shown them all. An index is of one view, so it holds only what
//! the caller may use.

mod meaning;
mod words;

use std::sync::Arc;

use bytestring::ByteString;
use greenroom_protocol::era::Era;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object};

use self::meaning::Meanings;
pub use self::meaning::{Embedder, Embeddings, Vector};
use self::words::Words;
use super::route::Route;
use super::view::View;
use super::visit::Visit;

/// Of each part of a tool, so that one server's flood of words slows nobody's search.
const MAX_FIELD: usize = 4096;
const MEANINGS_SHARE: f32 = 0.7;
const SUGGESTIONS: usize = 3;
/// From 0 to 1, for a name to be suggested.
const LEAST_LIKENESS: f64 = 0.6;

pub struct Index {
    /// Sorted by name, which settles ties.
    tools: Vec<Names>,
    words: Words,
    meanings: Option<Arc<Meanings>>,
}

struct Names {
    listed: ByteString,
    /// Without its server's prefix.
    bare: ByteString,
}

/// What a tool says of itself.
struct Document {
    /// With its title.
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
        let room = MAX_FIELD.saturating_sub(text.len());
        if room == 0 {
            break;
        }
        text.extend([&part[..part.floor_char_boundary(room)], " "]);
    }
    text
}

impl Index {
    pub fn new(route: &Route, view: &View) -> Self {
        let theirs = view.table(route, Kind::Tools).iter().map(|(name, listed)| {
            let definition = view.definition(route, Kind::Tools, Era::Modern, name, listed);
            let bare = listed.name(route, Kind::Tools).into();
            let server = route.servers[listed.server].spec.name.as_str();
            (Names { listed: name.clone(), bare }, server, definition)
        });
        let ours = route.builtins(Kind::Tools).iter().filter(|tool| !tool.is_for_search());
        let ours =
            ours.map(|it| (Names { listed: it.name(), bare: it.name() }, "", it.definition()));
        let mut all: Vec<_> = theirs.chain(ours).collect();
        all.sort_by(|a, b| a.0.listed.cmp(&b.0.listed));
        let (tools, documents): (Vec<_>, Vec<_>) = all
            .into_iter()
            .map(|(names, server, definition)| {
                (names, Document::new(server, &definition.object().unwrap_or_default()))
            })
            .unzip();
        let meanings = route.search_model().map(|model| Arc::new(Meanings::new(model, &documents)));
        Self { tools, words: Words::new(&documents), meanings }
    }

    /// The names of the tools that fit best, the best first.
    pub async fn search(&self, visit: &Visit, query: &str, limit: usize) -> Vec<&ByteString> {
        let mut scores = self.words.scores(query);
        if let Some(meanings) = &self.meanings
            && let Some(nearness) = meanings.scores(visit.gateway, query).await
        {
            for (score, near) in scores.iter_mut().zip(nearness) {
                *score += (near - *score) * MEANINGS_SHARE;
            }
        }
        // No score so far is above 1.
        for (score, Names { listed, bare }) in scores.iter_mut().zip(&self.tools) {
            if *listed == *query {
                *score += 4.0;
            } else if listed.eq_ignore_ascii_case(query) || bare.eq_ignore_ascii_case(query) {
                *score += 2.0;
            }
        }
        self.best(scores, limit)
    }

    /// The names that someone who wrote this one may have meant.
    pub fn suggest(&self, name: &str) -> Vec<&ByteString> {
        let name = name[..name.floor_char_boundary(128)].to_lowercase();
        let likeness = |other: &str| {
            let other = other[..other.floor_char_boundary(128)].to_lowercase();
            strsim::normalized_damerau_levenshtein(&name, &other)
        };
        let score = |Names { listed, bare }: &Names| {
            let likeness = likeness(listed).max(likeness(bare));
            if likeness < LEAST_LIKENESS { 0.0 } else { likeness as f32 }
        };
        self.best(self.tools.iter().map(score).collect(), SUGGESTIONS)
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

/// Spreads scores from 0 for `least` to 1 for the best, so that two rankings can be added.
fn rescale(scores: &mut [f32], least: f32) {
    let range = scores.iter().copied().fold(least, f32::max) - least;
    if range > 0.0 {
        scores.iter_mut().for_each(|score| *score = (*score - least) / range);
    }
}
