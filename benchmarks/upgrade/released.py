import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.support import release, services
from tests.support.deployment import Deployment
from tests.support.tool_server import ToolServer


@contextmanager
def released_deployment():
    """An empty deployment of the last release, on PostgreSQL with Redis, and the maker of its HTTP tools."""
    with ExitStack() as stack:
        postgres = stack.enter_context(closing(services.Postgres(durable=True)))
        redis = stack.enter_context(closing(services.Redis()))
        tools = stack.enter_context(ToolServer())
        stack.callback(tools.shutdown)
        directory, source = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        variables = {"PYTHONPATH": str(release.unpack(source)), "FCAUDIT_HANDLERS": ""}
        with closing(Deployment(directory, postgres.new_database(), redis.url, **variables)) as deployment:
            yield deployment, tools.endpoint
