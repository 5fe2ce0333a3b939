//! Tests what becomes of the counts when Redis loses its state.

use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::Owner;
use crate::redis::test_server::TestServer;

fn now() -> u64 {
    greenroom_util::clock::unix_millis() / 1000
}

/// Starts a Redis, after waiting for the next day if this one is about to end.
async fn start() -> (TestServer, Redis) {
    while Window::Day.seconds_left(now()) < 30 {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let server = TestServer::start();
    let redis = server.connect().await;
    (server, redis)
}

fn new_store() -> (TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    (dir, store)
}

fn node(store: &Store, redis: &Redis, name: &str) -> Counters {
    Counters::shared(store, redis.clone(), name, OnOutage::Refuse).unwrap()
}

async fn call(counters: &Counters, times: usize, at: u64) {
    let alice = Account { principal: "config:alice".into(), group: Some("eng".into()) };
    for _ in 0..times {
        counters.charge(&alice, &[], at).await.unwrap();
    }
    counters.send().await.unwrap();
    counters.save().unwrap();
}

async fn empty(redis: &Redis) {
    redis.query::<()>(&redis::cmd("FLUSHALL")).await.unwrap();
    redis.connect(&[]).await.unwrap();
}

/// Returns the requests in the usage of `day`.
async fn requests_on(counters: &Counters, day: Day) -> u64 {
    let rows = counters.usage(day..=day, now()).await.unwrap().into_iter();
    rows.map(|row| row.usage.requests).sum()
}

/// Returns today's requests by alice's meter, by her group's, and by the usage.
async fn requests_today(counters: &Counters) -> [u64; 3] {
    let meters = [(Owner::User, "config:alice"), (Owner::Group, "eng")];
    let meters = meters.map(|(owner, name)| (owner, name.into(), Window::Day));
    let used = counters.used(&meters, now()).await.unwrap();
    [used[0].requests, used[1].requests, requests_on(counters, Day::of(now())).await]
}

#[tokio::test]
async fn migrating_again_after_a_loss_counts_nothing_twice_and_loses_nothing() {
    for restores_first in [true, false] {
        let ((_server, redis), (_dir, store)) = (start().await, new_store());
        let (single, earlier) = (Counters::open(&store, now()).unwrap(), now() - 10 * 86_400);
        call(&single, 2, earlier).await;
        call(&single, 4, now()).await;
        assert_ne!(migrate(&store, "dir", &redis).await.unwrap(), 0);
        let counters = node(&store, &redis, "a");
        call(&counters, 1, now()).await;

        empty(&redis).await;
        if restores_first {
            assert_eq!(requests_today(&counters).await, [5; 3]);
        }
        for _ in 0..2 {
            assert_eq!(migrate(&store, "dir", &redis).await.unwrap(), 0);
            assert_eq!(requests_today(&counters).await, [5; 3]);
            assert_eq!(requests_on(&counters, Day::of(earlier)).await, 2);
        }

        call(&single, 3, now()).await;
        migrate(&store, "dir", &redis).await.unwrap();
        assert_eq!(requests_today(&counters).await, [8; 3]);
    }
}

#[tokio::test]
async fn a_node_restores_the_counts_that_were_there_at_its_start() {
    let ((_server, redis), [(_a, gone), (_b, store)]) = (start().await, [new_store(), new_store()]);
    call(&node(&gone, &redis, "gone"), 4, now()).await;
    call(&node(&store, &redis, "first run"), 0, now()).await;
    empty(&redis).await;
    assert_eq!(requests_today(&node(&store, &redis, "second run")).await, [4; 3]);
}

#[tokio::test]
async fn a_node_restores_the_counts_that_it_has_shown() {
    let ((_server, redis), [(_a, gone), (_b, store)]) = (start().await, [new_store(), new_store()]);
    let counters = node(&store, &redis, "reader");
    counters.send().await.unwrap();
    call(&node(&gone, &redis, "gone"), 4, now()).await;
    assert_eq!(requests_today(&counters).await, [4; 3]);
    empty(&redis).await;
    assert_eq!(requests_today(&counters).await, [4; 3]);
}
