"""Match strings as objects, which `&`, `|` and `~` combine."""

from collections.abc import Iterable


class MatchExpressionBase(str):
    """A match string."""

    def __and__(self, other: str) -> "MatchExpressionBase":
        return And([self, other])

    def __or__(self, other: str) -> "MatchExpressionBase":
        return Or([self, other])

    def __invert__(self) -> "MatchExpressionBase":
        return Not(self)


def parse_match(text: str | None) -> MatchExpressionBase:
    """`text` as an object. It is checked where it is used."""
    return MatchExpressionBase(text or "id:*")


def All() -> MatchExpressionBase:
    """Every statement."""
    return parse_match(None)


def And(children: Iterable[str]) -> MatchExpressionBase:
    """The statements that all of `children` select."""
    return parse_match(" and ".join(f"({parse_match(child)})" for child in children))


def Or(children: Iterable[str]) -> MatchExpressionBase:
    """The statements that any of `children` selects."""
    return parse_match(" or ".join(f"({parse_match(child)})" for child in children) or Not(All()))


def Not(child: str) -> MatchExpressionBase:
    """The statements that `child` does not select."""
    return parse_match(f"not ({parse_match(child)})")


def Id(glob: str) -> MatchExpressionBase:
    """The statements whose id fits."""
    return parse_match(f"id:{glob}")


def Tagged(glob: str) -> MatchExpressionBase:
    """The statements with a tag that fits."""
    return parse_match(f"tag:{glob}")


def Reads(glob: str) -> MatchExpressionBase:
    """The statements that read a variable whose name fits."""
    return parse_match(f"reads:{glob}")


def Writes(glob: str) -> MatchExpressionBase:
    """The statements that write a variable whose name fits."""
    return parse_match(f"writes:{glob}")


def Iname(glob: str) -> MatchExpressionBase:
    """The statements inside a loop whose name fits."""
    return parse_match(f"iname:{glob}")


def InKernel(glob: str) -> MatchExpressionBase:
    """The statements of the kernels whose name fits."""
    return parse_match(f"in_kernel:{glob}")
