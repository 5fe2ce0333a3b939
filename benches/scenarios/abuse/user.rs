//! Plays the well-behaved user, and the operator's probes. Each has a thread of its own.

use std::cell::RefCell;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use memchr::memmem;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::caller::{Caller, HTTP, PROVIDER, Padding, STATEFUL, STDIO};
use super::connection::{Connection, Head};
use super::upstream::ECHO;
use crate::Result;
use crate::support::client::{Client, Request};
use crate::support::mock::ANSWER;

/// The user keeps this many connections, and each makes a call in every interval.
const CONNECTIONS: u32 = 4;
const INTERVAL: Duration = Duration::from_millis(16);
/// One call in this many opens a connection of its own.
const NEW_CONNECTION_EVERY: usize = 5;
/// One call in this many has a larger body and a larger answer.
const LARGER_EVERY: usize = 47;
const LARGER: Padding = Padding { body: 64 << 10, answer: 64 << 10 };
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A call that takes longer has failed.
const TIMEOUT: Duration = Duration::from_secs(5);

/// What the user and the probes saw.
#[derive(Default)]
pub struct Experience {
    /// The milliseconds that each of the user's paced calls took.
    pub latencies: Vec<f64>,
    pub failures: Vec<String>,
}

impl Experience {
    /// Returns the latency that this share of the calls stayed within.
    pub fn percentile(&self, share: f64) -> f64 {
        let mut sorted = self.latencies.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get((sorted.len() as f64 * share) as usize).copied().unwrap_or(f64::NAN)
    }

    fn note<T>(&mut self, what: &str, outcome: Result<T>) {
        self.failures.extend(outcome.err().map(|error| format!("{what}: {error}")));
    }
}

/// The user and the probes at work.
pub struct User {
    stop: DropGuard,
    threads: [JoinHandle<Experience>; 2],
}

impl User {
    /// Opens the user's session, and starts the calls and the probes.
    pub async fn start(user: Caller, admin: Caller) -> Result<Self> {
        let session = Session::open(user).await?;
        let stop = CancellationToken::new();
        let (for_calls, for_checks) = (stop.clone(), stop.clone());
        let threads = [
            thread::spawn(move || actix::System::new().block_on(keep_calling(user, &for_calls))),
            thread::spawn(move || {
                actix::System::new().block_on(keep_checking(&session, admin, &for_checks))
            }),
        ];
        Ok(Self { stop: stop.drop_guard(), threads })
    }

    /// Waits for the calls under way, and returns what was seen.
    pub async fn finish(self) -> Result<Experience> {
        drop(self.stop);
        while !self.threads.iter().all(JoinHandle::is_finished) {
            sleep(Duration::from_millis(5)).await;
        }
        let [calls, checks] = self.threads.map(|it| it.join().map_err(|_| "the user panicked"));
        let mut experience = calls?;
        experience.failures.extend(checks?.failures);
        Ok(experience)
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(TIMEOUT, work).await.map_err(|_| "no answer in time")?
}

fn unexpected<T>(head: &Head, body: &[u8]) -> Result<T> {
    let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
    Err(format!("HTTP {} {start}", head.status).into())
}

/// Sends a request on a new connection, and fails unless its status is a success.
pub async fn fetch(caller: Caller, request: &Request) -> Result<(Head, Vec<u8>)> {
    let exchange = async { Ok(Connection::open(caller.address).await?.exchange(request).await?) };
    let (head, body) = in_time(exchange).await?;
    if head.status < 300 { Ok((head, body)) } else { unexpected(&head, &body) }
}

/// Makes a call, on a new connection if there is none, and fails unless the mock's whole answer comes.
async fn call(
    user: Caller,
    kept: &mut Option<Connection>,
    request: &Request,
    min_bytes: usize,
) -> Result<Vec<u8>> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => Connection::open(user.address).await?,
    };
    let (head, body) = connection.exchange(request).await?;
    if head.status != 200
        || body.len() < min_bytes
        || memmem::find(&body, ANSWER.as_bytes()).is_none()
    {
        return unexpected(&head, &body);
    }
    *kept = Some(connection);
    Ok(body)
}

