//! Decides what becomes of a parameter that the provider lacks: it is dropped and named, or the
//! request is refused.

use crate::InvalidParameter;
use crate::json::Node;

/// The limit on the names in one header.
const MAX_DROPPED: usize = 24;
const MAX_NAME_BYTES: usize = 64;

/// A parameter of the middle form that some provider lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parameter {
    Messages,
    MaxTokens,
    Choices,
    Stop,
    Temperature,
    TopP,
    TopK,
    Seed,
    FrequencyPenalty,
    PresencePenalty,
    Reasoning,
    /// Anthropic's own `thinking` in a chat request.
    Thinking,
    Verbosity,
    Format,
    Tools,
    ToolChoice,
    OneCall,
    CacheMarkers,
    CacheKey,
    User,
}

/// How the client's API regards a parameter. Each holds its name there.
pub enum Need {
    /// It changes what the answer means, so the request is refused without it.
    Required(&'static str),
    /// The API's agents send it by themselves, and do as well without it.
    Hint(&'static str),
}

/// Collects what one translation drops, and the first thing that it must refuse.
pub struct Losses {
    need: fn(Parameter) -> Need,
    dropped: Vec<String>,
    refusal: Option<InvalidParameter>,
}

impl Losses {
    pub fn new(need: fn(Parameter) -> Need) -> Self {
        Self { need, dropped: Vec::new(), refusal: None }
    }

    /// Notes that something was dropped. The name may be the client's, so it is made safe for a header.
    pub fn drop_named(&mut self, name: &str) {
        let is_safe = |letter: &char| letter.is_ascii_alphanumeric() || "_.-".contains(*letter);
        let name: String = name.chars().filter(is_safe).take(MAX_NAME_BYTES).collect();
        if !name.is_empty() && self.dropped.len() < MAX_DROPPED && !self.dropped.contains(&name) {
            self.dropped.push(name);
        }
    }

    /// Notes that a parameter was dropped, even if the client's API requires it.
    pub fn drop_parameter(&mut self, parameter: Parameter) {
        let (Need::Required(name) | Need::Hint(name)) = (self.need)(parameter);
        self.drop_named(name);
    }

    /// Notes that those of an object's members that are among `keys` were dropped.
    pub fn drop_members(&mut self, object: Node, keys: &[&str]) {
        for member in keys.iter().map(|key| object.get(key)).filter(|member| !member.is_empty()) {
            self.drop_named(&member.path());
        }
    }

    /// Notes that the provider lacks a parameter, if the request `is_set` to use it.
    pub fn lacks(&mut self, parameter: Parameter, is_set: bool) {
        if is_set {
            self.conflict(parameter, InvalidParameter::UNSUPPORTED);
        }
    }

    /// Notes that the provider cannot be held to one call. If the client insists on that, it is
    /// given only the first.
    pub fn lacks_one_call(&mut self, is_set: bool) {
        self.lacks(Parameter::OneCall, is_set && self.is_hint(Parameter::OneCall));
    }

    /// Returns the value if the provider `has` the parameter. Otherwise it notes the lack.
    pub fn keep_if<T>(&mut self, has: bool, parameter: Parameter, value: Option<T>) -> Option<T> {
        self.lacks(parameter, !has && value.is_some());
        value.filter(|_| has)
    }

    /// Notes that a parameter cannot be sent, for a reason that follows its name in a refusal.
    pub fn conflict(&mut self, parameter: Parameter, problem: &str) {
        match (self.need)(parameter) {
            Need::Hint(name) => self.drop_named(name),
            Need::Required(name) => self.refuse(|| InvalidParameter::new(name, problem)),
        }
    }

    /// Returns true if the request can do without a parameter.
    pub fn is_hint(&self, parameter: Parameter) -> bool {
        matches!((self.need)(parameter), Need::Hint(_))
    }

    /// Makes the error for a parameter, under its name in the client's API.
    pub fn reject(&self, parameter: Parameter, problem: &str) -> InvalidParameter {
        let (Need::Required(name) | Need::Hint(name)) = (self.need)(parameter);
        InvalidParameter::new(name, problem)
    }

    /// Refuses the request. Only the first error is made.
    pub fn refuse(&mut self, error: impl FnOnce() -> InvalidParameter) {
        self.refusal.get_or_insert_with(error);
    }

    /// Returns the names of what was dropped, or the refusal.
    pub fn finish(self) -> Result<Vec<String>, InvalidParameter> {
        self.refusal.map_or(Ok(self.dropped), Err)
    }
}
