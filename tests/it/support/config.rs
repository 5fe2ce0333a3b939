//! Provides pieces of a config, which tests write as JSON.

use serde_json::{Value, json};

/// Returns the API key of a test user.
pub fn key_of(user: &str) -> String {
    format!("key-of-{user}-0123456789abcdef0123456789abcdef")
}

/// Returns an entry of `users`. `Gateway::user` knows its key.
pub fn user(name: &str, group: &str) -> Value {
    json!({"name": name, "group": group, "apiKey": key_of(name)})
}

/// An extension that merges JSON values.
pub trait With {
    /// Adds `more`. Objects merge at every depth, and anything else is replaced.
    fn with(self, more: Value) -> Value;
}

impl With for Value {
    fn with(self, more: Value) -> Value {
        match (self, more) {
            (Value::Object(mut fields), Value::Object(more)) => {
                for (key, value) in more {
                    let field = fields.entry(key).or_insert(Value::Null);
                    *field = field.take().with(value);
                }
                Value::Object(fields)
            }
            (_, more) => more,
        }
    }
}
