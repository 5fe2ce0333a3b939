//! Serves the route that shows who has used what.

use actix_web::{HttpResponse, web};
use greenroom_api::{ErrorReply, RangeUsage, TodayUsage};
use serde::Serialize;
use utoipa::ToSchema;

use crate::auth::Admin;
use crate::error::AdminError;
use crate::report::usage_range::{self, UsageQuery};
use crate::report::usage_today;

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum UsageReply {
    Today(TodayUsage),
    Range(RangeUsage),
}

/// With no parameter, today's usage beside the limits. Otherwise totals over any of the last 400 days.
#[utoipa::path(get, path = "/admin/api/usage", params(UsageQuery), responses(
    (status = OK, content((UsageReply = "application/json"), (String = "text/csv"))),
    (status = BAD_REQUEST, body = ErrorReply),
    (status = SERVICE_UNAVAILABLE, body = ErrorReply, description = "Redis is unavailable"),
))]
/// Returns today's usage beside the limits or, if any parameter is given, totals over any of the
/// last 400 days.
pub(super) async fn usage(
    Admin { service, .. }: Admin,
    query: web::Query<UsageQuery>,
) -> Result<HttpResponse, AdminError> {
    let quota = service.dependencies.accounting.quota;
    if let Some(cluster) = service.cluster() {
        cluster.gather_counts(quota).await?;
    }
    if query.0 == UsageQuery::default() {
        return Ok(HttpResponse::Ok().json(UsageReply::Today(usage_today::report(service).await?)));
    }
    let report = usage_range::report(&quota.counters, &query).await?;
    match query.format.as_deref() {
        None | Some("json") => Ok(HttpResponse::Ok().json(UsageReply::Range(report))),
        Some("csv") => Ok(HttpResponse::Ok()
            .content_type("text/csv; charset=utf-8")
            .body(usage_range::csv(&report).map_err(AdminError::internal)?)),
        Some(_) => Err(AdminError::Invalid("`format` must be json or csv".into())),
    }
}
