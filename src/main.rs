//! Greenroom puts a team's MCP servers behind one address.

mod access;
mod admin;
mod approval;
mod cli;
mod clock;
mod cluster;
mod config;
mod gateway;
mod llm;
mod mcp;
mod oauth;
mod telemetry;
mod transfer;
mod tunnel;
mod web;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    if std::env::args_os().nth(1).is_some_and(|it| it == greenroom_sandbox::LAUNCHER_ARGUMENT) {
        return greenroom_sandbox::run();
    }
    cli::run()
}
