//! The gateway as an OAuth client of its servers.
//!
//! [`flow`] makes a [`grant`] out of a login, with the provider that [`discovery`] finds and as the
//! [`client`] that it knows us by. The [`vault`] stores it. The [`keyring`] hands its token to each
//! request, and has it [`refresh`]ed. [`upkeep`] keeps each node in step with what is stored, and
//! [`retention`] revokes the grants that the config has had no use for in a week.

mod assertion;
mod challenge;
mod client;
mod discovery;
mod error;
mod exchange;
mod flow;
mod grant;
mod keyring;
pub mod login;
mod owners;
mod refresh;
mod retention;
mod slots;
mod upkeep;
mod vault;
mod web;

pub use self::assertion::SigningKey;
pub use self::client::client_metadata;
pub use self::error::OAuthError;
pub use self::flow::{Login, Pending, begin, finish, logins, logout, owners_of};
pub use self::grant::{Grantee, Seat};
pub use self::keyring::Keyring;
pub use self::upkeep::{renew_here, start};
pub use self::vault::Vault;
pub use self::web::Site;
