"""Takes the client's files from the server's source, so that there is one copy of them."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ClientParts(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # An sdist carries the files itself. Links would be simpler, but git does not make them on Windows.
        package = (root if (root / "PKG-INFO").exists() else root.parents[1]) / "fcaudit"
        build_data["force_include"] |= {str(package / part): f"fcaudit/{part}" for part in self.config["parts"]}
