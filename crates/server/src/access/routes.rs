//! A router builder that requires every route to state who may call it.

use std::sync::Arc;

use axum::{Router, middleware::from_fn_with_state};
use tokio::sync::Semaphore;
use utoipa::openapi::{OpenApi, security::SecurityRequirement};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::{Role, guard::authorise};
use crate::{Server, spool};

pub(crate) struct Routes {
    /// `None` if the routes are only being described.
    server: Option<Server>,
    router: OpenApiRouter<Server>,
}

impl Routes {
    pub(crate) fn new(server: Option<&Server>, description: OpenApi) -> Self {
        Self { server: server.cloned(), router: OpenApiRouter::with_openapi(description) }
    }

    /// Adds API routes that need `role`, and records that requirement in the OpenAPI document.
    pub(crate) fn api(mut self, role: Role, routes: UtoipaMethodRouter<Server>) -> Self {
        let (schemas, mut paths, mut handlers) = routes;
        for path in paths.paths.values_mut() {
            for operation in [&mut path.get, &mut path.post].into_iter().flatten() {
                let requirement = SecurityRequirement::new("token", [role.to_string()]);
                operation.security = Some(vec![requirement]);
            }
        }
        if let Some(server) = self.server.clone() {
            handlers = handlers.route_layer(from_fn_with_state((server, role), authorise));
        }
        self.router = self.router.routes((schemas, paths, handlers));
        self
    }

    /// Like [`api`](Self::api), for responses that can be large. Only `at_once` of them are built
    /// at a time, and they are [spooled](spool).
    pub(crate) fn large(
        self,
        role: Role,
        at_once: usize,
        routes: UtoipaMethodRouter<Server>,
    ) -> Self {
        let (schemas, paths, mut handlers) = routes;
        // Over stdio a response is one frame, which has to be in memory.
        if self.server.as_ref().is_some_and(|server| server.program().is_none()) {
            let permits = Arc::new(Semaphore::new(at_once));
            handlers = handlers.route_layer(from_fn_with_state(permits, spool::respond));
        }
        self.api(role, (schemas, paths, handlers))
    }

    /// Adds routes that need `role` and are omitted from the OpenAPI document.
    pub(crate) fn guarded(self, role: Role, routes: Router<Server>) -> Self {
        let guard = from_fn_with_state((self.server(), role), authorise);
        self.open_to_anyone(routes.route_layer(guard))
    }

    pub(crate) fn open_to_anyone(mut self, routes: Router<Server>) -> Self {
        self.router = self.router.merge(routes.into());
        self
    }

    pub(crate) fn description(&self) -> &OpenApi {
        self.router.get_openapi()
    }

    pub(crate) fn finish(self) -> Router {
        let server = self.server();
        self.router.split_for_parts().0.with_state(server)
    }

    fn server(&self) -> Server {
        self.server.clone().expect("routes that are served have a server")
    }
}
