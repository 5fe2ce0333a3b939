//! Translates OpenAI's embeddings and image requests for Gemini, and its replies back.

use base64::prelude::{BASE64_STANDARD, Engine};
use greenroom_protocol::{Json, Object};

use super::members::{Lenient, nonempty};
use super::params::Params;
use super::usage::ReportedUsage;
use super::{ApiFormat, InvalidParameter, InvalidResponse, ResponseMeta, UsageMeter};

/// The aspect ratios that Imagen draws, as width and height.
const ASPECTS: [(u32, u32); 5] = [(1, 1), (4, 3), (3, 4), (16, 9), (9, 16)];

/// Translates an embeddings request into the body for `:batchEmbedContents`.
pub fn embeddings_request(body: &Object, model: &str) -> Result<Json, InvalidParameter> {
    let params = Params::root(body);
    params.allow_only(
        &["model", "input", "dimensions", "user"],
        &[("encoding_format", r#""float""#), ("encoding_format", r#""base64""#)],
    )?;
    let dimensions = params.positive("dimensions")?;
    let request = |text: Json| {
        object! {
            "model": format!("models/{model}"),
            "content": object! { "parts": vec![object! { "text": text }] },
            "outputDimensionality": dimensions,
        }
    };
    let requests = nonempty(params.strings("input")?.into_iter().map(request).collect());
    Ok(object! { "requests": requests.ok_or_else(|| params.reject("input", "is required"))? })
}

/// Translates Gemini's reply to an embeddings `request` into OpenAI's format.
pub fn embeddings_response(
    reply: &Json,
    request: &Object,
    meta: &ResponseMeta,
) -> Result<Json, InvalidResponse> {
    const MISSING: InvalidResponse = InvalidResponse("the reply lacks an embedding for some input");
    let reply = reply.object().ok_or(MISSING)?;
    let input = request.get("input").unwrap_or(&Json::NULL).clone();
    let embeddings = reply.children("embeddings");
    if embeddings.len() != input.items().map_or(1, |inputs| inputs.len()) {
        return Err(MISSING);
    }
    let packed = request.text("encoding_format") == "base64";
    let entry = |(index, embedding): (usize, &Object)| {
        let values = embedding.get("values")?;
        let bytes = values.decode::<Vec<f32>>()?.into_iter().flat_map(f32::to_le_bytes);
        let vector = if packed {
            Json::of(&BASE64_STANDARD.encode(bytes.collect::<Vec<u8>>()))
        } else {
            values.compact()
        };
        Some(object! { "object": "embedding", "index": index, "embedding": vector })
    };
    let data: Option<Vec<Json>> = embeddings.iter().enumerate().map(entry).collect();
    let estimate = || UsageMeter::new(ApiFormat::Gemini, input.text().as_bytes()).tokens().0;
    let tokens = ReportedUsage::gemini(&reply).map_or_else(estimate, |usage| usage.tokens).input;
    Ok(object! {
        "object": "list",
        "data": data.ok_or(MISSING)?,
        "model": &*meta.model,
        "usage": object! { "prompt_tokens": tokens, "total_tokens": tokens },
    })
}

/// Translates an image request into the body for `:predict`.
pub fn images_request(body: &Object) -> Result<Json, InvalidParameter> {
    let params = Params::root(body);
    params.allow_only(
        &["model", "prompt", "n", "size", "user", "safety_identifier"],
        &[
            ("response_format", r#""b64_json""#),
            ("output_format", r#""png""#),
            ("output_compression", "100"),
            ("quality", r#""auto""#),
            ("quality", r#""standard""#),
            ("style", r#""vivid""#),
            ("background", r#""auto""#),
            ("background", r#""opaque""#),
            ("moderation", r#""auto""#),
            ("partial_images", "0"),
            ("stream", "false"),
        ],
    )?;
    let wrong_size = || params.reject("size", "must be `auto`, or WIDTHxHEIGHT as in 1024x1024");
    let size = params.string("size")?.filter(|size| size != "auto");
    let aspect = size.map(|size| nearest_aspect(&size).ok_or_else(wrong_size)).transpose()?;
    Ok(object! {
        "instances": vec![object! { "prompt": params.required_string("prompt")? }],
        "parameters": object! {
            "sampleCount": params.positive("n")?.unwrap_or(1),
            "aspectRatio": aspect,
        },
    })
}

fn nearest_aspect(size: &str) -> Option<String> {
    let side = |text: &str| text.parse::<u32>().ok().filter(|pixels| *pixels > 0);
    let log_ratio = |(width, height): (u32, u32)| (f64::from(width) / f64::from(height)).ln();
    let (width, height) = size.split_once('x')?;
    let wanted = log_ratio((side(width)?, side(height)?));
    let distance = |aspect: &(u32, u32)| (log_ratio(*aspect) - wanted).abs();
    let (width, height) = ASPECTS.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
    Some(format!("{width}:{height}"))
}

/// Translates Imagen's predictions into OpenAI's format.
pub fn images_response(reply: &Json, meta: &ResponseMeta) -> Result<Json, InvalidResponse> {
    let predictions = reply.object().unwrap_or_default().children("predictions");
    let image = |prediction: &Object| {
        Some(object! { "b64_json": prediction.string("bytesBase64Encoded")? })
    };
    let data = nonempty(predictions.iter().filter_map(image).collect())
        .ok_or(InvalidResponse("the reply holds no image; a safety filter may have withheld it"))?;
    Ok(object! { "created": meta.created, "data": data })
}
