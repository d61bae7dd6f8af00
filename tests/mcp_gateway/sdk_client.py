"""Runs inside the sandbox: the Python SDK's client, making the calls given as JSON."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def main():
    for server, mode, calls in json.loads(sys.argv[1]):
        pipe = StdioServerParameters(command="enforcer", args=["mcp", server])
        async with Client(pipe, mode=mode) as client:
            tools = [tool.name for tool in (await client.list_tools()).tools]
            results = [await client.call_tool(name, arguments) for name, arguments in calls]
            said = [[bool(result.is_error), result.content[0].text] for result in results]
            print(json.dumps({"version": client.protocol_version, "tools": tools, "said": said}))


asyncio.run(main())
