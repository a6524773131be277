"""How the examples check their results. Unlike `assert`, this still works under `python -O`."""

from weftline.tools import output


class WrongResult(Exception):
    """The message is the claim that turned out to be false."""


def check(holds: object, claim: str) -> None:
    if not holds:
        raise WrongResult(claim)
    output.say(f"ok: {claim}", style="green")
