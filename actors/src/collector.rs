//! Broadcasts one message to many actors, and gathers their replies until one shared deadline.

use std::time::Duration;

use actix::{Message, Recipient};
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

/// The number of recipients that are asked at once.
const MAX_CONCURRENT: usize = 16;
/// A recipient that takes longer gives up its slot, and keeps its deadline.
const SLOT_TIMEOUT: Duration = Duration::from_secs(1);

/// The outcome of a broadcast, for each recipient.
#[derive(Debug, PartialEq)]
pub struct Report<K, T> {
    pub replies: Vec<(K, T)>,
    pub late: Vec<K>,
    /// The recipients that failed, each with its own error or a note that it is gone.
    pub failed: Vec<(K, String)>,
}

/// Sends the message to the recipients, and collects their replies. Every recipient gets the
/// message, even one whose turn comes only with the deadline.
pub async fn collect<K, M, T, E>(
    recipients: impl IntoIterator<Item = (K, Recipient<M>)>,
    message: M,
    deadline: Instant,
) -> Report<K, T>
where
    M: Message<Result = Result<T, E>> + Clone + Send + 'static,
    T: Send,
    E: Send + ToString,
{
    let slots = Semaphore::new(MAX_CONCURRENT);
    let ask = async |(key, recipient): (K, Recipient<M>)| {
        let slot = timeout_at(deadline, slots.acquire()).await;
        let mut reply = std::pin::pin!(recipient.send(message.clone()));
        if let Ok(prompt) =
            timeout_at(deadline.min(Instant::now() + SLOT_TIMEOUT), &mut reply).await
        {
            return (key, Ok(prompt));
        }
        drop(slot);
        (key, timeout_at(deadline, reply).await)
    };
    let mut report = Report { replies: Vec::new(), late: Vec::new(), failed: Vec::new() };
    for (key, reply) in join_all(recipients.into_iter().map(ask)).await {
        match reply {
            Ok(Ok(Ok(value))) => report.replies.push((key, value)),
            Ok(Ok(Err(error))) => report.failed.push((key, error.to_string())),
            Ok(Err(gone)) => report.failed.push((key, gone.to_string())),
            Err(_) => report.late.push(key),
        }
    }
    report
}

#[cfg(test)]
mod tests {
    use actix::{Actor, Context, Handler, ResponseFuture};

    use super::*;

    /// Replies after this many milliseconds with when it was asked, or fails at once if that is 0.
    struct Slow(u64);

    #[derive(Clone)]
    struct When;

    impl Message for When {
        type Result = Result<Instant, &'static str>;
    }

    impl Actor for Slow {
        type Context = Context<Self>;
    }

    impl Handler<When> for Slow {
        type Result = ResponseFuture<Result<Instant, &'static str>>;

        fn handle(&mut self, _: When, _: &mut Context<Self>) -> Self::Result {
            let (asked, delay) = (Instant::now(), self.0);
            Box::pin(async move {
                tokio::time::sleep(Duration::from_millis(delay)).await;
                if delay == 0 { Err("broken") } else { Ok(asked) }
            })
        }
    }

    /// Returns the report, with the tenths of a second after which each recipient was asked.
    fn run(delays: Vec<u64>) -> Report<usize, u128> {
        actix::System::new().block_on(async {
            tokio::time::pause();
            let start = Instant::now();
            let recipients =
                delays.into_iter().map(|delay| Slow(delay).start().recipient()).enumerate();
            let report = collect(recipients, When, start + Duration::from_secs(5)).await;
            let tenths = |(key, at): (usize, Instant)| (key, (at - start).as_millis() / 100);
            Report {
                replies: report.replies.into_iter().map(tenths).collect(),
                late: report.late,
                failed: report.failed,
            }
        })
    }

    #[test]
    fn only_sixteen_are_under_way_at_once() {
        let asked = run(vec![200; 40]).replies;
        let in_wave = |tenths| asked.iter().filter(|(_, at)| *at == tenths).count();
        assert_eq!([0, 2, 4].map(in_wave), [16, 16, 8]);
    }

    #[test]
    fn the_silent_give_up_their_slots_and_keep_their_deadline() {
        let Report { replies: asked, late, failed } =
            run([vec![60_000; 15], vec![4000, 100, 0]].concat());
        assert_eq!(asked, [(15, 0), (16, 10)]);
        assert_eq!(late, Vec::from_iter(0..15));
        assert_eq!(failed, [(17, "broken".to_owned())]);
    }
}
