"""Runs the Python SDK's client under the control of python.ts.

Each line of stdin is a command, `{"id", "action", ...}`. Commands run concurrently. Each is answered on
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


def report(command: Json, **outcome: object) -> None:
    """Writes a message about a command to stdout."""
    print(json.dumps({"id": command["id"], **outcome}), flush=True)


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

    async def call(self, command: Json) -> Json:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            report(command, event={"progress": progress, "total": total})

        callback = on_progress if command["progress"] else None
        return wire_form(
            await self.client.call_tool(command["name"], command["args"], progress_callback=callback)
        )

    async def listen(self, command: Json) -> None:
        """Answers the command once the stream is acknowledged, then lasts as long as the stream."""
        async with self.client.listen(resource_subscriptions=[command["uri"]]) as stream:
            report(command, result=None)
            async for event in stream:
                if isinstance(event, ResourceUpdated):
                    report(command, event=event.uri)

    async def perform(self, command: Json) -> object:
        match command["action"]:
            case "list":
                return [wire_form(tool) for tool in (await self.client.list_tools()).tools]
            case "call":
                return await self.call(command)
            case "cancel":
                self.tasks[command["target"]].cancel()
            case "subscribe" if self.revision == MODERN:
                await self.listen(command)
            case "subscribe":
                self.subscription = command
                await self.client.subscribe_resource(command["uri"])
            case "roots":
                self.persona["roots"] = command["roots"]
                await self.client.send_roots_list_changed()
        return None

    async def execute(self, command: Json) -> None:
        try:
            report(command, result=await self.perform(command))
        except (Exception, asyncio.CancelledError):  # noqa: BLE001 - the test judges every failure
            report(command, error=traceback.format_exc())

    async def serve(self) -> None:
        commands = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(commands)
        await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
        async with self.client, asyncio.TaskGroup() as group:
            assert self.client.protocol_version == self.revision, self.client.protocol_version
            async for line in commands:
                command = json.loads(line)
                self.tasks[command["id"]] = group.create_task(self.execute(command))
            for task in self.tasks.values():
                task.cancel()


if __name__ == "__main__":
    asyncio.run(RemoteClient(**json.loads(sys.argv[1])).serve())
