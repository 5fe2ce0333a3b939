//! Follows a provider's list of models from page to page. The caller does the fetching.

use bytes::Bytes;
use greenroom_llm_format::{ApiFormat, models};
use greenroom_net::CallError;
use greenroom_protocol::Json;
use url::form_urlencoded::Serializer;

use crate::wire;

const MAX_PAGES: usize = 50;
/// The limit on all the pages of a list together.
pub const MAX_LIST_BYTES: usize = 16 << 20;

/// The position in a provider's list of models.
pub struct Pager {
    format: ApiFormat,
    query: Option<String>,
    pages_read: usize,
    bytes_read: usize,
}

/// One page of a list, with the bare ids of its models.
pub struct Page {
    pub body: Json,
    pub ids: Vec<String>,
}

impl Pager {
    /// Starts at the page that this query asks for.
    pub fn new(format: ApiFormat, first_query: String) -> Self {
        Self { format, query: Some(first_query), pages_read: 0, bytes_read: 0 }
    }

    /// Returns the query for the next page, or None after the last.
    pub fn query(&self) -> Option<&str> {
        self.query.as_deref().filter(|_| self.pages_read < MAX_PAGES)
    }

    /// Reads a page, and moves on to the next.
    pub fn read(&mut self, body: Bytes) -> Result<Page, CallError> {
        self.bytes_read += body.len();
        if self.bytes_read > MAX_LIST_BYTES {
            return Err(CallError::TooLarge(MAX_LIST_BYTES));
        }
        let body = wire::parse_json(body)?;
        let (ids, next) =
            models::page(self.format, &body).map_err(|why| CallError::InvalidResponse(why.0))?;
        let next = next.map(|pair| Serializer::new(String::new()).extend_pairs([pair]).finish());
        // A provider that ignores the cursor gives the same one again.
        self.query = next.filter(|next| Some(next) != self.query.as_ref());
        self.pages_read += 1;
        Ok(Page { body, ids })
    }
}
