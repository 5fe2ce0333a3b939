//! Tells a model's family by its id. Converse has one shape for all, but each refuses parts of it.

/// These makers' models take no text in a turn that has tool calls or their results.
const UNMIXED: [&str; 5] = ["ai21.", "cohere.", "meta.", "mistral.", "writer."];

/// A group of models that take the same parts of Converse.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Nova,
    OpenAi,
    /// A turn has either text or tool blocks.
    Unmixed,
    /// The id is the ARN of a profile or a deployment, which does not tell its model.
    Unknown,
    Other,
}

impl Family {
    /// Reads the id of a model or an inference profile, or the ARN of either.
    pub fn of(model: &str) -> Self {
        match model.rsplit('/').next().unwrap_or_default() {
            id if id.contains("amazon.nova") => Self::Nova,
            id if id.contains("openai.") => Self::OpenAi,
            id if UNMIXED.iter().any(|maker| id.contains(maker)) => Self::Unmixed,
            id if !id.contains('.') => Self::Unknown,
            _ => Self::Other,
        }
    }

    /// Returns true if a request may mark what is to be cached. An unknown model is tried.
    pub fn may_cache(self) -> bool {
        matches!(self, Self::Nova | Self::Unknown)
    }

    /// Returns true if a tool's result may have a status and media.
    pub fn has_rich_results(self) -> bool {
        self == Self::Nova
    }
}
