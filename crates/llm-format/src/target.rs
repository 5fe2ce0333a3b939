//! Names the model APIs, and the provider and model to which a request goes.

use crate::{Adjustments, ApiFormat};

/// An API for conversations with a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    /// OpenAI's chat completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's messages.
    Messages,
    /// Gemini's `generateContent`.
    Gemini,
    /// Bedrock's Converse, which only providers speak.
    Converse,
}

impl Api {
    /// Returns the format of the API's errors, lists and other routes.
    pub fn format(self) -> ApiFormat {
        match self {
            Self::Chat | Self::Responses | Self::Converse => ApiFormat::OpenAi,
            Self::Messages => ApiFormat::Anthropic,
            Self::Gemini => ApiFormat::Gemini,
        }
    }

    /// Returns bytes that keep an idle stream open. The API's SDKs pass over them, also before the
    /// first event.
    pub fn keep_alive(self) -> &'static [u8] {
        match self {
            Self::Chat | Self::Responses | Self::Converse => b": keep-alive\n\n",
            Self::Messages => b"event: ping\ndata: {\"type\":\"ping\"}\n\n",
            // Google's SDKs take a comment for the start of an error.
            Self::Gemini => b"\n",
        }
    }
}

/// The model to which a request goes.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub api: Api,
    /// The provider's own id for the model.
    pub model: &'a str,
    /// The provider's name in the config. Signatures are marked with it, and go back only to it.
    pub provider: &'a str,
    pub adjustments: Adjustments,
}

/// A model's major and minor version.
pub type Version = (u8, u8);

impl Target<'_> {
    /// Returns the version in the model's name, if that is of this family: `claude-3-5-haiku-20241022`,
    /// `claude-opus-5` and `gemini-2.5-pro` all have one.
    pub(crate) fn version(&self, family: &str) -> Option<Version> {
        let (_, name) = self.model.split_once(family)?;
        let mut numbers = name
            .split(['-', '.', '@', ':'])
            .map(|word| word.trim_end_matches('o').parse().ok())
            .skip_while(Option::is_none);
        Some((numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }
}
