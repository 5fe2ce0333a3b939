//! Merges the catalogs of a route's servers into one set of lists, with the tables that lead back
//! from a listed name to its server.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use bytestring::ByteString;
use foldhash::HashMap;
use greenroom_actors::{Catalog, Entry};
use greenroom_protocol::era::{self, Era};
use greenroom_protocol::listing::Kind;
use greenroom_protocol::naming::{self, Candidate};
use greenroom_protocol::{Json, Object, schema, uri};

use super::Route;
use crate::search::{Index, IndexedTool, ToolNames};

/// The catalogs of a route as its callers see them. Each part is built when it is first needed, and
/// then shared.
pub struct CatalogView {
    /// The catalog of each of the route's servers.
    pub catalogs: Vec<Option<Arc<Catalog>>>,
    approvals: u64,
    tables: [OnceLock<NameTable>; 4],
    results: [[OnceLock<Json>; 2]; 4],
    offers: OnceLock<HashMap<ByteString, Vec<usize>>>,
    index: OnceLock<Index>,
}

/// Maps the name or URI that the caller sees to its entry.
pub type NameTable = HashMap<ByteString, Listed>;

/// An entry of a list, with the server that it comes from.
pub struct Listed {
    /// The server's position in the route.
    pub server: usize,
    pub entry: Entry,
    /// True for a tool of the gateway's own that starts a lazy server, or logs in to it.
    pub placeholder: bool,
}

impl Listed {
    /// Returns the name that the caller sees, without any prefix.
    pub fn name<'a>(&'a self, route: &'a Route, kind: Kind) -> &'a str {
        let curation = &route.servers[self.server].spec.curation;
        if kind == Kind::Tools { curation.shown_name(&self.entry.key) } else { &self.entry.key }
    }
}

impl CatalogView {
    /// Makes the view of these catalogs, under the approvals in force.
    pub fn new(route: &Route, catalogs: Vec<Option<Arc<Catalog>>>) -> Self {
        Self {
            catalogs,
            approvals: route.approval_revision.get(),
            tables: Default::default(),
            results: Default::default(),
            offers: OnceLock::new(),
            index: OnceLock::new(),
        }
    }

    /// Returns false if any server's pins have changed since the view was made.
    pub fn has_latest_approvals(&self, route: &Route) -> bool {
        self.approvals == route.approval_revision.get()
    }

    /// Returns true if this is the current view of exactly these catalogs.
    pub fn is_of(&self, route: &Route, catalogs: &[Option<Arc<Catalog>>]) -> bool {
        let serial =
            |catalog: &Option<Arc<Catalog>>| catalog.as_ref().map(|catalog| catalog.serial);
        self.has_latest_approvals(route)
            && self.catalogs.iter().map(serial).eq(catalogs.iter().map(serial))
    }

    /// Returns the entries that the caller may see. Denied tools are left out first, so that not
    /// even a clash gives them away.
    fn visible(&self, route: &Route, kind: Kind) -> Vec<Listed> {
        let listings = self
            .catalogs
            .iter()
            .enumerate()
            .filter_map(|(server, catalog)| Some((server, catalog.as_ref()?.list(kind)?)));
        let all = listings.flat_map(|(server, listing)| {
            listing.entries.iter().map(move |entry| Listed {
                server,
                entry: entry.clone(),
                placeholder: listing.placeholder,
            })
        });
        all.filter(|it| {
            kind != Kind::Tools
                || it.placeholder
                || route.shows(&route.servers[it.server], &it.entry)
        })
        .collect()
    }

    /// Returns the entries of this kind by their listed names.
    pub fn table(&self, route: &Route, kind: Kind) -> &NameTable {
        self.tables[kind as usize].get_or_init(|| {
            let visible = self.visible(route, kind);
            let spec = |listed: &Listed| &route.servers[listed.server].spec;
            let names: Vec<ByteString> = match kind {
                _ if !route.is_merged() => {
                    visible.iter().map(|listed| listed.name(route, kind).into()).collect()
                }
                Kind::Tools | Kind::Prompts => {
                    let candidates = visible.iter().map(|listed| Candidate {
                        server: &spec(listed).name,
                        name: listed.name(route, kind),
                        prefix: spec(listed).prefix.as_deref().filter(|_| !listed.placeholder),
                    });
                    let taken = route.builtins(kind).iter().map(|it| it.name().into()).collect();
                    naming::assign_beside(taken, &candidates.collect::<Vec<_>>(), route.name_limit)
                        .into_iter()
                        .map(Into::into)
                        .collect()
                }
                Kind::Resources | Kind::Templates => visible
                    .iter()
                    .map(|listed| {
                        self.disambiguate(route, listed.server, &listed.entry.key)
                            .map_or(listed.entry.key.clone(), Into::into)
                    })
                    .collect(),
            };
            names.into_iter().zip(visible).collect()
        })
    }

