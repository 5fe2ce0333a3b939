//! Follows a provider's list of models from page to page. The caller does the fetching.

use bytes::Bytes;
use greenroom_actors::CallError;
use greenroom_protocol::Json;
use greenroom_protocol::llm::{Dialect, models};
use url::form_urlencoded::Serializer;

const MOST_PAGES: usize = 50;
/// Of all the pages together.
pub const LARGEST_LIST: usize = 16 << 20;

pub struct Pager {
    dialect: Dialect,
    query: Option<String>,
    pages_read: usize,
    bytes_read: usize,
}

pub struct Page {
    pub body: Json,
    pub ids: Vec<String>,
}

impl Pager {
    pub fn new(dialect: Dialect, first_query: String) -> Self {
        Self { dialect, query: Some(first_query), pages_read: 0, bytes_read: 0 }
    }

    /// What asks for the next page, while there is one.
    pub fn query(&self) -> Option<&str> {
        self.query.as_deref().filter(|_| self.pages_read < MOST_PAGES)
    }

    pub fn read(&mut self, body: Bytes) -> Result<Page, CallError> {
        self.bytes_read += body.len();
        if self.bytes_read > LARGEST_LIST {
            return Err(CallError::TooLarge(LARGEST_LIST));
        }
        let body = super::provider::json(body)?;
        let (ids, next) =
            models::page(self.dialect, &body).map_err(|why| CallError::Garbled(why.0))?;
        let next = next.map(|pair| Serializer::new(String::new()).extend_pairs([pair]).finish());
        // A provider that ignores the cursor gives the same one again.
        self.query = next.filter(|next| Some(next) != self.query.as_ref());
        self.pages_read += 1;
        Ok(Page { body, ids })
    }
}
