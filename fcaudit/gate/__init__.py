"""A turn's one way in, shared by the REST API, MCP, replay and the demo."""