    /// Returns the servers that list a URI or a template, or name it in one of their tools.
    pub fn servers_offering(&self, route: &Route, uri: &str) -> &[usize] {
        let offers = self.offers.get_or_init(|| {
            let mut offers: HashMap<ByteString, Vec<usize>> = HashMap::default();
            let mut note = |uri: &ByteString, server| {
                let servers = offers.entry(uri.clone()).or_default();
                if !servers.contains(&server) {
                    servers.push(server);
                }
                None
            };
            for listed in [Kind::Resources, Kind::Templates]
                .into_iter()
                .flat_map(|kind| self.visible(route, kind))
            {
                note(&listed.entry.key, listed.server);
            }
            for tool in self.visible(route, Kind::Tools) {
                uri::relink(&tool.entry.definition, &mut |uri| note(uri, tool.server));
            }
            offers
        });
        offers.get(uri).map_or(&[], Vec::as_slice)
    }

    /// Returns the form that a server's URI must take because another server offers the same, or
    /// None if it can stay as it is.
    pub fn disambiguate(&self, route: &Route, server: usize, own: &str) -> Option<String> {
        let clashes = || self.servers_offering(route, own).iter().any(|other| *other != server);
        // A URI that looks like another server's qualified URI must not be taken for it.
        let mistakable = || uri::unqualify(own).is_some();
        (route.is_merged() && (clashes() || mistakable()))
            .then(|| uri::qualify(&route.servers[server].spec.name, own))
    }

    /// Returns the search index of the tools. Building it is slow.
    pub fn index(&self, route: &Route) -> &Index {
        self.index.get_or_init(|| {
            let theirs = self.table(route, Kind::Tools).iter().map(|(name, listed)| IndexedTool {
                names: ToolNames {
                    listed: name.clone(),
                    bare: listed.name(route, Kind::Tools).into(),
                },
                server: &route.servers[listed.server].spec.name,
                definition: self.definition(route, Kind::Tools, Era::Modern, name, listed),
            });
            let ours = route.builtins(Kind::Tools).iter().filter(|tool| !tool.is_for_search());
            let ours = ours.map(|tool| IndexedTool {
                names: ToolNames { listed: tool.name(), bare: tool.name() },
                server: "",
                definition: tool.definition(),
            });
            Index::new(theirs.chain(ours).collect(), route.search_model())
        })
    }

    /// Returns true once the search index has been built.
    pub fn is_indexed(&self) -> bool {
        self.index.get().is_some()
    }

    /// Returns the whole result of a list request.
    pub fn result(&self, route: &Route, kind: Kind, era: Era) -> &Json {
        self.results[kind as usize][era as usize].get_or_init(|| {
            let table = self.table(route, kind).iter();
            let shown =
                table.filter(|(_, it)| route.lists(kind, &route.servers[it.server], &it.entry.key));
            let theirs = shown.map(|(name, listed)| {
                (name.clone(), self.definition(route, kind, era, name, listed))
            });
            let ours =
                route.builtins(kind).iter().filter(|it| it.is_for_search() == route.searches());
            let ours = ours.map(|it| (it.name(), it.definition()));
            let sorted: BTreeMap<_, _> = theirs.chain(ours).collect();
            let definitions: Vec<Json> = sorted.into_values().collect();
            let mut result = Object::default().with(kind.field(), Json::array(&definitions));
            if era == Era::Modern {
                era::modernize(&mut result, true);
            }
            result.to_json()
        })
    }

    /// Returns an entry's definition as a client of this era gets it.
    pub fn definition(
        &self,
        route: &Route,
        kind: Kind,
        era: Era,
        name: &ByteString,
        listed: &Listed,
    ) -> Json {
        let Entry { key, definition } = &listed.entry;
        let relinked =
            uri::relink(definition, &mut |uri| self.disambiguate(route, listed.server, uri));
        let mut definition = relinked.as_ref().unwrap_or(definition).object().unwrap_or_default();
        definition.set(kind.key(), Json::of(name));
        if kind != Kind::Tools {
            return definition.to_json();
        }
        schema::fit_input(&mut definition);
        if era == Era::Legacy {
            schema::fit_legacy_output(&mut definition);
        }
        route.servers[listed.server].spec.curation.present(key, &mut definition);
        definition.to_json()
    }
}
