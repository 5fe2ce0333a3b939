//! Converts callers and settings to and from the types that cross a tunnel.

use awc::http::header::{HeaderName, HeaderValue};
use greenroom_protocol::mirror;
use greenroom_protocol::settings::EraChoice;
use greenroom_protocol::spec::{ServerSpec, Transport};
use greenroom_protocol::tunnel::{Client, SlotSettings};

use crate::Caller;

/// Returns the caller as it crosses a tunnel. Headers that are meant for other servers are left
/// out.
pub fn client(caller: &Caller, spec: &ServerSpec) -> Client {
    let mirrored =
        caller.headers.iter().filter(|(name, _)| name.as_str().starts_with(mirror::PARAM_PREFIX));
    let text = |(name, value): &(HeaderName, HeaderValue)| {
        Some((name.to_string(), String::from_utf8(value.as_bytes().into()).ok()?))
    };
    Client {
        principal: caller.principal.clone(),
        session: caller.session,
        capabilities: caller.capabilities.clone(),
        info: caller.info.clone(),
        logs: caller.logs,
        headers: caller.forwarded(spec).chain(mirrored).filter_map(text).collect(),
    }
}

impl From<Client> for Caller {
    fn from(Client { principal, session, capabilities, info, logs, headers }: Client) -> Self {
        let legal =
            |(name, value): (String, String)| Some((name.parse().ok()?, value.parse().ok()?));
        let headers = headers.into_iter().filter_map(legal).collect();
        Self { principal, session, capabilities, info, logs, headers, reply: None }
    }
}

/// Returns the settings of a slot that the far side must apply.
pub fn slot_settings(spec: &ServerSpec) -> SlotSettings {
    let slot = spec.slot();
    SlotSettings {
        protocol: spec.protocol,
        isolation: slot.filter(|slot| slot.sets_isolation).map(|_| spec.isolation),
        client_capabilities: spec.client_capabilities.clone(),
        headers: slot.map(|slot| slot.headers.clone()).unwrap_or_default(),
        forward_headers: spec.forward_headers().into(),
        lazy: spec.lazy,
        stop_first: spec.stop_first,
        idle_timeout: spec.idle_timeout,
        max_instances: spec.max_instances,
        max_in_flight: spec.max_in_flight,
        timeouts: spec.timeouts,
        sizes: spec.sizes,
    }
}

/// Returns a server's own spec, overridden by the settings of its slot.
pub fn with_slot_settings(own: &ServerSpec, terms: &SlotSettings) -> ServerSpec {
    let mut transport = own.transport.clone();
    if let Transport::Http(endpoint) = &mut transport {
        endpoint.headers =
            terms.headers.clone().into_iter().chain(endpoint.headers.clone()).collect();
        endpoint.forward_headers.clone_from(&terms.forward_headers);
    }
    ServerSpec {
        transport,
        protocol: if terms.protocol == EraChoice::Auto { own.protocol } else { terms.protocol },
        isolation: terms.isolation.unwrap_or(own.isolation),
        client_capabilities: terms.client_capabilities.clone().or(own.client_capabilities.clone()),
        lazy: terms.lazy,
        stop_first: terms.stop_first || own.stop_first,
        idle_timeout: terms.idle_timeout,
        max_instances: terms.max_instances,
        max_in_flight: terms.max_in_flight,
        timeouts: terms.timeouts,
        sizes: terms.sizes,
        secrets: own.secrets.iter().chain(terms.headers.values()).cloned().collect(),
        ..own.clone()
    }
}
