from tests.support.admin import visitor


def test_a_viewer_sees_only_the_calls_of_their_apps(server, app):
    other = server.new_app()
    mine, theirs = app.call("my_tool", {}), other.call("their_tool", {})
    viewer = visitor(server, "viewer", app)
    page = viewer.page("fcaudit/call/")
    assert mine["id"] in page
    assert theirs["id"] not in page
    assert other.name not in page
    assert viewer.get("fcaudit/call/", params={"app": other.name}).status_code == 404
    assert theirs["id"] in visitor(server).page("fcaudit/call/")
