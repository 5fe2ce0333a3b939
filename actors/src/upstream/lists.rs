//! Reads a server's lists, page by page.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use greenroom_net::CallError;
use greenroom_protocol::era::Era;
use greenroom_protocol::listing::Kind;
use greenroom_protocol::{Json, Object, jsonrpc, mirror};
use tokio::time::timeout;

use super::McpClient;
use crate::catalog::{Entry, Listing, Lists};

const MAX_PAGES: usize = 1000;

/// The outcome of reading some of a server's lists.
#[derive(Clone, Default)]
pub struct Listed {
    /// The lists that were read. Those that failed or were not asked for are `None`.
    pub lists: Lists,
    pub error: Option<String>,
}

impl McpClient {
    /// Reads the lists that `announced` notifications cover, side by side.
    pub async fn list(&self, announced: &[Kind]) -> Listed {
        let time_limit = self.spec().timeouts.list;
        let covered =
            |kind: &Kind| announced.iter().any(|each| each.announcement() == kind.announcement());
        let read = async |kind| {
            (kind, timeout(time_limit, self.pages(kind)).await.unwrap_or(Err(CallError::TimedOut)))
        };
        let mut listed = Listed::default();
        for (kind, entries) in join_all(Kind::ALL.into_iter().filter(covered).map(read)).await {
            match entries {
                Ok(entries) => listed.lists[kind as usize] = Some(Arc::new(Listing::new(entries))),
                Err(error) => {
                    _ = listed.error.get_or_insert(format!("{} failed: {error}", kind.method()))
                }
            }
        }
        listed
    }

    /// Reads every page of one list.
    pub async fn pages(&self, kind: Kind) -> Result<Vec<Entry>, CallError> {
        let mut entries = Vec::new();
        if !self.server_info.offers(kind) {
            return Ok(entries);
        }
        let limit = self.spec().sizes.list;
        if let Some(relay) = self.connection.relay() {
            let items = relay.list(kind, limit).await?;
            return Ok(items.iter().filter_map(|item| self.entry(kind, item)).collect());
        }
        let (mut cursors, mut cursor, mut size) = (HashSet::new(), None, 0);
        while cursors.len() < MAX_PAGES {
            let params = Object::default().with_some("cursor", cursor);
            let page = match self.request(kind.method(), params).await? {
                Ok(page) => page,
                Err(error) if jsonrpc::error_code(&error) == Some(jsonrpc::METHOD_NOT_FOUND) => {
                    return Ok(entries);
                }
                Err(error) => return Err(CallError::Down(jsonrpc::error_message(&error).into())),
            };
            size += page.text().len();
            if size > limit {
                return Err(CallError::TooLarge(limit));
            }
            let page = page.object().unwrap_or_default();
            // Go writes an empty list as null.
            let items = page
                .get(kind.field())
                .and_then(|all| if all.is_null() { Some(Vec::new()) } else { all.items() });
            let items = items.ok_or(CallError::InvalidResponse("it holds no list"))?;
            entries.extend(items.iter().filter_map(|item| self.entry(kind, item)));
            cursor = page.get("nextCursor").filter(|next| next.is_identifier()).cloned();
            if cursor.as_ref().is_none_or(|next| !cursors.insert(next.detached())) {
                return Ok(entries);
            }
        }
        Err(CallError::InvalidResponse("it has more than 1000 pages"))
    }

    fn entry(&self, kind: Kind, item: &Json) -> Option<Entry> {
        let server = &self.connection.demux.server;
        let definition = item.detached();
        let Some(key) = definition.at(&[kind.key()]).and_then(|key| key.string()) else {
            server.log_output(
                crate::Source::Gateway,
                &format!("left out one of its {} with no {}", kind.field(), kind.key()),
            );
            return None;
        };
        let mirrors = self.server_info.era == Era::Modern && self.connection.streamable().is_some();
        if mirrors && let Err(fault) = mirror::params(&definition) {
            server.warn(&format!("left out the tool {key}: {fault}"));
            return None;
        }
        Some(Entry { key, definition })
    }
}
