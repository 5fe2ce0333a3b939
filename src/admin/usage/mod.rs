//! Who has used what.

mod range;
mod today;

use actix_web::{HttpResponse, web};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Admin, AdminError, Failure};

#[derive(Default, PartialEq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Asked {
    /// The first day, as YYYY-MM-DD in UTC. The default is `to`.
    from: Option<String>,
    /// The last day, which is included. The default is today.
    to: Option<String>,
    /// Any of `day`, `user`, `group`, and `server` or `model`, with commas between.
    by: Option<String>,
    /// `json` or `csv`.
    format: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Usage {
    Today(today::Today),
    Range(range::Report),
}

/// With no parameter, today's usage beside the limits. Otherwise totals over any of the last 400 days.
#[utoipa::path(get, path = "/admin/api/usage", params(Asked), responses(
    (status = OK, content((Usage = "application/json"), (String = "text/csv"))),
    (status = BAD_REQUEST, body = Failure),
    (status = SERVICE_UNAVAILABLE, body = Failure, description = "Redis is unavailable"),
))]
pub(super) async fn usage(
    Admin { gateway, .. }: Admin,
    asked: web::Query<Asked>,
) -> Result<HttpResponse, AdminError> {
    if let Some(cluster) = gateway.cluster {
        cluster.gather_counts(gateway).await?;
    }
    if asked.0 == Asked::default() {
        return Ok(HttpResponse::Ok().json(Usage::Today(today::report(gateway).await?)));
    }
    let report = range::report(gateway, &asked).await?;
    match asked.format.as_deref() {
        None | Some("json") => Ok(HttpResponse::Ok().json(Usage::Range(report))),
        Some("csv") => Ok(HttpResponse::Ok()
            .content_type("text/csv; charset=utf-8")
            .body(report.csv().map_err(AdminError::internal)?)),
        Some(_) => Err(AdminError::Invalid("`format` must be json or csv".into())),
    }
}
