//! Plays the abuser: many clients that each do one thing, and do it again when the gateway stops them.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use memchr::memmem;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::caller::{Caller, HTTP, PROVIDER, Padding, STATEFUL};
use super::connection::{Connection, Head};
use super::upstream::{ECHO, HANG, MISSING, TRICKLE};
use crate::support::client::{Client, Request};

const LARGE: Padding = Padding { body: 0, answer: 9 << 20 };
const UPLOAD_BYTES: usize = 4 << 20;
const PIPELINED_BYTES: usize = 512 << 10;
/// The clients start one by one over this time.
const RAMP: Duration = Duration::from_secs(2);
/// A client that was refused or shed waits this long, as `Retry-After` asks.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SLOW_INTERVAL: Duration = Duration::from_millis(250);

/// What each of the abuser's clients does.
#[derive(Clone, Copy, PartialEq)]
pub enum Abuse {
    /// It asks this server or provider for 9 MiB, and reads only the start.
    Unread(&'static str),
    /// It asks the same, and reads 32 KiB a second.
    SlowRead(&'static str),
    /// It asks for 9 MiB that arrive slowly at the gateway.
    SlowArrival(&'static str),
    /// It sends a batch of 100 `tools/list`, and reads only the start of the reply.
    ListBatch,
    /// It sends all but the last byte of a chat request of 4 MiB.
    UnfinishedUpload,
    /// It makes a call that this server never answers.
    HangingCall(&'static str),
    /// It opens a session and its listening stream.
    Stream,
    /// It opens one session after another, and uses each once.
    Sessions,
    /// It starts one session's instance after another, and leaves each idle.
    IdleInstances,
    /// It keeps a session's instance busy.
    BusyInstance,
    /// It shows no key and stays connected. Every other client first asks for `/healthz`.
    IdleSocket,
    /// It tries one wrong key after another.
    WrongKeys,
    /// It sends 512 KiB of requests behind one that is never answered, and leaves after 2 s.
    Pipeline,
    /// It asks for one made-up model after another. The provider serves half of them.
    MadeUpModels,
}

/// The abuser, and the counts of what became of their requests.
pub struct Abuser {
    caller: Caller,
    /// The requests, or idle sockets, that were begun.
    pub tried: Cell<u64>,
    /// The requests that were answered with an error.
    pub refused: Cell<u64>,
    /// The connections that the gateway closed.
    pub shed: Cell<u64>,
    /// The large replies that are held now, as far as the abuser can tell.
    pub holding: Cell<u64>,
}

/// Why a client has to start again.
enum Stopped {
    Refused,
    Shed,
}

impl From<io::Error> for Stopped {
    fn from(_: io::Error) -> Self {
        Self::Shed
    }
}

fn count(counter: &Cell<u64>) {
    counter.update(|count| count + 1);
}

/// Fails if the status, or the start of the body, shows an error.
fn accepted(head: &Head, body: &[u8]) -> Result<(), Stopped> {
    let is_error = memmem::find(&body[..body.len().min(256)], br#""error":"#).is_some();
    if head.status >= 400 || is_error { Err(Stopped::Refused) } else { Ok(()) }
}

impl Abuser {
    /// Makes an abuser who has done nothing yet.
    pub fn new(caller: Caller) -> Self {
        let (tried, refused, shed, holding) = Default::default();
        Self { caller, tried, refused, shed, holding }
    }

    /// Runs the clients until the future is dropped, which closes their connections.
    pub async fn run(&self, abuse: Abuse, clients: u32) {
        let client = async |number: u32| {
            sleep(RAMP * number / clients).await;
            loop {
                match self.connect_and_act(abuse, number).await {
                    Ok(()) => continue,
                    Err(Stopped::Refused) => count(&self.refused),
                    Err(Stopped::Shed) => count(&self.shed),
                }
                if abuse != Abuse::WrongKeys {
                    sleep(RETRY_AFTER).await;
                }
            }
        };
        (0..clients).map(client).collect::<FuturesUnordered<_>>().collect().await
    }

    async fn connect_and_act(&self, abuse: Abuse, number: u32) -> Result<(), Stopped> {
        let mut connection = Connection::open(self.caller.address).await?;
        self.act(abuse, number, &mut connection).await
    }

    async fn act(&self, abuse: Abuse, number: u32, on: &mut Connection) -> Result<(), Stopped> {
        let (caller, none) = (self.caller, Padding::default());
        let call = |to, name: &str, padding| caller.call(&Client::Bare, to, name, padding);
        match abuse {
            Abuse::Unread(to) => self.hold(on, &call(to, ECHO, LARGE), false).await,
            Abuse::SlowRead(to) => self.hold(on, &call(to, ECHO, LARGE), true).await,
            Abuse::SlowArrival(to) => self.send(on, &call(to, TRICKLE, LARGE)).await.map(drop),
            Abuse::ListBatch => {
                let list = |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/list"});
                let batch = Request::new(&caller.url("/mcp"), &(0..100).map(list).collect());
                self.hold(on, &batch.with_key(caller.key), false).await
            }
            Abuse::UnfinishedUpload => {
                let head = call(PROVIDER, ECHO, none).head_on_the_wire(UPLOAD_BYTES);
                count(&self.tried);
                on.write(head.as_bytes()).await?;
                on.write(&vec![b' '; UPLOAD_BYTES - 1]).await?;
                accepted(&on.head().await?, b"")
            }
            Abuse::HangingCall(to) => self.send(on, &call(to, HANG, none)).await.map(drop),
            Abuse::Stream => {
                let session = self.open_session(on).await?;
                accepted(&on.start(&caller.listen(&session)).await?, b"")?;
                Err(on.closed().await.into())
            }
            Abuse::Sessions => loop {
                let session = self.open_session(on).await?;
                let level = json!({"level": "error"});
                self.send(on, &caller.rpc(&session, 1, "logging/setLevel", level)).await?;
            },
            Abuse::IdleInstances => loop {
                let session = self.open_session(on).await?;
                self.send(on, &caller.call(&session, STATEFUL, ECHO, none)).await?;
                sleep(SLOW_INTERVAL).await;
            },
            Abuse::BusyInstance => {
                let session = self.open_session(on).await?;
                self.send(on, &caller.call(&session, STATEFUL, HANG, none)).await.map(drop)
            }
            Abuse::IdleSocket => {
                count(&self.tried);
                if number.is_multiple_of(2) {
                    on.exchange(&Request::get(&caller.url("/healthz"))).await?;
                }
                Err(on.closed().await.into())
            }
            Abuse::WrongKeys => loop {
                let key = format!("a-wrong-key-numbered-{}", self.tried.get());
                self.send_regardless(on, &Request::get(&caller.url("/v1/models")).with_key(&key))
                    .await?;
            },
            Abuse::Pipeline => {
                let next = Request::get(&caller.url("/healthz")).on_the_wire();
                let behind = next.repeat(PIPELINED_BYTES / next.len());
                on.write(call(HTTP, HANG, none).on_the_wire().as_bytes()).await?;
                // The call must be under way before the rest arrives.
                sleep(SLOW_INTERVAL).await;
                on.write(behind.as_bytes()).await?;
                count(&self.tried);
                // Leaving and coming back keeps some of the calls young until the abuse ends.
                timeout(2 * RETRY_AFTER, on.closed()).await.map_or(Ok(()), |end| Err(end.into()))
            }
            Abuse::MadeUpModels => loop {
                let tried = self.tried.get();
                let kind = if tried.is_multiple_of(2) { MISSING } else { "served" };
                self.send_regardless(on, &call(PROVIDER, &format!("{kind}-{tried}"), none)).await?;
                sleep(Duration::from_millis(4)).await;
            },
        }
    }

    async fn send(&self, on: &mut Connection, request: &Request) -> Result<Head, Stopped> {
        count(&self.tried);
        let (head, body) = on.exchange(request).await?;
        accepted(&head, &body).map(|()| head)
    }

    /// Sends a request, and keeps the connection even if it is refused.
    async fn send_regardless(&self, on: &mut Connection, request: &Request) -> Result<(), Stopped> {
        match self.send(on, request).await {
            Ok(_) => {}
            Err(Stopped::Refused) => count(&self.refused),
            Err(Stopped::Shed) => return Err(Stopped::Shed),
        }
        Ok(())
    }

    async fn open_session(&self, on: &mut Connection) -> Result<Client, Stopped> {
        let session = self.send(on, &self.caller.initialize()).await?.session;
        Ok(Client::Legacy { session: session.ok_or(Stopped::Refused)? })
    }

    /// Sends a request, and leaves its reply unread or reads it slowly.
    async fn hold(
        &self,
        on: &mut Connection,
        request: &Request,
        reads: bool,
    ) -> Result<(), Stopped> {
        count(&self.tried);
        let head = on.start(request).await?;
        accepted(&head, on.peek().await?)?;
        count(&self.holding);
        loop {
            sleep(SLOW_INTERVAL).await;
            // A close waits behind the unread bytes, so only a write reveals it. HTTP allows empty lines
            // between requests.
            if on.write(b"\r\n").await.is_err() || reads && on.skip().await.is_err() {
                self.holding.update(|count| count - 1);
                return Err(Stopped::Shed);
            }
        }
    }
}
