"""JSON Schema. The jsonschema-rs library gives each verdict; the rest of this package corrects and explains."""

from fcaudit.checks.schema.compiled import Schema
from fcaudit.checks.schema.graph import SchemaError

__all__ = ["Schema", "SchemaError"]
