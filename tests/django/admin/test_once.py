"""A form acts once, and reloading its answer posts nothing."""

import re
from concurrent.futures import ThreadPoolExecutor

from fcaudit.models import ApiKey, Submission
from tests.support.admin import form_fields, text_of

NEW_KEY = "fcaudit/apikey/add/"


def secret_in(response):
    found = re.search(r'class="secret">([^<]+)', response.text)
    return found and found[1]


def test_a_form_sent_many_times_at_once_makes_one_key_and_each_sender_sees_it(operator, app):
    fields = form_fields(operator.page(NEW_KEY)) | {"label": "clicked"}
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: operator.post(NEW_KEY, data=fields), range(6)))
    (secret,) = set(map(secret_in, answers))
    assert secret.startswith(ApiKey.objects.get(app__name=app.name, label="clicked").prefix)
    assert secret not in str(list(Submission.objects.values()))

    assert answers[0].request.method == "GET"
    reloaded = operator.get(str(answers[0].url))
    assert secret not in reloaded.text
    assert "It was shown once" in text_of(reloaded.text)
