"""What an app sets up: its keys, tools, ownership records, resolvers and upstreams. Each change is audited."""
