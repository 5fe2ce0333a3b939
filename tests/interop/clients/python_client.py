"""The Python SDK's client, taking orders from python.ts.

Each line of stdin is an order, `{"id", "action", ...}`. Orders run concurrently. Each is answered on
stdout by any number of `{"id", "event"}` and one `{"id", "result"}` or `{"id", "error"}`.
"""

import asyncio
import json
import sys
import traceback
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client import Transport
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ResourceUpdated
from pydantic import BaseModel

MODERN = "2026-07-28"

Json = dict[str, Any]


def report(order: Json, **outcome: object) -> None:
    """Writes a message about a command to stdout."""
    print(json.dumps({"id": order["id"], **outcome}), flush=True)


def wire_form(model: BaseModel) -> Json:
    """Returns a model as the JSON that MCP sends."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def transport(endpoint: Json) -> Transport:
    """Returns the SDK's transport for an endpoint."""
    match endpoint["transport"]:
        case "stdio":
            return stdio_client(StdioServerParameters.model_validate(endpoint))
        case "sse":
            return sse_client(endpoint["url"], headers=endpoint["headers"])
        case _:
            http = httpx2.AsyncClient(headers=endpoint["headers"], timeout=60)
            return streamable_http_client(endpoint["url"], http_client=http)


class RemoteClient:
    """An SDK client that carries out the commands of python.ts."""

    def __init__(self, endpoint: Json, persona: Json, revision: str) -> None:
        self.persona = persona
        self.revision = revision
        self.tasks: dict[int, asyncio.Task[None]] = {}
        self.subscription: Json | None = None
        self.client = Client(
            transport(endpoint),
            mode="auto" if revision == MODERN else "legacy",
            read_timeout_seconds=60,
            elicitation_callback=self.on_elicitation,
            sampling_callback=self.on_sampling,
            list_roots_callback=self.on_roots if "roots" in persona else None,
            message_handler=self.on_message,
        )

    async def on_elicitation(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        content = None if params.mode == "url" else {"name": self.persona["name"]}
        return types.ElicitResult(action="accept", content=content)

    async def on_sampling(self, context: object, params: object) -> types.CreateMessageResult:
        content = types.TextContent(text=self.persona["name"])
        return types.CreateMessageResult(role="assistant", model="none", content=content)

    async def on_roots(self, context: object) -> types.ListRootsResult:
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in self.persona["roots"]])

    async def on_message(self, message: object) -> None:
        if self.subscription and isinstance(message, types.ResourceUpdatedNotification):
            report(self.subscription, event=message.params.uri)

    async def call(self, order: Json) -> Json:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report(order, event={"progress": progress, "total": total})

        callback = on_progress if order["progress"] else None
        return wire_form(
            await self.client.call_tool(order["name"], order["args"], progress_callback=callback)
        )

    async def listen(self, order: Json) -> None:
        """Answers the order once the stream is acknowledged, then lasts as long as the stream."""
        async with self.client.listen(resource_subscriptions=[order["uri"]]) as stream:
            report(order, result=None)
            async for event in stream:
                if isinstance(event, ResourceUpdated):
                    report(order, event=event.uri)

    async def perform(self, order: Json) -> object:
        match order["action"]:
            case "list":
                return [wire_form(tool) for tool in (await self.client.list_tools()).tools]
            case "call":
                return await self.call(order)
            case "cancel":
                self.tasks[order["target"]].cancel()
            case "subscribe" if self.revision == MODERN:
                await self.listen(order)
            case "subscribe":
                self.subscription = order
                await self.client.subscribe_resource(order["uri"])
            case "roots":
                self.persona["roots"] = order["roots"]
                await self.client.send_roots_list_changed()
        return None

    async def obey(self, order: Json) -> None:
        try:
            report(order, result=await self.perform(order))
        except (Exception, asyncio.CancelledError):  # noqa: BLE001 - the test judges every failure
            report(order, error=traceback.format_exc())

    async def serve(self) -> None:
        orders = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(orders)
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
        async with self.client, asyncio.TaskGroup() as group:
            assert self.client.protocol_version == self.revision, self.client.protocol_version
            async for line in orders:
                order = json.loads(line)
                self.tasks[order["id"]] = group.create_task(self.obey(order))
            for task in self.tasks.values():
                task.cancel()


if __name__ == "__main__":
    asyncio.run(RemoteClient(**json.loads(sys.argv[1])).serve())
