//! Defines the replies about logins to servers that use OAuth.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One login to a server. It holds no token.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginReport {
    /// This identifies the owner, and tells users of the same name apart. It is null for the shared login.
    pub owner: Option<String>,
    /// This is the name of the user who logged in.
    pub by: String,
    /// This is when they logged in, in milliseconds since 1970.
    pub at: u64,
    pub scopes: Vec<String>,
}

/// Every login to one server.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LoginList {
    pub logins: Vec<LoginReport>,
}

/// A reply that says whether the caller is logged in to a server.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginStatus {
    pub server: String,
    /// The mode is `shared` or `user`.
    pub mode: String,
    /// This is the caller's name.
    pub user: String,
    pub logged_in: bool,
    /// This is the caller's own login, or the shared one if the caller is an admin.
    pub login: Option<LoginReport>,
    /// This says why the caller's last attempt failed.
    pub last_error: Option<String>,
}

/// A link at which a user logs in.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginLink {
    /// The user opens this in a browser. It works once.
    pub url: String,
    /// This is when the link expires, in milliseconds since 1970.
    pub expires_at: u64,
}

/// The reply to a logout.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoggedOut {
    /// False if there was no login.
    pub logged_out: bool,
}
