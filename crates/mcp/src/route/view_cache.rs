//! Spares a call from asking each of its route's servers for a catalog, while none has changed.

use std::sync::{Arc, Weak};

use greenroom_actors::catalog_revision;
use parking_lot::Mutex;

use super::Route;
use super::view::CatalogView;

/// Remembers the view that was last used.
#[derive(Default)]
pub struct ViewCache(Mutex<Option<CachedView>>);

struct CachedView {
    revision: u64,
    route: Weak<Route>,
    view: Weak<CatalogView>,
}

impl ViewCache {
    /// Returns the cached view if it is still current, and otherwise the one that `make` gives.
    /// `make` may depend only on the route, its catalogs, and state whose changes are followed by
    /// [`Self::clear`].
    pub fn view(
        &self,
        route: &Arc<Route>,
        make: impl FnOnce() -> Option<Arc<CatalogView>>,
    ) -> Option<Arc<CatalogView>> {
        let (revision, mut last) = (catalog_revision(), self.0.lock());
        let is_current =
            |it: &&CachedView| it.revision == revision && it.route.as_ptr() == Arc::as_ptr(route);
        let cached = last.as_ref().filter(is_current).and_then(|it| it.view.upgrade());
        cached.filter(|view| view.has_latest_approvals(route)).or_else(|| {
            let (view, route) = (make()?, Arc::downgrade(route));
            *last = Some(CachedView { revision, route, view: Arc::downgrade(&view) });
            Some(view)
        })
    }

    /// Forgets the cached view.
    pub fn clear(&self) {
        *self.0.lock() = None;
    }
}
