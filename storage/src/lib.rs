//! What outlives the process: counters, catalogs, keys and ended sessions, in the data directory or in Redis.

mod calendar;
mod claims;
mod counters;
mod data_dir;
mod ended;
mod migration;
mod records;
mod redis;
mod store;
mod tally;

pub use self::redis::{Outage, Redis, RedisSettings, Sentinels, check_url};
pub use calendar::{Day, Window};
pub use claims::{Claimant, Claimed, Claims};
pub use counters::{Account, Bill, Counters, DAYS_KEPT, Meter, OnOutage, Part, ToolLimit, Usage};
pub use data_dir::admin_key_path;
pub use ended::{Ended, EndedSessions, Nonce};
pub use migration::{Migrated, migrate};
pub use records::Records;
pub use store::{Shelf, Store, StoreError};
pub use tally::{DOLLAR, Exceeded, Limit, Owner, Picodollars, Refusal, Tally, Unit, dollars};
