//! Reads the settings that say where in a cloud a provider's models are.

use url::Url;

use super::error::Result;
use super::field::Field;
use super::pattern::{self, Pattern};
use super::section::Section;

/// The place where a provider's models run, which decides its URLs and the framing of its streams.
#[derive(Clone, PartialEq)]
pub enum PlatformSpec {
    /// It is the vendor's own service, or a server that has the same paths.
    Vendor,
    Azure {
        /// The `api-version` to send. Without a dated one, requests go to Azure's `v1` API.
        api_version: Option<String>,
    },
    Bedrock {
        region: String,
        /// The models that are Claude although their ids do not say so.
        claude_models: Vec<Pattern>,
    },
    Vertex {
        project: String,
        location: String,
    },
}

impl PlatformSpec {
    /// Whether this cloud serves the model in Anthropic's format.
    pub fn is_claude(&self, model: &str) -> bool {
        match self {
            Self::Vendor | Self::Azure { .. } => false,
            // This is also true of an inference profile, and of the ARN of one or of a model.
            Self::Bedrock { claude_models, .. } => {
                model.contains("anthropic.claude")
                    || claude_models.iter().any(|glob| glob.matches(model))
            }
            Self::Vertex { .. } => {
                model.rsplit('/').next().is_some_and(|id| id.starts_with("claude"))
            }
        }
    }

    /// Returns the cloud's public address, if its settings decide that.
    pub(super) fn default_url(&self) -> Option<Url> {
        let host = match self {
            Self::Vendor | Self::Azure { .. } => return None,
            Self::Bedrock { region, .. } if region.starts_with("eusc-") => {
                format!("bedrock-runtime.{region}.amazonaws.eu")
            }
            Self::Bedrock { region, .. } => format!("bedrock-runtime.{region}.amazonaws.com"),
            Self::Vertex { location, .. } => match location.as_str() {
                "global" => "aiplatform.googleapis.com".into(),
                "us" | "eu" => format!("aiplatform.{location}.rep.googleapis.com"),
                _ => format!("{location}-aiplatform.googleapis.com"),
            },
        };
        format!("https://{host}").parse().ok()
    }
}

/// Reads the settings of an `azure` provider.
pub fn azure(section: &Section) -> Result<PlatformSpec> {
    let api_version = section.get("apiVersion", |field| name(field, "2025-04-01-preview", "-"))?;
    Ok(PlatformSpec::Azure { api_version })
}

/// Reads the settings of a `bedrock` provider.
pub fn bedrock(entry: Field, section: &Section) -> Result<PlatformSpec> {
    let globs = |field: Field| field.list(|item| pattern::read(item, &item.word()?));
    Ok(PlatformSpec::Bedrock {
        region: required(entry, section, "region", "us-east-1", "-")?,
        claude_models: section.get("claudeModels", globs)?.unwrap_or_default(),
    })
}

/// Reads the settings of a `vertex` provider.
pub fn vertex(entry: Field, section: &Section) -> Result<PlatformSpec> {
    Ok(PlatformSpec::Vertex {
        // An old project's id starts with its domain, as in `example.com:my-project`.
        project: required(entry, section, "project", "my-project", "-.:")?,
        location: required(entry, section, "location", "global or us-east5", "-")?,
    })
}

/// Reads a name that must be given. A lenient load that lacks its variable gets a stand-in.
fn required(
    entry: Field,
    section: &Section,
    key: &str,
    example: &str,
    marks: &str,
) -> Result<String> {
    if section.field(key).is_none() {
        return Err(entry.error(format!("needs a `{key}`, such as {example}")));
    }
    let read = section.get_or_skip(key, |field| name(field, example, marks))?;
    Ok(read.unwrap_or_else(|| "unknown".into()))
}

/// Reads a name that becomes part of a URL. Beside lowercase letters and digits, it may have `marks`.
fn name(field: Field, example: &str, marks: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let name = field.word()?;
    if name.starts_with(is_plain) && name.chars().all(|it| is_plain(it) || marks.contains(it)) {
        return Ok(name);
    }
    Err(field.error(format!("must be an id in lowercase, such as {example}")))
}
