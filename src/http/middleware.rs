//! Holds what every request goes through, whatever its route.

use actix_web::App;
use actix_web::dev::{Service, ServiceFactory, ServiceRequest, ServiceResponse};
use actix_web::http::ConnectionType;
use futures_util::TryFutureExt;
use greenroom_access::{Admission, ClientConnection};
use greenroom_telemetry::RequestId;

use super::drain::ListenerDrain;
use super::reply_body;

/// Gives each request an id, accounts its reply, and closes the connections that may not stay open.
#[derive(Clone, Copy)]
pub struct Middleware {
    pub admission: &'static Admission,
    /// This is None for a single node, which has no other to take its requests.
    pub drain: Option<&'static ListenerDrain>,
}

impl Middleware {
    /// Returns an app with no routes yet.
    pub fn app(
        self,
    ) -> App<
        impl ServiceFactory<
            ServiceRequest,
            Config = (),
            Response = ServiceResponse,
            Error = actix_web::Error,
            InitError = (),
        >,
    > {
        App::new().wrap_fn(move |request, service| {
            let id = RequestId::assign(&request);
            let unanswered = self.drain.map(|drain| drain.read(&request));
            let active =
                ClientConnection::of(request.request()).map(ClientConnection::begin_request);
            service.call(request).map_ok(move |mut reply| {
                drop(unanswered);
                id.stamp(reply.headers_mut());
                if self.admission.is_draining()
                    || active.as_ref().is_some_and(|it| it.0.must_close())
                {
                    reply.response_mut().head_mut().set_connection_type(ConnectionType::Close);
                }
                match active {
                    Some(active) => reply.map_body(|_, it| reply_body::accounted(it, active)),
                    None => reply,
                }
            })
        })
    }
}
