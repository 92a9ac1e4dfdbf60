"""What the core and the App model both need. Every command loads the models, so this imports none of the policy."""

import math
from dataclasses import dataclass, field

DEFAULT_MAX_ROUNDS = 50


@dataclass(frozen=True, slots=True)
class SigningSecret:
    value: str = field(repr=False)
    # In Unix seconds. A secret that was replaced signs until then, so that handlers have time to follow.
    until: float = math.inf
