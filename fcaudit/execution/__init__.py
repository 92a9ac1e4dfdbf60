"""All that happens to a call after the gate lets it in."""
