"""The fault run: writes with client retries while processes are killed and frozen, judged by the tool's own ledger."""
