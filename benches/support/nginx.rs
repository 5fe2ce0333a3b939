//! nginx as a plain keep-alive proxy: the cost of moving the bytes without reading them.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use super::process::{self, Process};
use crate::Result;

pub struct Nginx {
    pub process: Process,
    pub base: String,
}

impl Nginx {
    pub async fn before(folder: &Path, upstream: SocketAddr) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let config = folder.join("nginx.conf");
        fs::write(&config, configuration(address, upstream))?;
        let mut command = Command::new(process::program("nginx")?);
        let process =
            Process::spawn(command.args(["-e", "stderr", "-p"]).arg(folder).arg("-c").arg(config))?;
        process::listening(address).await.ok_or("nginx did not start")?;
        Ok(Self { process, base: format!("http://{address}") })
    }
}

fn configuration(address: SocketAddr, upstream: SocketAddr) -> String {
    format!(
        r#"
        daemon off;
        pid nginx.pid;
        worker_processes auto;
        events {{ worker_connections 2048; }}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            # The built-in paths are writable only by root.
            client_body_temp_path temp;
            fastcgi_temp_path temp;
            proxy_temp_path temp;
            scgi_temp_path temp;
            uwsgi_temp_path temp;
            upstream mock {{
                server {upstream};
                keepalive 512;
                keepalive_requests 1000000000;
            }}
            server {{
                listen {address} reuseport;
                location / {{
                    proxy_pass http://mock;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                }}
            }}
        }}
        "#
    )
}
