//! Tasks and URL elicitations outlive the call that began them. A shared server cannot tell its
//! clients apart, so the gateway remembers whose each one is.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use greenroom_actors::{Event, Request};
use greenroom_protocol::{Json, Object, era, jsonrpc, uri};
use greenroom_storage::Claimant;
use greenroom_util::clock;

use super::homes::{Claim, note_unsaved};
use super::{Answer, Trip, required};
use crate::call::Inbox;
use crate::error::McpError;
use crate::nodes::carry;

const TASK_ID: &str = "taskId";
const RELATED_TASK: &str = "io.modelcontextprotocol/related-task";
const MAX_PAGES: usize = 100;
const MAX_ELICITATIONS: usize = 100;

pub fn may_name_one(result: &Json) -> bool {
    result.mentions(r#""taskId""#)
}

pub fn begins_one(result: &Json) -> bool {
    let kind = || result.at(&["resultType"])?.string();
    may_name_one(result)
        && (result.at(&["task", TASK_ID]).is_some() || kind().is_some_and(|kind| kind == "task"))
}

impl Trip {
    fn claimants(&self, server: usize, id: &str) -> Vec<Claimant> {
        self.visit.gateway.claims.tasks.claimants(self.name(server), id, clock::now())
    }

    /// The id by which the caller knows a task, if the task is the caller's.
    fn alias(&self, server: usize, id: &str) -> Option<Arc<str>> {
        let mut claimants = self.claimants(server, id).into_iter();
        claimants.find(|it| it.principal == self.caller.principal).map(|it| it.alias)
    }

    pub(super) fn is_anothers(&self, server: usize, id: &str) -> bool {
        self.visit.gateway.claims.tasks.is_anothers(self.name(server), id, &self.caller.principal)
    }

    pub(super) fn claimant(&self, alias: Arc<str>) -> Claimant {
        Claimant { principal: self.caller.principal.clone(), session: self.caller.session, alias }
    }

    /// If so, an id that comes again has been reused, as after a restart, and is no longer its first owner's.
    pub(super) fn is_shared(&self, server: usize) -> bool {
        self.route().servers[server].backend.is_shared(&self.caller)
    }

    fn claim_elicitation(&self, server: usize, params: &Object) {
        let Some(id) = params.string("elicitationId") else { return };
        let (by, sole) = (self.claimant(id[..].into()), self.is_shared(server));
        if let Some(cluster) = self.if_common(server) {
            self.word_of_claim(Claim::Elicitation, server, &id, by.clone(), sole)
                .tell(cluster, None);
        }
        Claim::Elicitation.save(self.visit.gateway, self.name(server), &id, by, sole);
    }

    /// The news of a task goes to the session that last asked after it.
    fn follow_task(&self, server: usize, id: &str, by: Claimant) {
        let moves = |it: &Claimant| it.principal == by.principal && *it != by;
        if let Some(cluster) = self.if_common(server)
            && self.claimants(server, id).iter().any(moves)
        {
            self.word_of_claim(Claim::Task, server, id, by.clone(), false).tell(cluster, None);
        }
        note_unsaved(self.visit.gateway.claims.tasks.move_to(self.name(server), id, by));
    }

    /// If a result begins a task, makes it the caller's, under an id that no other of the caller's
    /// tasks has. One that describes a task gets that id too.
    pub(super) async fn claim_task(&self, server: usize, method: &str, result: Json) -> Json {
        let Some(mut outer) = result.object() else { return result };
        let nested = outer.object("task");
        let describes = method.starts_with("tasks/");
        let flat = describes || outer.string("resultType").is_some_and(|kind| kind == "task");
        let Some(id) =
            nested.as_ref().or(flat.then_some(&outer)).and_then(|task| task.string(TASK_ID))
        else {
            return result;
        };
        let mut alias = self.alias(server, &id).unwrap_or_else(|| {
            let taken =
                (0..self.route().servers.len()).any(|other| self.alias(other, &id).is_some());
            if taken { uri::qualify(self.name(server), &id).into() } else { id[..].into() }
        });
        if describes {
            self.follow_task(server, &id, self.claimant(alias.clone()));
        } else {
            let claim = |alias: &Arc<str>| {
                let (by, sole) = (self.claimant(alias.clone()), self.is_shared(server));
                Claim::Task.save(self.visit.gateway, self.name(server), &id, by, sole);
            };
            // Before any wait for Redis, since the task's events may come at once.
            claim(&alias);
            let housed = self.house_task(server, &id, alias.clone()).await;
            if housed != alias {
                alias = housed;
                claim(&alias);
            }
        }
        if *alias == *id {
            return result;
        }
        match nested {
            Some(task) => outer.set("task", task.with(TASK_ID, Json::of(&alias)).to_json()),
            None => outer.set(TASK_ID, Json::of(&alias)),
        }
        outer.to_json()
    }

    /// A server may refuse a call until the user has been to some pages, and say later that they have.
    pub(super) fn claim_elicitations(&self, server: usize, error: Json) -> Json {
        if jsonrpc::error_code(&error) == Some(jsonrpc::URL_ELICITATION_REQUIRED) {
            let elicitations =
                error.at(&["data", "elicitations"]).and_then(|all| all.items()).unwrap_or_default();
            for params in elicitations.iter().take(MAX_ELICITATIONS).filter_map(Json::object) {
                self.claim_elicitation(server, &params);
            }
        }
        error
    }

    /// False for an event that says it belongs to another user's task.
    pub fn accepts(&self, server: usize, event: &Event) -> bool {
        let related =
            |params: &Object| params.get(era::META)?.at(&[RELATED_TASK, TASK_ID])?.string();
        if event.params().iter().filter_map(related).any(|id| self.is_anothers(server, &id)) {
            return false;
        }
        if let Event::InputRequest(question) = event {
            for (.., params) in
                question.parts().filter(|(_, method, _)| method == "elicitation/create")
            {
                self.claim_elicitation(server, &params);
            }
        }
        true
    }

    pub(super) async fn call_task(&self, mut request: Request, inbox: &Inbox) -> Answer {
        let asked = required(&request.params, TASK_ID)?;
        let own = uri::unqualify(&asked).map_or(&*asked, |(_, own)| own);
        let claimed = (0..self.route().servers.len())
            .find(|server| self.alias(*server, own).is_some_and(|alias| *alias == *asked));
        let server = match claimed {
            Some(server) => (self.still_owns(server, own).await? != Some(false)).then_some(server),
            None => self.adopt_task(&asked, own).await?,
        };
        let server =
            server.ok_or_else(|| McpError::NoName { kind: "task", name: asked.to_string() })?;
        request.params.set(TASK_ID, Json::of(own));
        self.forward(server, &request, inbox).await
    }

    pub(super) async fn list_tasks(&self, request: Request, inbox: &Inbox) -> Answer {
        let view = self.view();
        let lists = |server: &usize| {
            let hello = view.catalogs[*server].as_ref().and_then(|catalog| catalog.hello.as_ref());
            hello.is_some_and(|hello| hello.declares(&["tasks", "list"]))
        };
        let servers: Vec<usize> = (0..view.catalogs.len()).filter(lists).collect();
        if servers.is_empty() {
            return Err(McpError::NoMethod(request.method.into()));
        }
        let cluster = self.visit.onward();
        if cluster.is_some_and(|cluster| cluster.outage().is_some()) {
            return Err(McpError::Outage);
        }
        let running = servers.into_iter().filter(|server| {
            let backend = &self.route().servers[*server].backend;
            // The node that asks reaches the session's instance itself.
            backend.is_running()
                && !(self.visit.carried && backend.scope_of(&self.caller).session().is_some())
        });
        let here = join_all(running.map(|server| self.own_tasks(server, request.clone(), inbox)));
        let elsewhere = join_all(cluster.into_iter().flat_map(|cluster| {
            cluster.peers().into_iter().map(move |node| carry::list_tasks(cluster, node, self))
        }));
        let (here, elsewhere) = tokio::join!(here, elsewhere);
        let mut seen = HashSet::new();
        let tasks = here.iter().chain(elsewhere.iter().flatten()).flatten();
        let tasks =
            tasks.filter(|task| seen.insert(task.at(&[TASK_ID]).and_then(|id| id.string())));
        let tasks: Vec<Json> = tasks.cloned().collect();
        Ok(Ok(Object::default().with("tasks", Json::array(&tasks)).to_json()))
    }

    async fn own_tasks(&self, server: usize, mut request: Request, inbox: &Inbox) -> Vec<Json> {
        let mut tasks = Vec::new();
        request.params.take("cursor");
        for _ in 0..MAX_PAGES {
            let Ok(Ok(page)) = self.forward(server, &request, inbox).await else { break };
            let listed = page.at(&["tasks"]).and_then(|all| all.items()).unwrap_or_default();
            for task in listed.iter().filter_map(Json::object) {
                if let Some(id) = task.string(TASK_ID)
                    && let Some(alias) = self.alias(server, &id)
                    && matches!(self.still_owns(server, &id).await, Ok(Some(true) | None))
                {
                    tasks.push(task.with(TASK_ID, Json::of(&alias)).to_json());
                }
            }
            let next = page
                .at(&["nextCursor"])
                .filter(|next| next.is_identifier() && request.params.get("cursor") != Some(next));
            let Some(cursor) = next else { break };
            request.params.set("cursor", cursor);
        }
        tasks
    }
}
