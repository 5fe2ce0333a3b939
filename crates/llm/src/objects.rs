//! Decides which of a provider's stored objects a caller may use, and records those that they make.
//!
//! An id with no known owner is refused, so a lost record never opens an object to anybody else.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use greenroom_access::Principal;
use greenroom_llm_format::stored::{self, Created, Origin};
use greenroom_protocol::Json;
use greenroom_protocol::pattern::Pattern;
use greenroom_storage::{Records, StoreError};

use crate::error::LlmError;
use crate::owners::{Owner, Owners, Retention};
use crate::provider::Provider;

const CONCURRENT_LOOKUPS: usize = 64;
/// One answer records no more ids than this.
const MAX_CREATED: usize = 10_000;
/// A longer line of a stream that the gateway only passes on is not read for ids.
const MAX_LINE: usize = 1 << 20;

/// What a caller may do with an object.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    /// They made it.
    Own,
    /// It has no known owner, and they are an admin.
    Manage,
    /// The provider's `shared` lets them read it.
    Read,
    /// It has no known owner.
    Unknown,
    /// Somebody else made it.
    Foreign,
}

impl Right {
    /// Whether the object exists, as far as the caller is told.
    pub fn can_read(self) -> bool {
        matches!(self, Self::Own | Self::Manage | Self::Read)
    }
}

/// The objects at one provider, as one caller sees them.
#[derive(Clone)]
pub struct Objects {
    owners: Owners,
    provider: Arc<Provider>,
    is_admin: bool,
}

/// The id under which it is recorded that the requests in a file were checked as it was uploaded.
fn checked_batch(file: &str) -> String {
    format!("checked batch {file}")
}

impl Objects {
    /// This reads nothing yet.
    pub fn new(records: &Records, caller: &Principal, provider: &Arc<Provider>) -> Self {
        Self {
            owners: Owners::new(records.clone(), caller.id().clone()),
            provider: provider.clone(),
            is_admin: caller.admin,
        }
    }

    /// Objects keep their owners when a provider gets a new name or key.
    fn service(&self) -> String {
        self.provider.spec.base_url.origin().ascii_serialization()
    }

    /// A glob in `shared` never opens what a user made. An exact id does.
    pub async fn right(&self, id: &str) -> Result<Right, LlmError> {
        let mut shared = self.provider.spec.shared.iter();
        Ok(match self.owners.owner(&self.service(), id).await? {
            Owner::Caller => Right::Own,
            Owner::Other if shared.any(|it| matches!(it, Pattern::Exact(it) if it == id)) => {
                Right::Read
            }
            Owner::Other => Right::Foreign,
            Owner::Unknown if self.is_admin => Right::Manage,
            Owner::Unknown if shared.any(|it| it.matches(id)) => Right::Read,
            Owner::Unknown => Right::Unknown,
        })
    }

    /// The caller's right to each of these, in their order.
    pub async fn rights(&self, ids: impl Iterator<Item = &str>) -> Result<Vec<Right>, LlmError> {
        stream::iter(ids).map(|id| self.right(id)).buffered(CONCURRENT_LOOKUPS).try_collect().await
    }

    /// Whether the requests in a file of the caller's were checked as it was uploaded.
    pub async fn is_checked_batch(&self, file: &str) -> Result<bool, LlmError> {
        Ok(self.owners.owner(&self.service(), &checked_batch(file)).await? == Owner::Caller)
    }

    /// Forgets an object that the provider has deleted.
    pub async fn forget(&self, id: &str) -> Result<(), StoreError> {
        self.owners.remove(&self.service(), id).await?;
        self.owners.remove(&self.service(), &checked_batch(id)).await
    }
}

/// Records the objects in an answer as the caller's, before the caller can read their ids.
pub struct Recorder {
    objects: Objects,
    /// How long the provider keeps the answer itself. None if it does not.
    pub answer: Option<Retention>,
    /// The collection that the request was sent to, if it names one.
    pub collection: &'static str,
    /// True if the answer describes a batch file whose requests have been checked.
    pub is_checked_batch: bool,
    /// The ids that are recorded already, or that the request named and so did not make.
    known: HashSet<String>,
    room: usize,
    line: Vec<u8>,
}

impl Recorder {
    /// `named` holds the ids in the request.
    pub fn new(objects: Objects, named: HashSet<String>) -> Self {
        Self {
            objects,
            answer: None,
            collection: "",
            is_checked_batch: false,
            known: named,
            room: MAX_CREATED,
            line: Vec::new(),
        }
    }

    /// Whether an answer could hold a new object. It spares most events from being opened.
    pub fn is_interested(&self, answer: &Json) -> bool {
        let hints: &[&str] = match self.answer {
            Some(_) => &[r#""id""#, r#""name""#, r#""container"#, r#"file_id""#],
            None => &[r#""container"#, r#"file_id""#, r#""audio""#],
        };
        !self.collection.is_empty() || hints.iter().any(|hint| answer.mentions(hint))
    }

    /// Takes a whole answer, or one event.
    pub async fn record(&mut self, answer: &Json) -> Result<(), StoreError> {
        let mut new = Vec::new();
        let format = self.objects.provider.spec.format;
        for Created { id, origin } in stored::created(format, self.collection, answer) {
            let retention = match origin {
                Origin::Answer => self.answer,
                Origin::Temporary => Some(Retention::Expiring),
                Origin::File => Some(Retention::UntilDeleted),
            };
            if let Some(retention) = retention.filter(|_| self.room > 0)
                && self.known.insert(id.clone())
            {
                self.room -= 1;
                new.extend(self.is_checked_batch.then(|| (checked_batch(&id), retention)));
                new.push((id, retention));
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let (owners, service) = (&self.objects.owners, self.objects.service());
        let writes = stream::iter(&new).map(|(id, retention)| owners.add(&service, id, *retention));
        let written = writes.buffer_unordered(CONCURRENT_LOOKUPS).try_collect::<()>().await;
        if written.is_err() {
            // A later event may repeat them.
            new.iter().for_each(|(id, _)| _ = self.known.remove(id));
        } else if self.answer == Some(Retention::UntilDeleted) {
            owners.flush().await?;
        }
        written
    }

    /// Records what it can. An answer that has been paid for is delivered even if this fails.
    pub async fn record_or_warn(&mut self, answer: &Json) {
        if let Err(error) = self.record(answer).await {
            let provider = &self.objects.provider.spec.name;
            tracing::warn!(provider, "cannot record who owns a stored object: {error}");
        }
    }

    /// Takes the next bytes of server-sent events or JSON lines.
    pub async fn record_chunk(&mut self, chunk: &[u8]) {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if self.line.len() <= MAX_LINE {
                self.line.extend(piece);
            }
            if piece.ends_with(b"\n") {
                let line = bytes::Bytes::from(std::mem::take(&mut self.line));
                let data = line.slice_ref(line.strip_prefix(b"data:").unwrap_or(&line));
                if let Ok(event) = super::provider::json(data) {
                    self.record_or_warn(&event).await;
                }
            }
        }
    }
}