/// Calls the HTTP server, the stdio server and the provider in turn, at a steady pace.
async fn keep_calling(user: Caller, stop: &CancellationToken) -> Experience {
    let experience = RefCell::new(Experience::default());
    let requests = [HTTP, STDIO, PROVIDER].map(|to| {
        (to, [Padding::default(), LARGER].map(|it| (user.call(&Client::Bare, to, ECHO, it), it)))
    });
    let on_one_connection = async |number: u32| {
        let (mut due, mut kept) = (Instant::now() + INTERVAL * number / CONNECTIONS, None);
        for turn in (number as usize * 11..).take_while(|_| !stop.is_cancelled()) {
            // A call that the one before it has delayed counts from when it was due, or a stall would
            // be only one sample.
            let began = if Instant::now() > due {
                due
            } else {
                sleep_until(due).await;
                Instant::now()
            };
            let (to, sizes) = &requests[turn % requests.len()];
            let (request, padding) = &sizes[usize::from(turn % LARGER_EVERY == 0)];
            let connection = if turn % NEW_CONNECTION_EVERY == 0 { &mut None } else { &mut kept };
            let outcome = in_time(call(user, connection, request, padding.answer)).await;
            let mut experience = experience.borrow_mut();
            experience.latencies.push(began.elapsed().as_secs_f64() * 1e3);
            experience.note(to, outcome);
            due += INTERVAL;
        }
    };
    join_all((0..CONNECTIONS).map(on_one_connection)).await;
    experience.into_inner()
}

/// A session of the user's, with an instance of the stateful server.
struct Session {
    user: Caller,
    client: Client,
    /// The instance's answer, which names it.
    instance: Vec<u8>,
}

impl Session {
    async fn open(user: Caller) -> Result<Self> {
        let session = fetch(user, &user.initialize()).await?.0.session.ok_or("no session id")?;
        let mut opened = Self { user, client: Client::Legacy { session }, instance: Vec::new() };
        opened.instance = opened.ask_instance().await?;
        Ok(opened)
    }

    async fn ask_instance(&self) -> Result<Vec<u8>> {
        let request = self.user.call(&self.client, STATEFUL, ECHO, Padding::default());
        in_time(call(self.user, &mut None, &request, 0)).await
    }

    async fn expect_same_instance(&self) -> Result<()> {
        if self.ask_instance().await? == self.instance {
            Ok(())
        } else {
            Err("another instance answered, so its state was lost".into())
        }
    }

    async fn listen(&self) -> Result<Connection> {
        in_time(async {
            let mut stream = Connection::open(self.user.address).await?;
            let head = stream.start(&self.user.listen(&self.client)).await?;
            if head.status == 200 { Ok(stream) } else { unexpected(&head, b"") }
        })
        .await
    }

    async fn end(&self) -> Result<()> {
        fetch(self.user, &self.user.listen(&self.client).into_delete()).await.map(drop)
    }
}

/// Opens a session, uses it once, and leaves it open.
pub async fn leave_session_idle(user: Caller) -> Result<()> {
    Session::open(user).await.map(drop)
}

/// Checks, without timing them, the probes, the admin API, and what a user holds and opens besides calls.
async fn keep_checking(session: &Session, admin: Caller, stop: &CancellationToken) -> Experience {
    let mut experience = Experience::default();
    let stream = session.listen().await;
    let get = |path| Request::get(&admin.url(path));
    let probes = [get("/healthz"), get("/readyz"), get("/admin/api/status").with_key(admin.key)];
    let short_session = async || {
        let short = Session::open(session.user).await?;
        let stream = short.listen().await;
        short.end().await.and(stream)
    };
    while stop.run_until_cancelled(sleep(CHECK_INTERVAL)).await.is_some() {
        let probing = join_all(probes.iter().map(|probe| fetch(admin, probe)));
        let (probed, kept, short) =
            tokio::join!(probing, session.expect_same_instance(), short_session());
        for (probe, outcome) in probes.iter().zip(probed) {
            experience.note(probe.host_and_path().1, outcome);
        }
        experience.note("the kept session", kept);
        experience.note("a new session", short);
    }
    let still_open =
        stream.and_then(|mut it| it.closed().now_or_never().map_or(Ok(()), |end| Err(end.into())));
    experience.note("the listening stream", still_open);
    experience.note("ending the session", session.end().await);
    experience
}
