//! Measures what a proxy adds to a lone `tools/call`.
//!
//! The differences are a few microseconds. `wrk` counts in whole ones, adds made-up samples after a
//! stall, and cannot take turns shorter than a second, so this scenario has its own client.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::bare::BareProxy;
use crate::support::client::{Client, Request};
use crate::support::gateway::Gateway;
use crate::support::mock;
use crate::support::nginx::Nginx;
use crate::support::target::{Target, median};
use crate::{Options, Result};

const MAX_AGAINST_NGINX: f64 = 1.5;
const TURN: Duration = Duration::from_millis(50);
const TURNS_PER_SECOND: u32 = 10;
const TIMEOUT: Duration = Duration::from_secs(10);

struct Caller {
    name: String,
    request: Request,
    /// Holds the median of each turn.
    micros: Vec<f64>,
}

/// Returns the body of a reply, or `None` until all of it has arrived.
fn body(reply: &[u8]) -> Result<Option<&[u8]>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(reply)? else { return Ok(None) };
    let length = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
    match length.filter(|_| head.code == Some(200)) {
        Some(length) => {
            Ok(reply.get(start..start + str::from_utf8(length.value)?.parse::<usize>()?))
        }
        None => Err(format!("wrong reply: {}", String::from_utf8_lossy(reply)).into()),
    }
}

/// Returns the microseconds from sending a call to the last byte of its reply.
fn time_call(socket: &mut TcpStream, request: &[u8]) -> Result<f64> {
    let (mut reply, mut filled) = ([0; 4096], 0);
    let sent = Instant::now();
    socket.write_all(request)?;
    loop {
        let read = socket.read(&mut reply[filled..])?;
        let micros = sent.elapsed().as_secs_f64() * 1e6;
        filled += read;
        match body(&reply[..filled])?.map(String::from_utf8_lossy) {
            Some(body) if body.contains(mock::ANSWER) => return Ok(micros),
            Some(body) => return Err(format!("wrong reply: {body}").into()),
            None if read == 0 => return Err("a reply was cut short".into()),
            None => {}
        }
    }
}

impl Caller {
    fn new(name: &str, request: Request) -> Self {
        Self { name: name.into(), request, micros: Vec::new() }
    }

    /// Times a series of calls on a new connection, so that the series are spread over the proxy's workers.
    fn turn(&mut self) -> Result<()> {
        let mut socket = TcpStream::connect(self.request.host_and_path().0)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let (request, began, mut micros) = (self.request.on_the_wire(), Instant::now(), Vec::new());
        while micros.is_empty() || began.elapsed() < TURN {
            micros.push(time_call(&mut socket, request.as_bytes())?);
        }
        self.micros.push(median(micros));
        Ok(())
    }

    fn added_to(&self, direct: &Self) -> f64 {
        median(self.micros.iter().zip(&direct.micros).map(|(own, direct)| own - direct))
    }
}

/// Runs the latency scenario and returns its targets.
pub async fn run(options: &Options) -> Result<Vec<Target>> {
    let rounds = options.rounds * options.seconds * TURNS_PER_SECOND;
    println!("latency: tools/call\n1 connection, median of {rounds} rounds of {TURN:?}");
    let folder = tempfile::tempdir()?;
    let upstream = mock::serve_http()?;
    let nginx = Nginx::before(folder.path(), upstream).await?;
    let proxy = BareProxy::before(upstream).await?;
    let gateway = Gateway::before_mock(folder.path(), upstream).await?;
    let mut callers = vec![
        Caller::new("no proxy", Client::Bare.call(&format!("http://{upstream}"))),
        Caller::new("nginx", Client::Bare.call(&nginx.base)),
        Caller::new("bare proxy", Client::Bare.call(&proxy.base)),
    ];
    for client in [Client::Modern, Client::legacy(&gateway.url()).await?, Client::Bare] {
        let name = format!("greenroom, {} client", client.kind());
        callers.push(Caller::new(&name, client.call(&gateway.base)));
    }

    let (mut order, mut random) = (Vec::from_iter(&mut callers), fastrand::Rng::with_seed(1));
    for _ in 0..rounds {
        random.shuffle(&mut order);
        order.iter_mut().try_for_each(|caller| caller.turn())?;
    }

    let added = |caller: &Caller| caller.added_to(&callers[0]);
    let floor = added(&callers[1]);
    println!("{:<28}   p50 µs  added µs    ratio", "");
    for caller in &callers {
        let (name, whole, added) = (&caller.name, median(caller.micros.clone()), added(caller));
        println!("{name:<28}{whole:>9.1}{added:>10.1}{:>9.2}", added / floor);
    }
    if floor <= 0.0 {
        return Err("nginx seems to add nothing, so the machine is too noisy".into());
    }
    let target = |caller: &Caller| {
        let name = format!("added median latency, {} against nginx", caller.name);
        Target::at_most(name, added(caller) / floor, MAX_AGAINST_NGINX, "x")
    };
    Ok(callers[3..].iter().map(target).collect())
}
