"""Registering tools, and keeping their versions.

Every save goes through `registration.py`, from one of these:

- `editor/`, the admin's pages;
- `loading.py`, for a whole file, which `file_reader.py` reads for the commands in `file_commands.py`;
- `syncing.py`, for declarations in an app's code or in a request to the proxy;
- `mcp_servers/`, for those of an MCP server;
- `openapi/`, for the operations of a REST API;
- the API.

`keys_and_caps.py`, `references.py` and `python_handlers.py` each refuse one kind of unsafe save. `policy_cases.py`
tests a file's policy without saving it, and `backtest/` tries one on the recorded calls.
"""
