//! What `attach` takes on its command line.

use super::config;
use crate::support::*;

#[test]
fn with_nothing_to_attach_it_says_what_to_give() {
    let gateway = Gateway::start(config(json!({})));
    gateway.attach("alice", &["--name", "fx"]).assert_exits(2, "there is no server to attach");
}
