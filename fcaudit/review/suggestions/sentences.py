"""The words for each kind of evidence. The command prints them in English, and the admin translates them."""

from fcaudit.reasons import gettext_noop as _

SENTENCES = {
    # Effects
    "hinted_read": _("Its MCP server says that it only reads."),
    "hinted_write": _("Its MCP server says that it changes something."),
    "hinted_idempotent": _("Its MCP server says that a repeat has no further effect."),
    "http_method": _("Its handler sends a %(method)s request."),
    "named_as_read": _("Its name has “%(word)s”, which says that it reads."),
    "named_as_write": _("Its name has “%(word)s”, which says that it changes something."),
    "named_as_cumulative": _("Its name has “%(word)s”, which a user may well want done twice."),
    "name_may_write": _("But its name has “%(word)s”, so it may change something too."),
    "described_as_write": _("Its description has “%(word)s”, so it may change something."),
    "described_as_read": _("Its description starts with “%(word)s”."),
    "returns_data": _("%(count)s of %(total)s results hold data."),
    "only_acknowledges": _("But %(count)s of %(total)s results only say that the call worked, as those of a write do."),
    "only_its_name": _("But neither its description nor its results bear that out."),
    "few_calls_for_a_read": _("Too few calls bear that out: %(total)s, where %(needed)s are needed."),
    "declared_read": _("But it is declared as a read."),
    "repeats_agree": _("%(same)s of %(total)s repeats got the same result."),
    "repeats_differ": _("%(changed)s of %(total)s repeats got another result, with no other write in between."),
    "may_be_idempotent": _("A write that sets a value would do the same."),
    "repeated_in_run": _("%(repeats)s of %(total)s calls repeated an earlier one in their run."),
    "repeats_may_be_mistakes": _("Those repeats may have been mistakes."),
    "only_if_write": _("This is for a write, and the tool's effect is not known."),
    # Ownership
    "owned": _("%(owned)s of %(total)s values of %(path)s belong to the actor, as %(type)s."),
    "is_actor": _("%(owned)s of %(total)s values of %(path)s are the actor's own id."),
    "some_created": _("Of those, an earlier write had created %(count)s."),
    "not_owned": _("Someone else's: %(foreign)s. In no record: %(unknown)s."),
    "owned_elsewhere": _("In other tools, %(owned)s of %(total)s ids named like %(path)s belong to the actor."),
    "often_not_owned": _("So many are not the actor's that this may be allowed, or the records incomplete."),
    "values_without_actor": _("Values that came with no actor, and would be blocked: %(count)s."),
    "type_has_no_records": _("No record of a %(type)s matched, so one from before these calls would be blocked."),
    "creates_ids": _("%(new)s of %(total)s values of %(path)s in its results were new ids."),
    "created_ids_used": _("Later uses of such an id by the same actor: %(count)s."),
    "type_not_checked": _("It matters only if the owner of a %(type)s is checked."),
    # Business keys
    "once_for_each": _("It was called for %(total)s different values of %(path)s."),
    "no_key_repeats": _("None of them came again in another call."),
    "key_retries": _("Identical repeats within a conversation: %(count)s."),
    "key_repeats": _("But other calls came for a value that was already used: %(count)s."),
    "named_as_final": _("Its name has “%(word)s”, which is done to a thing once."),
    "may_happen_again": _("Its name does not say that a second call for the same thing would be wrong."),
    "other_ids": _("It has other ids, which may belong in the business key."),
    "unsettled_calls": _("A business key cannot be added until its running and unknown calls are settled."),
    # Bounds
    "bound": _("The largest of %(total)s values of %(path)s was %(largest)s. This blocks any over %(limit)s."),
    "review_threshold": _(
        "The largest of %(total)s values of %(path)s was %(largest)s. This asks a reviewer over %(limit)s."
    ),
    "outliers": _("Values far above the rest, which were left out: %(count)s."),
    # Redaction
    "named_as_secret": _("%(path)s is named as a secret: “%(word)s”."),
    "declared_as_password": _("The schema says that %(path)s is a password."),
    "look_like_cards": _("%(count)s of %(total)s values of %(path)s look like card numbers."),
    "look_like_tokens": _("%(count)s of %(total)s values of %(path)s look like access tokens."),
    "secrets_in_text": _("%(count)s of %(total)s values of %(path)s have a card number or a token in their text."),
    "masks_whole_text": _("The whole text would be masked."),
    "may_be_no_secret": _("It may be no secret, such as the token of a page."),
    "model_may_need_it": _("The model would no longer see it, and may need it for a later call."),
    # Results
    "refusals": _("%(count)s of %(total)s results have this shape of a refusal."),
    "successes": _("%(count)s of %(total)s results have this shape, and no failure has it."),
    "error_may_have_acted": _("They do not show that nothing had changed, which a refusal must."),
    "no_successes": _("No other result was seen to compare them with."),
    # Recipients
    "typed": _("The user had typed %(typed)s of %(total)s values of %(path)s."),
    "returned_by": _("%(tool)s had returned another %(count)s."),
    "origin_unknown": _("Values that came from somewhere else: %(count)s."),
    # Doubts of any kind
    "few_values": _("That is too few to be sure: %(total)s, where %(needed)s are needed."),
    "loosens": _("It would let through calls that the present policy stops."),
    # Notes on a tool
    "effect_unknown": _("Nothing shows whether it reads or writes. Set its effect yourself."),
    "few_calls_of_tool": _("Too few calls for most suggestions: %(total)s, where %(needed)s are needed."),
    "policy_mismatch": _("Its policy does not fit the schema that the app declares, so nothing is suggested."),
    "recipient_without_history": _(
        "%(path)s may be a recipient, but the record has no messages or results to show where it came from."
    ),
    # Notes on an app
    "too_little_traffic": _(
        "There is too little traffic for a good draft. Usable calls: %(total)s, where %(needed)s or more are needed."
    ),
    "unregistered_tools": _("Calls of tools that are not registered, which were left out: %(count)s."),
    "no_actors": _("No call names an actor, so ownership cannot be suggested."),
    "no_records": _("The app has no ownership records. Load some with `fcaudit loadowners` to find what users own."),
    "no_results": _("No call has a result, so nothing that depends on results can be suggested."),
}
