//! Tests who is refused and who is shed.

use std::pin::pin;

use futures_util::FutureExt;

use super::*;

const FULL: &str = "full";
const MIB: usize = 1 << 20;

fn units(limit: usize) -> FairPool {
    FairPool::of_units(FULL, limit, ShedOrder::Newest)
}

fn acquire(pool: &FairPool, principal: &str) -> Result<Reservation, Overloaded> {
    pool.acquire(&Consumer::new(principal.into()))
}

fn sized(pool: &FairPool, principal: &str, bytes: usize) -> Result<Reservation, Overloaded> {
    let reservation = pool.reserve(&Consumer::new(principal.into()));
    reservation.try_resize(bytes).map(|()| reservation)
}

fn is_shed(reservation: &Reservation) -> bool {
    reservation.consumer().until_shed().now_or_never().is_some()
}

/// Takes units until the principal is refused.
fn fill(pool: &FairPool, principal: &str) -> Vec<Reservation> {
    std::iter::from_fn(|| acquire(pool, principal).ok()).collect()
}

#[test]
fn one_principal_alone_takes_all_but_the_headroom_which_others_get_without_shedding() {
    let pool = units(320);
    let alice = fill(&pool, "alice");
    assert_eq!(alice.len(), 310);
    let bob = [(); 10].map(|()| acquire(&pool, "bob").unwrap());
    assert!(!alice.iter().any(is_shed));
    let usage = pool.usage(1);
    assert_eq!((usage.used, usage.heaviest), (320, vec![("alice".into(), 310)]));
    drop((alice, bob));
    assert_eq!((pool.used(), pool.usage(1).heaviest), (0, vec![]));
}

#[test]
fn a_second_greedy_principal_sheds_the_first_ones_newest_down_to_an_equal_share() {
    let pool = units(20);
    let alice = fill(&pool, "alice");
    let bob = fill(&pool, "bob");
    assert_eq!(Vec::from_iter(alice.iter().map(is_shed)), [[false; 10], [true; 10]].concat());
    assert_eq!((bob.len(), pool.usage(0).shed), (10, 10));
    assert!(acquire(&pool, "alice").is_err() && !bob.iter().any(is_shed));
}

#[test]
fn a_light_principal_who_keeps_returning_sheds_only_once() {
    let pool = units(4);
    let mut alice = Vec::new();
    for _ in 0..5 {
        alice.extend(fill(&pool, "alice"));
        drop(acquire(&pool, "bob").unwrap());
        alice.retain(|reservation| !is_shed(reservation));
    }
    assert_eq!((alice.len(), pool.usage(0).shed), (3, 1));
}

#[test]
fn somebody_who_holds_nothing_gets_in_and_is_next_within_the_limit() {
    let pool = units(1);
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|it| acquire(&pool, it).unwrap());
    assert!(acquire(&pool, "bob").is_err() && !is_shed(&alice));
    let mut turn = pin!(bob.until_within_limit());
    assert!(alice.is_within_limit() && (&mut turn).now_or_never().is_none());
    drop(alice);
    assert!(turn.now_or_never().is_some() && !carol.is_within_limit());
}

#[test]
fn those_with_no_key_are_shed_for_anybody_down_to_the_headroom_and_shed_nobody() {
    let pool = units(64);
    let mut anonymous = fill(&pool, ANONYMOUS);
    let mut alice = Vec::new();
    while let Ok(one) = acquire(&pool, "alice") {
        alice.push(one);
        anonymous.retain(|reservation| !is_shed(reservation));
    }
    assert_eq!((alice.len(), anonymous.len()), (62, 2));
    assert!(acquire(&pool, ANONYMOUS).is_err());
    let _bob = acquire(&pool, "bob").unwrap();
    assert!(is_shed(&anonymous[1]) && !alice.iter().any(is_shed));
}

#[test]
fn trimming_sheds_the_oldest_of_whoever_holds_most() {
    let pool = FairPool::of_spare_bytes(FULL, 30);
    let all = ["bob", "alice", "alice", "alice"].map(|principal| {
        let reservation = pool.reserve(&Consumer::new(principal.into()));
        reservation.resize(10);
        pool.trim();
        reservation
    });
    assert_eq!(all.each_ref().map(is_shed), [false, true, false, false]);
}

#[test]
fn a_refused_request_sheds_nobody_and_a_light_holder_is_not_shed_in_place_of_a_heavy_one() {
    let pool = FairPool::of_bytes(FULL, 8 * MIB);
    let bob = [(); 2].map(|()| sized(&pool, "bob", 50_000).unwrap());
    let carol = sized(&pool, "carol", 8 * MIB).unwrap();
    assert!(sized(&pool, "alice", 8 * MIB).is_err());
    let tiny = pool.reserve(&Consumer::new("carol".into()));
    tiny.resize(1);
    assert!(sized(&pool, "alice", 8 * MIB).is_err());
    assert!(!bob.iter().chain([&carol, &tiny]).any(is_shed) && pool.usage(0).shed == 0);
}

#[test]
fn a_newcomer_with_the_largest_message_gets_in() {
    let pool = FairPool::of_bytes(FULL, 3 * MIB);
    let alice = [(); 3].map(|()| sized(&pool, "alice", MIB).unwrap());
    let _bob = sized(&pool, "bob", 4 * MIB).unwrap();
    assert_eq!(alice.each_ref().map(is_shed), [false, false, true]);
}

#[test]
fn a_removed_principal_loses_everything() {
    let pool = units(10);
    let all = ["alice", "bob", "alice"].map(|it| acquire(&pool, it).unwrap());
    pool.shed_principals(|principal| principal == "alice", "removed");
    let causes = all.each_ref().map(|it| it.consumer().until_shed().now_or_never());
    assert_eq!(causes, [Some("removed"), None, Some("removed")]);
}

/// Messages grow in a random order, and end when they are whole or shed.
#[test]
fn messages_that_arrive_together_stay_within_the_margin_and_never_all_wait() {
    const LIMIT: usize = 16 * MIB;
    const LARGEST: usize = 9 * MIB;
    for seed in 0..100 {
        let (mut random, pool) = (fastrand::Rng::with_seed(seed), FairPool::of_bytes(FULL, LIMIT));
        let principals = &["alice", "alice", "bob", "carol", ANONYMOUS][..random.usize(1..=5)];
        let mut messages = Vec::from_iter((0..40).map(|_| {
            let consumer = Consumer::new(principals[random.usize(..principals.len())].into());
            (pool.reserve(&consumer), random.usize(MIB..=LARGEST))
        }));
        while !messages.is_empty() {
            random.shuffle(&mut messages);
            let grows = |(reservation, size): &(Reservation, usize)| {
                reservation.try_resize((reservation.amount() + MIB / 2).min(*size)).is_ok()
            };
            let has_grown = messages.iter().any(grows);
            let count = messages.len();
            messages.retain(|(it, size)| !is_shed(it) && it.amount() < *size);
            assert!(has_grown || messages.len() < count, "seed {seed}: all wait");
            assert!(pool.used() <= LIMIT + LARGEST + MIB, "seed {seed}: {}", pool.used());
        }
        assert_eq!(pool.used(), 0);
    }
}
