"""Functions of each element of an array, spelled as in `pyopencl.clmath`."""

from collections.abc import Callable

from ._core import Array, elementwise_function

_UNARY = (
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 fabs floor "
    "isfinite isinf isnan lgamma log log10 log1p log2 logb rint round rsqrt sin sinh sqrt tan "
    "tanh tgamma trunc"
)
_BINARY = "atan2 copysign fdim fmax fmin fmod hypot ldexp nextafter remainder"
_FORMULAS = {
    **{name: f"{name}(a)" for name in _UNARY.split()},
    **{name: f"{name}(a, b)" for name in _BINARY.split()},
    "exp10": "10**a",
    "pow": "a**b",
}

__all__ = sorted(_FORMULAS)


def __getattr__(name: str) -> Callable[..., Array]:
    if name not in _FORMULAS:
        raise AttributeError(f"module 'treadle.clmath' has no attribute '{name}'")
    function: Callable[..., Array] = elementwise_function(name, _FORMULAS[name])
    globals()[name] = function
    return function
