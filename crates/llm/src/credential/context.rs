//! Gives `reqsign` its access to HTTP, files and commands, none of which makes a worker wait.

use std::io::{self, Read};
use std::process::Stdio;
use std::time::Duration;

use awc::http::Method;
use bytes::Bytes;
use greenroom_net::CallError;
use greenroom_net::http::{BodyReader, Target};
use reqsign_core::{CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result};
use tokio::io::AsyncReadExt;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use url::Url;

use super::crypto::Ring;

/// The limit on a file, a command's output and a reply.
const MAX_BYTES: usize = 1 << 20;
const HTTP_TIMEOUT: Duration = Duration::from_secs(15);
/// A metadata service is on the machine or its link. Outside a cloud, nothing answers there.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes a context that has no variables and runs no command. It must be used on an actix thread.
pub fn new(extra_roots: Option<String>) -> Context {
    Context::new().with_crypto(Ring).with_file_read(Files).with_http_send(Http { extra_roots })
}

#[derive(Debug)]
struct Http {
    extra_roots: Option<String>,
}

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        // The future of an awc request cannot leave its thread, but the handle of its task can.
        let outcome = actix::spawn(send(request, self.extra_roots.clone())).await;
        let outcome = outcome.unwrap_or(Err(CallError::NotRun));
        outcome.map_err(|cause| Error::unexpected(cause.to_string()))
    }
}

async fn send(
    request: http::Request<Bytes>,
    extra_roots: Option<String>,
) -> std::result::Result<http::Response<Bytes>, CallError> {
    let illegal = || CallError::Unreachable("the address is not an HTTP URL".into());
    let (head, body) = request.into_parts();
    let url = Url::parse(&head.uri.to_string()).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(illegal)?;
    let method = Method::from_bytes(head.method.as_str().as_bytes()).map_err(|_| illegal())?;
    let headers =
        head.headers.iter().filter_map(|(name, it)| Some((name.as_str(), it.to_str().ok()?)));
    let target =
        Target::new(&url, headers, extra_roots.as_deref()).map_err(CallError::Unreachable)?;
    // Only metadata services use plain HTTP. Through a proxy, the proxy's own would answer.
    let (target, time_limit) = match url.scheme() {
        "http" => (target.direct(), METADATA_TIMEOUT),
        _ => (target, HTTP_TIMEOUT),
    };
    let exchange = async {
        let request = target.streaming_request(method.clone());
        let response =
            if method == Method::GET { request.send() } else { request.send_body(body) }.await?;
        let mut reply = http::Response::builder().status(response.status().as_u16());
        for (name, value) in response.headers() {
            reply = reply.header(name.as_str(), value.as_bytes());
        }
        let body = BodyReader::new(response, MAX_BYTES).whole().await?;
        reply.body(body).map_err(|_| CallError::InvalidResponse("it has an illegal header"))
    };
    timeout(time_limit, exchange).await.unwrap_or(Err(CallError::TimedOut))
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        read_file(path.into()).await.map_err(|error| {
            Error::config_invalid(format!("cannot read a file ({})", error.kind()))
                .with_source(error)
        })
    }
}

/// Reads a small file on another thread, less any byte order mark.
pub async fn read_file(path: std::path::PathBuf) -> io::Result<Vec<u8>> {
    let read = move || {
        // A pipe with no writer would hold the thread for ever.
        if !std::fs::metadata(&path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut bytes = Vec::new();
        std::fs::File::open(&path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    };
    spawn_blocking(read).await?
}

/// Runs the `credential_process` of an AWS profile.
#[derive(Debug)]
pub struct Commands;

impl CommandExecute for Commands {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        args: &'a [&'a str],
    ) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.env_remove("NOTIFY_SOCKET").kill_on_drop(true);
        let run = async {
            let mut child = spawn_blocking(move || command.spawn()).await??;
            let mut stdout = Vec::new();
            if let Some(pipe) = child.stdout.take() {
                pipe.take(MAX_BYTES as u64).read_to_end(&mut stdout).await?;
            }
            let status = child.wait().await?.code().unwrap_or(-1);
            io::Result::Ok(CommandOutput { status, stdout, stderr: Vec::new() })
        };
        run.await
            .map_err(|error| Error::config_invalid(format!("cannot run it ({})", error.kind())))
    }
}
