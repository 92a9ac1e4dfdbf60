"""The REST API: thin views over the gate, the registry and the audit."""
