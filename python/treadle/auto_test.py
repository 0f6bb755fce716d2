"""The interpreter, and tests of a scheduled kernel against it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from treadle import _core

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Check = Callable[[NDArray[Any], NDArray[Any]], tuple[bool, Any]]

__all__ = ["auto_test_vs_ref", "interpret", "random_arguments"]


def interpret(kernel: _core.Kernel, /, **arguments: Any) -> dict[str, NDArray[Any]]:
    """Runs the kernel as first written, with NumPy's arithmetic and no generated code.

    Returns the outputs by name, as new arrays. The arguments are left as they are.
    """
    return dict(_core.interpret(kernel, arguments))


def random_arguments(
    kernel: _core.Kernel, parameters: Mapping[str, Any] | None = None, seed: int = 0
) -> dict[str, Any]:
    """`parameters`, with a random value for each other input of the kernel."""
    given = dict(parameters or {})
    drawn = _core.random_arguments(kernel, given, seed)
    return {name: given.get(name, value[()]) for name, value in drawn.items()}


def auto_test_vs_ref(
    ref_prog: _core.Kernel,
    ctx: Any,
    test_prog: _core.Kernel | None = None,
    op_count: Iterable[float] | float = (),
    op_label: Iterable[str] | str = (),
    parameters: Mapping[str, Any] | None = None,
    print_ref_code: bool = False,
    print_code: bool = False,
    warmup_rounds: int = 2,
    dump_binary: bool = False,
    fills_entire_output: bool | None = None,
    do_check: bool = True,
    check_result: Check | None = None,
    max_test_kernel_count: int = 1,
    quiet: bool = False,
    blacklist_ref_vendors: Iterable[str] = (),
    ref_entrypoint: str | None = None,
    test_entrypoint: str | None = None,
) -> dict[str, Any]:
    """Runs `test_prog` on random inputs, compares it with `ref_prog` and times it.

    `ctx` is a context, a queue or a device's name. `parameters` gives sizes, and any scalar or
    array that is not to be random. `check_result(got, expected)` returns `(ok, message)`.
    Raises `AutomaticTestFailure` if an output differs. Returns the seconds for one call, and
    under "rates" each `op_count` over them, by its `op_label`.

    The reference needs no device, so `blacklist_ref_vendors` has no effect. Nor have
    `dump_binary`, `fills_entire_output`, `max_test_kernel_count` and the entry points.
    """
    test = ref_prog if test_prog is None else test_prog
    labels = [op_label] if isinstance(op_label, str) else list(op_label)
    counts = op_count if isinstance(op_count, Iterable) else [op_count]
    result = _core.auto_test_vs_ref(
        ref_prog,
        ctx,
        test,
        op_count=[float(count) for count in counts],
        op_label=labels,
        parameters=dict(parameters or {}),
        warmup_rounds=warmup_rounds,
        do_check=bool(do_check),
        check_result=check_result,
    )
    if not quiet:
        _print_code([ref_prog] * print_ref_code + [test] * print_code)
        print(f"{'matches the reference' if do_check else 'not checked'}: {result}")
    timings = {
        "elapsed_wall": result.elapsed_wall,
        "elapsed_event": result.elapsed_wall,
        "elapsed_event_marker": result.elapsed_wall,
        "timing_rounds": result.timing_rounds,
        "rates": dict(zip(labels, result.rates, strict=True)),
    }
    if do_check:
        timings["ref_elapsed_wall"] = timings["ref_elapsed_event"] = result.ref_elapsed_wall
    return timings


def _print_code(kernels: Iterable[_core.Kernel]) -> None:
    import treadle

    for kernel in kernels:
        print(treadle.generate_code_v2(kernel).device_code())
