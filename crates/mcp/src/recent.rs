//! Spares a call from asking each of its route's servers for a catalog, while none has changed.

use std::sync::{Arc, Weak};

use greenroom_actors::catalog_revision;
use parking_lot::Mutex;

use super::route::Route;
use super::view::View;

/// The view that was last used.
#[derive(Default)]
pub struct Recent(Mutex<Option<Sighting>>);

struct Sighting {
    revision: u64,
    route: Weak<Route>,
    view: Weak<View>,
}

impl Recent {
    /// `make` may depend on nothing but the route, its catalogs and what [`Self::forget`] follows.
    pub fn view(
        &self,
        route: &Arc<Route>,
        make: impl FnOnce() -> Option<Arc<View>>,
    ) -> Option<Arc<View>> {
        let (revision, mut last) = (catalog_revision(), self.0.lock());
        let holds =
            |it: &&Sighting| it.revision == revision && it.route.as_ptr() == Arc::as_ptr(route);
        let kept = last.as_ref().filter(holds).and_then(|it| it.view.upgrade());
        kept.filter(|view| view.has_latest_approvals()).or_else(|| {
            let (view, route) = (make()?, Arc::downgrade(route));
            *last = Some(Sighting { revision, route, view: Arc::downgrade(&view) });
            Some(view)
        })
    }

    pub fn forget(&self) {
        *self.0.lock() = None;
    }
}
