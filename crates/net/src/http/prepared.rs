//! Posts JSON to one place again and again. Building a request's head is a tenth of the cost of a
//! call, so each thread keeps the one that it used last.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::ops::Deref;
use std::time::SystemTime;

use awc::http::Method;
use awc::http::header::{CONTENT_TYPE, DATE, HeaderMap, HeaderValue, HttpDate};
use awc::{FrozenClientRequest, SendClientRequest};
use bytes::Bytes;
use greenroom_util::clock::unix_millis;
use greenroom_util::next_id;

use super::Target;
use crate::CallError;

/// A target whose POST requests reuse a cached head.
pub struct PreparedPost {
    target: Target,
    serial: u64,
}

#[derive(Default)]
struct Heads {
    /// The second that the `Date` header of the cached heads shows.
    second: u64,
    /// The cached heads, each with its location, by the serial of their [`PreparedPost`].
    kept: foldhash::HashMap<u64, (Option<String>, FrozenClientRequest)>,
}

thread_local! {
    static HEADS: RefCell<Heads> = RefCell::default();
}

/// Drops this thread's cached heads, since each keeps its pool alive.
pub(super) fn forget_heads() {
    HEADS.with_borrow_mut(|heads| heads.kept.clear());
}

impl From<Target> for PreparedPost {
    fn from(target: Target) -> Self {
        Self { target, serial: next_id() }
    }
}

impl Deref for PreparedPost {
    type Target = Target;

    fn deref(&self) -> &Target {
        &self.target
    }
}

impl PreparedPost {
    /// Posts a JSON body. `location` is as for [`Target::request_at`]. `extra` headers replace the
    /// target's own.
    pub fn post(
        &self,
        location: Option<&str>,
        extra: HeaderMap,
        body: Bytes,
    ) -> Result<SendClientRequest, CallError> {
        HEADS.with_borrow_mut(|heads| {
            let second = unix_millis() / 1000;
            if std::mem::replace(&mut heads.second, second) != second {
                heads.kept.clear();
            }
            let (_, head) = match heads.kept.entry(self.serial) {
                Entry::Occupied(kept) if kept.get().0.as_deref() == location => kept.into_mut(),
                other => {
                    other.insert_entry((location.map(Into::into), self.head(location)?)).into_mut()
                }
            };
            Ok(match extra.is_empty() {
                true => head.send_body(body),
                false => head.extra_headers(extra).send_body(body),
            })
        })
    }

    fn head(&self, location: Option<&str>) -> Result<FrozenClientRequest, CallError> {
        let request = match location {
            Some(location) => self.request_at(Method::POST, location.into())?,
            None => self.request(Method::POST),
        };
        let request = request
            .insert_header((CONTENT_TYPE, HeaderValue::from_static("application/json")))
            // Without one, awc sets a timer for each request to keep its own date fresh.
            .insert_header_if_none((DATE, HttpDate::from(SystemTime::now())));
        request.freeze().map_err(|error| CallError::Unreachable(error.to_string()))
    }
}
