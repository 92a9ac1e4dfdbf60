"""The fault run: writes with client retries while processes are killed, judged by the tool's own ledger."""
