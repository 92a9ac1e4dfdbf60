#!/usr/bin/env python
"""The checkout's form of the `fcaudit` command."""

from fcaudit.cli import main

if __name__ == "__main__":
    main(settings="config.settings")
