//! Runs nginx as a plain keep-alive proxy or file server: the cost of moving the bytes without reading
//! them.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use super::process::{self, Process};
use crate::Result;

/// A running nginx.
pub struct Nginx {
    pub process: Process,
    pub base: String,
}

impl Nginx {
    /// Starts nginx as a proxy in front of `upstream`.
    pub async fn before(folder: &Path, upstream: SocketAddr) -> Result<Self> {
        let pool = format!(
            "upstream mock {{ server {upstream}; keepalive 512; keepalive_requests 1000000000; }}"
        );
        let proxy = r#"
            location / {
                proxy_pass http://mock;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                # A large reply passes in large pieces, and never through the disk.
                proxy_buffers 16 64k;
                proxy_busy_buffers_size 256k;
                proxy_max_temp_file_size 0;
            }
        "#;
        Self::launch(folder, &pool, proxy).await
    }

    /// Serves each file of the folder as `/sendfile/NAME`, where the kernel sends it without a copy,
    /// and as `/read/NAME`.
    pub async fn serving(folder: &Path) -> Result<Self> {
        let files = "
            location /sendfile/ { alias ./; sendfile on; }
            location /read/ { alias ./; output_buffers 2 256k; }
        ";
        Self::launch(folder, "", files).await
    }

    async fn launch(folder: &Path, pool: &str, locations: &str) -> Result<Self> {
        let (address, config) = (process::free_address()?, folder.join("nginx.conf"));
        fs::write(&config, configuration(address, pool, locations))?;
        let mut command = Command::new(process::program("nginx")?);
        let process =
            Process::spawn(command.args(["-e", "stderr", "-p"]).arg(folder).arg("-c").arg(config))?;
        process::listening(address).await.ok_or("nginx did not start")?;
        Ok(Self { process, base: format!("http://{address}") })
    }
}

fn configuration(address: SocketAddr, pool: &str, locations: &str) -> String {
    format!(
        "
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
            {pool}
            server {{
                listen {address} reuseport;
                {locations}
            }}
        }}
        "
    )
}
