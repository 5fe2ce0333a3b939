//! Translates Gemini's embeddings for Vertex, which nests their settings, and serves its older models
//! through `:predict`.

use greenroom_protocol::{Json, Object};

use crate::platform::error::{SendError, invalid};

/// The settings of an input, each in both of its spellings.
const SETTINGS: [(&str, &str); 3] = [
    ("taskType", "task_type"),
    ("title", "title"),
    ("outputDimensionality", "output_dimensionality"),
];

fn settings(input: &Object) -> Object {
    let nested = input.object("embedContentConfig").unwrap_or_default();
    SETTINGS.iter().fold(nested, |settings, (name, other)| {
        settings.with_some(name, input.get(name).or(input.get(other)).cloned())
    })
}

fn gemini_input(input: &Object) -> Json {
    let settings = Some(settings(input)).filter(|it| !it.is_empty()).map(|it| it.to_json());
    let content = input.get("content").cloned();
    Object::default()
        .with_some("content", content)
        .with_some("embedContentConfig", settings)
        .to_json()
}

fn instance(input: &Object) -> Result<Json, SendError> {
    let parts = input.object("content").and_then(|it| it.get("parts")?.items());
    let texts = parts.and_then(|parts| {
        parts
            .iter()
            .map(|it| Some(it.at(&["text"])?.string()?.to_string()))
            .collect::<Option<Vec<_>>>()
    });
    let texts = texts.ok_or_else(|| invalid("content", "must be text for this model"))?;
    let settings = settings(input);
    Ok(Object::default()
        .with("content", Json::of(&texts.join("\n")))
        .with_some("task_type", settings.get("taskType").cloned())
        .with_some("title", settings.get("title").cloned())
        .to_json())
}

/// Returns the method and the body for a request to `:batchEmbedContents` or to `:embedContent`.
pub fn request(
    model: &str,
    body: Object,
    is_batch: bool,
) -> Result<(&'static str, Json), SendError> {
    let listed =
        || body.get("requests")?.items()?.iter().map(Json::object).collect::<Option<Vec<_>>>();
    let inputs = if is_batch { listed().unwrap_or_default() } else { vec![body.clone()] };
    let under = |key, items: Vec<Json>| Object::default().with(key, Json::array(&items));
    match (&inputs[..], model.contains("gemini")) {
        ([], _) => Err(invalid("requests", "must be a list of requests")),
        ([only], true) => Ok(("embedContent", gemini_input(only))),
        (_, true) => Ok((
            "batchEmbedContents",
            under("requests", inputs.iter().map(gemini_input).collect()).to_json(),
        )),
        ([first, ..], false) => {
            let size = |input: &Object| settings(input).get("outputDimensionality").cloned();
            if inputs.iter().any(|input| size(input) != size(first)) {
                return Err(invalid(
                    "outputDimensionality",
                    "must be the same in all requests for this model",
                ));
            }
            let parameters =
                size(first).map(|it| Object::default().with("outputDimensionality", it).to_json());
            let instances = inputs.iter().map(instance).collect::<Result<_, _>>()?;
            Ok((
                "predict",
                under("instances", instances).with_some("parameters", parameters).to_json(),
            ))
        }
    }
}

/// Returns any of Vertex's three answers as Gemini's answer to a batch, or to a single input.
pub fn answer(answer: Object, is_batch: bool) -> Option<Json> {
    let (embeddings, usage) = match answer.get("predictions").and_then(Json::items) {
        Some(predictions) => {
            let values = |it: &Json| {
                Some(Object::default().with("values", it.at(&["embeddings", "values"])?).to_json())
            };
            let count =
                |it: &Json| it.at(&["embeddings", "statistics", "token_count"])?.decode::<f64>();
            let tokens = predictions.iter().map(count).sum::<Option<f64>>().map(|it| it as u64);
            let usage = tokens.map(|it| {
                Json::of(&serde_json::json!({"promptTokenCount": it, "totalTokenCount": it}))
            });
            (predictions.iter().map(values).collect::<Option<_>>()?, usage)
        }
        None => {
            let single = answer.get("embedding").map(|it| vec![it.clone()]);
            (
                single.or_else(|| answer.get("embeddings")?.items())?,
                answer.get("usageMetadata").cloned(),
            )
        }
    };
    let shaped = match is_batch {
        true => Object::default().with("embeddings", Json::array(&embeddings)),
        false => Object::default().with("embedding", embeddings.first()?.clone()),
    };
    Some(shaped.with_some("usageMetadata", usage).to_json())
}
