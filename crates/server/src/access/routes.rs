//! A router builder that requires every route to state who may call it.

use axum::{Router, middleware::from_fn_with_state};
use utoipa::openapi::{OpenApi, security::SecurityRequirement};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use super::{Role, guard::authorise};
use crate::Server;

pub(crate) struct Routes {
    server: Server,
    router: OpenApiRouter<Server>,
}

impl Routes {
    pub(crate) fn new(server: &Server, description: OpenApi) -> Self {
        Self { server: server.clone(), router: OpenApiRouter::with_openapi(description) }
    }

    /// Adds API routes that need `role`, and records that requirement in the OpenAPI document.
    pub(crate) fn api(mut self, role: Role, routes: UtoipaMethodRouter<Server>) -> Self {
        let (schemas, mut paths, handlers) = routes;
        for path in paths.paths.values_mut() {
            for operation in [&mut path.get, &mut path.post].into_iter().flatten() {
                let requirement = SecurityRequirement::new("token", [role.to_string()]);
                operation.security = Some(vec![requirement]);
            }
        }
        let guard = from_fn_with_state((self.server.clone(), role), authorise);
        self.router = self.router.routes((schemas, paths, handlers.route_layer(guard)));
        self
    }

    /// Adds routes that need `role` and are omitted from the OpenAPI document.
    pub(crate) fn guarded(self, role: Role, routes: Router<Server>) -> Self {
        let guard = from_fn_with_state((self.server.clone(), role), authorise);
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
        self.router.split_for_parts().0.with_state(self.server)
    }
}
