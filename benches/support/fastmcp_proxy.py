"""Runs FastMCP's proxy before the server at a URL, on a port of loopback."""

import sys

import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def main(upstream: str, port: int) -> None:
    # A client that is already connected is shared by every call, which is the proxy's cheapest way.
    async with Client(upstream) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1",
            port=port,
            json_response=True,
            show_banner=False,
            uvicorn_config={"access_log": False},
        )


uvloop.run(main(sys.argv[1], int(sys.argv[2])))
