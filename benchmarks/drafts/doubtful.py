"""The draft of someone who accepts every suggestion. `suggest` prints the doubtful ones only as comments."""

import yaml


def print_draft(app: str) -> None:
    """Runs inside the deployment."""
    from fcaudit.registry import apps
    from fcaudit.review.suggestions import drafting, values

    tools = drafting.draft(apps.find(app)).tools
    print(yaml.safe_dump([values.applied(tool.definition, (one.change for one in tool.suggestions)) for tool in tools]))
