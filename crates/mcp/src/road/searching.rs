//! What a group with `toolSearch` is listed, and what it searches.

use std::sync::Arc;

use greenroom_actors::prepare_lists;
use greenroom_protocol::Json;
use greenroom_protocol::listing::Kind;

use super::Trip;
use crate::view::View;

impl Trip {
    /// Only the servers that `alwaysTools` could name are waited for, and kept steady for a session.
    pub(super) async fn short_list(&self) -> Json {
        let route = self.route();
        let named = route.servers.iter().filter(|it| route.may_list(Kind::Tools, &it.spec.name));
        prepare_lists(named.map(|server| &server.backend), &self.caller).await;
        crate::approval::settle(self.visit.gateway, &route.servers).await;
        if let Some(session) = &self.session {
            let all = route.catalogs(&self.caller).into_iter().zip(&route.servers);
            let named = all.map(|(catalog, server)| {
                catalog.filter(|_| route.may_list(Kind::Tools, &server.spec.name))
            });
            session.pin(route, &mut named.collect::<Vec<_>>());
        }
        self.recalled_view().result(route, Kind::Tools, self.era).clone()
    }

    /// The view in which this caller's names are resolved.
    fn recalled_view(&self) -> Arc<View> {
        let mut catalogs = self.route().catalogs(&self.caller);
        if let Some(session) = &self.session {
            session.recall(self.route(), &mut catalogs);
        }
        self.route().view(catalogs)
    }

    /// The same with its index, which takes too long to build on a thread that carries calls.
    pub async fn indexed_view(&self) -> Arc<View> {
        let view = self.recalled_view();
        if !view.is_indexed() {
            let (view, route) = (view.clone(), self.visit.route.clone());
            let _ = tokio::task::spawn_blocking(move || _ = view.index(&route)).await;
        }
        view
    }
}
