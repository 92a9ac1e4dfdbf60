import re

from tests.support.admin import Visitor

PASSWORD = "a long enough phrase"


def test_the_first_superuser_is_made_on_an_empty_directory_and_cannot_step_down(deploy):
    deployment = deploy("embedded", empty=True, DJANGO_SUPERUSER_PASSWORD=PASSWORD)
    deployment.run("createsuperuser", "--noinput", "--username", "root", "--email", "root@example.com")
    root = Visitor(deployment.serve().url)
    root.get("login/")
    home = root.log_in("root", PASSWORD).text
    for link in re.findall(r'href="(/admin/[^"]*)"', home):
        root.page(link)
    assert "User created user root" in root.read("changes/")
    assert "no superuser" in root.submit("auth/user/1/change/", role="viewer", active="on").text
    assert "root superuser" in root.read("auth/user/")
