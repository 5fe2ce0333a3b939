//! Translates OpenAI's embeddings and image requests for Gemini, and its replies back.

use base64::prelude::{BASE64_STANDARD, Engine};
use greenroom_protocol::{Json, Object};

use super::json::{Document, Lazy, Node, Value, array};
use super::members::{Lenient, nonempty};
use super::params::Params;
use super::usage::ReportedUsage;
use super::{ApiFormat, InvalidParameter, InvalidResponse, ResponseMeta, UsageMeter};

/// The aspect ratios that Gemini draws, as width and height.
const ASPECTS: [(u32, u32); 10] =
    [(1, 1), (4, 3), (3, 4), (16, 9), (9, 16), (3, 2), (2, 3), (5, 4), (4, 5), (21, 9)];
/// Imagen draws only this many of them, from the start.
const IMAGEN_ASPECTS: usize = 5;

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
    let tokens = ReportedUsage::gemini(&reply.child("usageMetadata"))
        .map_or_else(estimate, |usage| usage.tokens)
        .input;
    Ok(object! {
        "object": "list",
        "data": data.ok_or(MISSING)?,
        "model": &*meta.model,
        "usage": object! { "prompt_tokens": tokens, "total_tokens": tokens },
    })
}

/// Returns the method by which a model of Google's draws. Only Imagen has `predict`.
pub fn images_method(model: &str) -> &'static str {
    if model.starts_with("imagen") { "predict" } else { "generateContent" }
}

/// Translates an image request into the body for `:predict`.
pub fn images_request(body: &Object) -> Result<Json, InvalidParameter> {
    images_request_for(body, "imagen")
}

/// Translates an image request into the body for the model's [method](images_method).
pub fn images_request_for(body: &Object, model: &str) -> Result<Json, InvalidParameter> {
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
    let is_imagen = images_method(model) == "predict";
    let aspects = if is_imagen { &ASPECTS[..IMAGEN_ASPECTS] } else { &ASPECTS };
    let aspect =
        size.map(|size| nearest_aspect(&size, aspects).ok_or_else(wrong_size)).transpose()?;
    if !is_imagen {
        if params.positive("n")?.is_some_and(|count| count > 1) {
            return Err(
                params.reject("n", "must be 1, since this model draws one image for each request")
            );
        }
        let prompt = object! { "text": params.required_string("prompt")? };
        return Ok(object! {
            "contents": vec![object! { "role": "user", "parts": vec![prompt] }],
            "generationConfig": object! {
                "responseModalities": vec![Json::of("TEXT"), Json::of("IMAGE")],
                "imageConfig": aspect.map(|aspect| object! { "aspectRatio": aspect }),
            },
        });
    }
    Ok(object! {
        "instances": vec![object! { "prompt": params.required_string("prompt")? }],
        "parameters": object! {
            "sampleCount": params.positive("n")?.unwrap_or(1),
            "aspectRatio": aspect,
        },
    })
}

fn nearest_aspect(size: &str, aspects: &[(u32, u32)]) -> Option<String> {
    let side = |text: &str| text.parse::<u32>().ok().filter(|pixels| *pixels > 0);
    let log_ratio = |(width, height): (u32, u32)| (f64::from(width) / f64::from(height)).ln();
    let (width, height) = size.split_once('x')?;
    let wanted = log_ratio((side(width)?, side(height)?));
    let distance = |aspect: &(u32, u32)| (log_ratio(*aspect) - wanted).abs();
    let (width, height) = aspects.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
    Some(format!("{width}:{height}"))
}

/// Translates Gemini's images, or Imagen's predictions, into OpenAI's format.
pub fn images_response(reply: &Json, meta: &ResponseMeta) -> Result<Json, InvalidResponse> {
    const MISSING: InvalidResponse =
        InvalidResponse("the reply holds no image; a safety filter may have withheld it");
    let document = Document::of(reply.text()).ok_or(MISSING)?;
    let reply = document.root();
    let parts =
        reply.get("candidates").items().flat_map(|it| it.get("content").get("parts").items());
    // A model that thinks shows its drafts too.
    let drawn =
        parts.filter(|part| !part.get("thought").is_true()).map(|part| part.get("inlineData"));
    let images = drawn.chain(reply.get("predictions").items());
    let data = |image: Node<'_>| image.get("data").or(image.get("bytesBase64Encoded")).is_string();
    let images: Vec<_> = images.filter(|image| data(*image)).collect();
    let format = images.first().ok_or(MISSING)?.get("mimeType").word().strip_prefix("image/");
    let usage = ReportedUsage::gemini(&reply.get("usageMetadata").to_object());
    let answer = obj! {
        "created": meta.created,
        "data": array(|out| {
            for image in &images {
                out.item(obj! { "b64_json": image.get("data").or(image.get("bytesBase64Encoded")) });
            }
        }),
        "output_format": format.filter(|format| matches!(*format, "png" | "jpeg" | "webp")),
        "usage": usage.map(|usage| Lazy(move |out| {
            let details = obj! { "text_tokens": usage.prompt(), "image_tokens": 0_u64 };
            let usage = obj! {
                "input_tokens": usage.prompt(),
                "input_tokens_details": details,
                "output_tokens": usage.tokens.output,
                "total_tokens": usage.total(),
            };
            usage.write(out);
        })),
    };
    Ok(answer.into_json())
}
