"""What a PACS's status says of an object. C-STORE and STOW-RS share the codes (PS3.18 I.2)."""

import enum


class Outcome(enum.StrEnum):
    STORED = "stored"
    REFUSED = "refused"  # the PACS doesn't want this object
    FAILED = "failed"  # it may be the object, or the PACS


# The first row that holds a status decides. Any other is a refusal.
STATUSES = (
    ({0x0000}, Outcome.STORED),
    ({0x0001, 0x0107, 0x0116}, Outcome.STORED),  # the general warnings of PS3.7 C.4
    ({0x0111, 45070}, Outcome.STORED),  # it has the object already; the second is Azure's
    ({45071}, Outcome.FAILED),  # Azure: another request is storing it
    (range(0xB000, 0xC000), Outcome.STORED),  # the warnings of storage, such as a coerced attribute
    ({0x0110, 0x0213}, Outcome.FAILED),  # a processing failure, and a resource limitation
    (range(0xA700, 0xA800), Outcome.FAILED),  # out of resources
)


def outcome_of(status: int | None) -> Outcome:
    return next((outcome for codes, outcome in STATUSES if status in codes), Outcome.REFUSED)
