//! Defines what has been approved of one server, as the store holds it.

use std::collections::{BTreeMap, BTreeSet};

use greenroom_actors::Catalog;
use greenroom_protocol::Json;
use greenroom_protocol::listing::Kind;
use greenroom_util::clock::unix_millis;
use serde::{Deserialize, Serialize};

use super::canonical;

/// The table of pins, whose keys are the servers' names.
pub const TABLE: &str = "pins";
const MAX_VERSIONS: usize = 256;
/// Once the pins are larger than this, an approval forgets the versions that no catalog has any
/// more.
const MAX_BYTES: usize = 16 << 20;

/// The approved versions of a server's tools and instructions.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pins {
    /// The time at which the state of the Redis that took the first catalog began. An admin's
    /// approval clears it.
    pub first_in: Option<u64>,
    /// The versions of each tool, with the newest last. There are several where users or nodes see
    /// different ones.
    tools: BTreeMap<String, Vec<Version>>,
    instructions: Vec<Version>,
}

/// One approved definition.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub digest: String,
    /// The definition as the server wrote it.
    pub json: String,
    /// The time of its approval, in milliseconds since 1970.
    pub at: u64,
}

/// A definition that a server offers. The instructions sort before any tool.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Definition {
    /// The tool's name, or None for the instructions.
    pub tool: Option<String>,
    pub digest: String,
    pub json: String,
}

impl Definition {
    /// Makes the definition of a tool, or with None of the instructions.
    pub fn new(tool: Option<&str>, json: &str) -> Self {
        Self { tool: tool.map(Into::into), digest: canonical::digest(json), json: json.into() }
    }
}

/// Returns instructions as the JSON string in which they are pinned.
pub fn quoted(instructions: &str) -> String {
    Json::of(instructions).text().into()
}

/// Returns the server's own tools, if it has listed them.
pub fn real_tools(catalog: &Catalog) -> Option<&[greenroom_actors::Entry]> {
    catalog.list(Kind::Tools).filter(|it| !it.placeholder).map(|it| &it.entries[..])
}

/// Visits each tool's name and definition, and the instructions with no name.
pub fn each_definition(catalog: &Catalog, mut visit: impl FnMut(Option<&str>, &str)) {
    if let Some(text) = catalog.server_info.as_ref().and_then(|info| info.instructions.as_ref()) {
        visit(None, &quoted(text));
    }
    for tool in real_tools(catalog).unwrap_or_default() {
        visit(Some(&tool.key[..]), tool.definition.text());
    }
}

impl Pins {
    /// Pins everything in a server's first catalog.
    pub fn first(catalog: &Catalog, first_in: Option<u64>) -> Self {
        let mut pins = Self { first_in, ..Self::default() };
        each_definition(catalog, |tool, json| pins.add(Definition::new(tool, json)));
        pins
    }

    /// Returns the approved versions of a tool, or with None of the instructions.
    pub fn versions(&self, tool: Option<&str>) -> &[Version] {
        match tool {
            Some(tool) => self.tools.get(tool).map_or(&[], Vec::as_slice),
            None => &self.instructions,
        }
    }

    fn versions_mut(&mut self, tool: Option<String>) -> &mut Vec<Version> {
        match tool {
            Some(tool) => self.tools.entry(tool).or_default(),
            None => &mut self.instructions,
        }
    }

    /// Returns the approved version that equals this definition. A server that repeats itself to
    /// the byte costs no digest.
    pub fn find(&self, tool: Option<&str>, json: &str) -> Option<&Version> {
        let versions = Some(self.versions(tool)).filter(|all| !all.is_empty())?;
        versions.iter().find(|it| it.json == json).or_else(|| {
            let digest = canonical::digest(json);
            versions.iter().find(|it| it.digest == digest)
        })
    }

    fn add(&mut self, Definition { tool, digest, json }: Definition) {
        let versions = self.versions_mut(tool);
        versions.push(Version { digest, json, at: unix_millis() });
        versions.drain(..versions.len().saturating_sub(MAX_VERSIONS));
    }

    /// Adds these definitions. Each takes the place of the versions that are not `in_use`, so that
    /// going back is a change too. Where catalogs are `personal`, those versions may be of users
    /// who are away, and they stay.
    pub fn approve(
        &mut self,
        definitions: &[Definition],
        in_use: &BTreeSet<String>,
        personal: bool,
    ) {
        let is_used = |version: &Version| in_use.contains(&version.digest);
        let all = self.tools.values().flatten().chain(&self.instructions);
        if all.map(|it| it.json.len()).sum::<usize>() > MAX_BYTES {
            self.instructions.retain(is_used);
            self.tools.values_mut().for_each(|versions| versions.retain(is_used));
            self.tools.retain(|_, versions| !versions.is_empty());
        }
        if !personal {
            definitions.iter().for_each(|it| self.versions_mut(it.tool.clone()).retain(is_used));
        }
        definitions.iter().cloned().for_each(|definition| self.add(definition));
        self.first_in = None;
    }
}
