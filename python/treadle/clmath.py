"""Functions of each element of an array, spelled as in `pyopencl.clmath`."""

from collections.abc import Callable

from ._core import Array, binary_function, unary_function

_UNARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor "
    "isfinite isinf isnan lgamma log log10 log1p log2 logb rint round rsqrt sin sinh sqrt tan "
    "tanh tgamma trunc"
)
_BINARY = "atan2 copysign fdim fmax fmin fmod hypot ldexp nextafter remainder"
_OF_ONE = {name: f"{name}(a)" for name in _UNARY.split()} | {"exp10": "10**a"}
_OF_TWO = {name: f"{name}(a, b)" for name in _BINARY.split()} | {"pow": "a**b"}

__all__ = sorted(_OF_ONE | _OF_TWO)


def __getattr__(name: str) -> Callable[..., Array]:
    function: Callable[..., Array]
    if name in _OF_ONE:
        function = unary_function(name, _OF_ONE[name])
    elif name in _OF_TWO:
        function = binary_function(name, _OF_TWO[name])
    else:
        raise AttributeError(f"module 'treadle.clmath' has no attribute '{name}'")
    globals()[name] = function
    return function
