//! Translates OpenAI's embeddings for Bedrock, where each maker's models have a format of their own.

use base64::prelude::{BASE64_STANDARD, Engine};
use greenroom_net::CallError;
use greenroom_protocol::{Json, Object};

use crate::platform::error::{SendError, invalid};

/// The most inputs of a call, which is OpenAI's limit.
const MAX_INPUTS: usize = 2048;
const COHERE_BATCH: usize = 96;
const NO_VECTORS: CallError = CallError::InvalidResponse("it lacks an embedding for some input");

/// The answer to one call, as it is put together.
pub struct Embeddings {
    model: String,
    inputs: usize,
    is_packed: bool,
    data: Vec<Json>,
    /// The sum of the tokens, while every answer has told its own.
    tokens: Option<u64>,
}

fn texts(request: &Object) -> Result<Vec<Json>, SendError> {
    let input = request.get("input").ok_or_else(|| invalid("input", "is required"))?;
    let texts = if input.text().starts_with('[') {
        input.items_up_to(MAX_INPUTS)
    } else {
        Some(vec![input.clone()])
    };
    texts
        .filter(|texts| !texts.is_empty() && texts.iter().all(|it| it.text().starts_with('"')))
        .ok_or_else(|| {
            invalid("input", &format!("must be a text, or 1 to {MAX_INPUTS} texts, for this model"))
        })
}

impl Embeddings {
    /// Reads a request, and returns with the empty answer the bodies to send, in order.
    pub fn plan(model: &str, request: &Object) -> Result<(Self, Vec<Json>), SendError> {
        let given = |key: &str| request.get(key).filter(|it| !it.is_null()).cloned();
        let is_cohere = model.contains("cohere.embed");
        let known = ["model", "input", "dimensions", "encoding_format", "user"];
        let is_known = |key: &str| known.contains(&key) || (is_cohere && key == "input_type");
        if let Some((key, _)) =
            request.iter().find(|(key, value)| !is_known(key) && !value.is_null())
        {
            return Err(invalid(key, "cannot be honoured by this model's provider; leave it out"));
        }
        let is_packed = match given("encoding_format").map(|it| it.string()) {
            None => false,
            Some(Some(format)) if format == "float" || format == "base64" => format == "base64",
            Some(_) => return Err(invalid("encoding_format", "must be `float` or `base64`")),
        };
        let texts = texts(request)?;
        let bodies: Vec<Json> = if is_cohere {
            let purpose = given("input_type").unwrap_or(Json::of("search_document"));
            let settings = Object::default()
                .with("input_type", purpose)
                .with_some("output_dimension", given("dimensions"));
            texts
                .chunks(COHERE_BATCH)
                .map(|it| settings.clone().with("texts", Json::array(it)).to_json())
                .collect()
        } else if model.contains("amazon.titan-embed") {
            let settings = Object::default().with_some("dimensions", given("dimensions"));
            texts
                .iter()
                .map(|it| settings.clone().with("inputText", it.clone()).to_json())
                .collect()
        } else {
            return Err(invalid(
                "model",
                "must be one of Titan's or Cohere's embedding models on Bedrock",
            ));
        };
        let answer = Self {
            model: model.into(),
            inputs: texts.len(),
            is_packed,
            data: Vec::new(),
            tokens: Some(0),
        };
        Ok((answer, bodies))
    }

    /// Adds the answer to the next body. `tokens` is the count in its headers.
    pub fn add(&mut self, answer: &Object, tokens: Option<u64>) -> Result<(), CallError> {
        let several = || {
            let all = answer.get("embeddings")?;
            all.items().or_else(|| all.at(&["float"])?.items())
        };
        let vectors = answer.get("embedding").map(|it| vec![it.clone()]).or_else(several);
        for vector in vectors.ok_or(NO_VECTORS)? {
            let values = vector.decode::<Vec<f32>>().ok_or(NO_VECTORS)?;
            let bytes = || values.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<u8>>();
            let entry = Object::default()
                .with("object", Json::of("embedding"))
                .with("index", Json::of(&self.data.len()))
                .with(
                    "embedding",
                    if self.is_packed {
                        Json::of(&BASE64_STANDARD.encode(bytes()))
                    } else {
                        vector
                    },
                );
            self.data.push(entry.to_json());
        }
        let tokens = tokens.or_else(|| answer.get("inputTextTokenCount")?.decode());
        self.tokens = self.tokens.zip(tokens).map(|(sum, more)| sum.saturating_add(more));
        Ok(())
    }

    /// Returns the answer in OpenAI's format, if there is a vector for each input.
    pub fn finish(self) -> Option<Json> {
        let usage = self
            .tokens
            .map(|it| Json::of(&serde_json::json!({"prompt_tokens": it, "total_tokens": it})));
        let answer = Object::default()
            .with("object", Json::of("list"))
            .with("data", Json::array(&self.data))
            .with("model", Json::of(&self.model));
        (self.data.len() == self.inputs).then(|| answer.with_some("usage", usage).to_json())
    }
}
