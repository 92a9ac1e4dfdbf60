"""What an app sets up: its keys, tools, ownership records and resolvers. Each change is audited."""
