//! Builds the `greenroom` binary: it wires the services together, listens, reloads and shuts down.

mod allocator;
mod embedder;
mod flusher;
mod http;
mod migrate;
mod reload;
mod serve;
mod services;
mod shutdown;
mod systemd;
mod watch;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    if std::env::args_os().nth(1).is_some_and(|it| it == greenroom_sandbox::LAUNCHER_ARGUMENT) {
        return greenroom_sandbox::run();
    }
    greenroom_cli::run(serve::run, migrate::run)
}
