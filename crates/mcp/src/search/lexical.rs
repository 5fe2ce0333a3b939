//! Ranks tools by the words that they share with a query: BM25 for each part of a tool, added up.
//! A synonym counts too, for less.

use std::sync::LazyLock;

use bm25::{Embedder, EmbedderBuilder, Tokenizer};
use foldhash::HashMap;
use heck::ToSnakeCase;
use rust_stemmers::{Algorithm, Stemmer};

use super::{Document, rescale};

type Field = fn(&Document) -> &str;

/// The parts of a tool that are searched, each with its weight.
const FIELDS: [(Field, f32); 3] =
    [(|it| &it.name, 1.0), (|it| &it.description, 1.0), (|it| &it.parameters, 0.3)];

/// These words are rare in definitions and common in requests, so they would count for much and
/// mean nothing.
const STOP_WORDS: &str = "a about an and any are as at be been but by can could did do does for from \
    had has have how i if in into is it its me my of on or our please s should so some that the \
    their them there these they this those to us was we were what when where which who will with \
    would you your";

/// A synonym counts for this share of what the query's own word would.
const SYNONYMS_WEIGHT: f32 = 0.8;

/// Maps each stem to the stems that it shares a group with.
static SYNONYMS: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut synonyms: HashMap<String, Vec<String>> = HashMap::default();
    let groups = include_str!("synonyms.txt").lines().filter(|line| !line.starts_with('#'));
    for group in groups.map(stems) {
        for stem in &group {
            let others = group.iter().filter(|other| *other != stem).cloned();
            synonyms.entry(stem.clone()).or_default().extend(others);
        }
    }
    synonyms
});

/// Returns the stems of a text's words. `getFileInfo` gives those of its parts too.
fn stems(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let mut stems = Vec::new();
    let mut add = |word: &str| {
        if !is_stop_word(word) {
            stems.push(stemmer.stem(word).into_owned());
        }
    };
    for word in text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty()) {
        add(&word.to_lowercase());
        if word.chars().skip(1).any(char::is_uppercase) {
            let parts = word.to_snake_case();
            if parts.contains('_') {
                parts.split('_').for_each(&mut add);
            }
        }
    }
    stems
}

fn is_stop_word(word: &str) -> bool {
    static ALL: LazyLock<foldhash::HashSet<&str>> =
        LazyLock::new(|| STOP_WORDS.split(' ').collect());
    ALL.contains(word)
}

struct Stems;

impl Tokenizer for Stems {
    fn tokenize(&self, text: &str) -> Vec<String> {
        stems(text)
    }
}

/// Uses a stem as its own key. The library's keys are weak hashes, which would match unrelated
/// words.
struct Stem;

impl bm25::TokenEmbedder for Stem {
    type EmbeddingSpace = String;

    fn embed(stem: &str) -> String {
        stem.into()
    }
}

/// An index of the words in one view's tools.
pub struct LexicalIndex {
    tools: usize,
    /// Maps each stem to the tools that have it, and its weight in each. The library's own scorer
    /// reads through every matching tool for every word, which is too slow for thousands.
    postings: HashMap<String, Vec<(usize, f32)>>,
}

impl LexicalIndex {
    /// Indexes these tools.
    pub fn new(documents: &[Document]) -> Self {
        let embedders: [Embedder<Stem, Stems>; 3] = FIELDS.map(|(field, _)| {
            let corpus: Vec<&str> = documents.iter().map(field).collect();
            EmbedderBuilder::with_tokenizer_and_fit_to_corpus(Stems, &corpus).build()
        });
        let mut postings: HashMap<String, Vec<(usize, f32)>> = HashMap::default();
        for (tool, document) in documents.iter().enumerate() {
            for ((field, weight), embedder) in FIELDS.iter().zip(&embedders) {
                let terms = embedder.embed(field(document)).0.into_iter();
                let distinct: HashMap<_, _> = terms.map(|term| (term.index, term.value)).collect();
                for (stem, value) in distinct {
                    let tools = postings.entry(stem).or_default();
                    match tools.last_mut() {
                        Some((last, sum)) if *last == tool => *sum += weight * value,
                        _ => tools.push((tool, weight * value)),
                    }
                }
            }
        }
        Self { tools: documents.len(), postings }
    }

    /// Returns a score for each tool, from 0 for no shared word to 1.
    pub fn scores(&self, query: &str) -> Vec<f32> {
        let mut query_terms = stems(query);
        query_terms.sort();
        query_terms.dedup();
        let mut scores = vec![0.0; self.tools];
        // A word counts once for a tool, by its best match, however many synonyms the tool has.
        let mut best = vec![0.0_f32; self.tools];
        for stem in &query_terms {
            let own = self.idf(stem);
            // The cap keeps a rare synonym from outranking the word itself.
            let weaker = |other| (other, SYNONYMS_WEIGHT * self.idf(other).min(own));
            let synonyms = SYNONYMS.get(stem).into_iter().flatten().map(String::as_str).map(weaker);
            for (stem, worth) in synonyms.chain([(stem.as_str(), own)]) {
                for &(tool, weight) in self.tools_with(stem) {
                    best[tool] = best[tool].max(worth * weight);
                }
            }
            scores.iter_mut().zip(&mut best).for_each(|(score, it)| *score += std::mem::take(it));
        }
        rescale(&mut scores, 0.0);
        scores
    }

    fn tools_with(&self, stem: &str) -> &[(usize, f32)] {
        self.postings.get(stem).map_or(&[], Vec::as_slice)
    }

    fn idf(&self, stem: &str) -> f32 {
        let with = self.tools_with(stem).len();
        (((self.tools - with) as f32 + 0.5) / (with as f32 + 0.5)).ln_1p()
    }
}
