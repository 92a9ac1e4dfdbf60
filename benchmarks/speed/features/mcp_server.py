"""An MCP server made with the official SDK. Given a port and a number of tools it serves HTTP, and otherwise stdio."""

import sys

from mcp.server import MCPServer


async def echo(text: str) -> dict[str, str]:
    """Give the text back."""
    return {"text": text}


if __name__ == "__main__":
    server = MCPServer("echo", log_level="ERROR")
    server.add_tool(echo)
    if sys.argv[1:]:
        port, tools = map(int, sys.argv[1:])
        for number in range(1, tools):
            server.add_tool(echo, name=f"echo_{number}")
        server.run("streamable-http", host="127.0.0.1", port=port)
    else:
        server.run()
