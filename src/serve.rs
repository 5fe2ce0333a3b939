//! Runs the gateway for `greenroom serve`, and tells a newcomer what to try.

use std::fmt::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use greenroom_access::Admission;
use greenroom_cli::{Outcome, ServeArgs};
use greenroom_config::Config;
use greenroom_mcp::ConnectionServer;
use greenroom_net::http::local_url;
use greenroom_storage::{Store, admin_key_path};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::http::{self, ListenerDrain, Middleware};
use crate::reload::Reloader;
use crate::services::{Services, leak};
use crate::shutdown::{self, StopSignals};
use crate::{allocator, flusher, systemd, watch};

const MAX_FILES: u64 = 131_072;

/// Serves until SIGTERM or SIGINT.
pub fn run(args: ServeArgs) -> Outcome {
    greenroom_telemetry::start_logging(args.log_format)?;
    let config = args.load()?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    allow_many_connections();
    actix::System::new().block_on(serve(args, Arc::new(config)))
}

async fn serve(args: ServeArgs, config: Arc<Config>) -> Outcome {
    let (mut stop, mut hangup) = (StopSignals::catch()?, signal(SignalKind::hangup())?);
    // SIGXFSZ ends the process unless it is caught. Once it is, a write past `ulimit -f` fails as on a full disk.
    let _too_large = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let unusable =
        |error| format!("cannot use the data directory {}: {error}", config.data_dir.display());
    // The check of the store reads all of it.
    let store = allocator::without_keeping_memory(|| Store::open(&config.data_dir));
    let store = leak(store.map_err(unusable)?);
    let (socket, admin_socket) =
        (http::bind(config.listen)?, config.admin_listen.map(http::bind).transpose()?);
    let address = socket.local_addr()?;
    let admin_address = admin_socket.as_ref().map(TcpListener::local_addr).transpose()?;

    let admission = leak(Admission::new(&config));
    let middleware = Middleware {
        admission,
        drain: config.redis.as_ref().map(|_| leak(ListenerDrain::default())),
    };
    let serve_tunnel: ConnectionServer = Box::new(move |mcp, stream, connection| {
        Box::pin(http::tunnel::serve(middleware, mcp, stream, connection))
    });
    let services =
        leak(Services::new(&config, store, address, admission, serve_tunnel).map_err(unusable)?);
    let reloader = leak(Reloader::new(services, args, config.clone()));
    services.admin.on_reload(|| reloader.reload_for_admin());
    services.start(&config).await.map_err(unusable)?;

    let server = http::serve(services, middleware, &reloader.config, socket, admin_socket)?;
    let handle = server.handle();
    actix::spawn(server);
    std::thread::Builder::new().name("save".into()).spawn(|| flusher::run(services))?;
    actix::spawn(watch::watch(reloader));
    actix::spawn(allocator::release_free_memory());
    actix::spawn(async move {
        while hangup.recv().await.is_some() {
            let _ = reloader.reload().await;
        }
    });
    print_banner(banner(&config, address, admin_address))?;
    drop(config);
    systemd::ready();

    stop.next().await;
    let grace = reloader.config.load().timeouts.drain;
    shutdown::run(services, middleware.drain, &handle, grace, &mut stop).await
}

/// The usual soft limit of 1,024 files is a few hundred calls.
fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(MAX_FILES).min(MAX_FILES);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// Prints the banner after the log's first lines, from a thread of its own, since nobody may be reading.
fn print_banner(banner: String) -> std::io::Result<()> {
    let print = move || {
        greenroom_telemetry::flush_log();
        std::io::Write::write_all(&mut std::io::stdout(), banner.as_bytes())
    };
    std::thread::Builder::new().name("banner".into()).spawn(print).map(drop)
}

fn banner(config: &Config, address: SocketAddr, admin: Option<SocketAddr>) -> String {
    let scheme = config.scheme();
    let url = local_url(scheme, address);
    let admin_url = local_url(scheme, admin.unwrap_or(address));
    let key_file = admin_key_path(&config.data_dir).display().to_string();
    let servers: Vec<String> =
        config.servers.iter().map(|server| server.name.escape_debug().to_string()).collect();
    let source = config.path.as_ref().map(|path| path.display().to_string());
    let request = match source {
        None => {
            r#""method":"tools/call","params":{"name":"sample_echo","arguments":{"text":"hello"}}"#
        }
        Some(_) => r#""method":"tools/list""#,
    };
    let mut text = format!("Greenroom is listening on {scheme}://{}\n\n", address);
    for (label, value) in [
        ("Config", source.unwrap_or("built in (`greenroom init` writes one of your own)".into())),
        ("Servers", if servers.is_empty() { "none".into() } else { servers.join(", ") }),
        ("MCP", format!("{url}/mcp")),
        ("Dashboard", format!("{admin_url}/admin")),
        ("Admin key", key_file.clone()),
    ] {
        let _ = writeln!(text, "  {label:<10} {value}");
    }
    let key = shlex::try_quote(&key_file).unwrap_or_default();
    let body = format!(r#"{{"jsonrpc":"2.0","id":1,{request}}}"#);
    text + &format!(
        "\nTry it:\n\n  curl {url}/mcp -H \"Authorization: Bearer $(cat {key})\" -d '{body}'\n\n"
    )
}
