"""The sweep's features, each at sizes that no other topic has."""

import functools
import math
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import treadle as tr

from bench import fresh_process, loopy_peer, operator_peers, workloads
from bench.harness import Bench, Contender, aligned, kernel_contender
from bench.sweep.job import Feature, Job, command, script
from bench.timing import Entry
from bench.topics import _sparse_peers, arrays
from bench.topics.workloads import loopy_contenders
from bench.unscheduled import peers as unscheduled_peers
from bench.unscheduled import studied
from bench.unscheduled.case import Case, Draw

Make = Callable[[Bench, int, Path], Job]

LIBRARIES = {"cpu": "numpy", "opencl": "pyopencl", "cuda": "cupy"}
ELEMENTS = 2_590_013


def backend(bench: Bench) -> str:
    return bench.queue.device.backend


def sides(elements: int) -> tuple[int, int]:
    rows = math.isqrt(elements * 2 // 3) | 1
    return rows, elements // rows


def on_host_clock(make: Callable[[], Contender]) -> Entry:
    """A peer that is otherwise timed by device events, timed as Treadle is here."""

    def make_unclocked() -> Contender:
        contender = make()
        contender.clock = None
        return contender

    return make_unclocked


def on_library(bench: Bench, name: str, function: Callable[..., Any], *inputs: Any) -> Entry:
    """`function(module, *arrays)` on the arrays of the library `name`."""

    def make() -> Contender:
        library = arrays.Library(name, bench)
        placed = map(library.place, inputs)
        return Contender(functools.partial(function, library.functions, *placed), library.finish)

    return make


def kernel_job(bench: Bench, knl: Any, inputs: Any, expected: Any, peers: Any) -> Job:
    ours = {"treadle": lambda: kernel_contender(bench.queue, knl, inputs)}
    return Job(ours | peers, expected, "kernel", {"kernel.tr": tr.to_file_text(knl), **inputs})


def beside_loopy(bench: Bench, name: str, build: Callable[[Any], workloads.Workload]) -> Job:
    _, knl, make_inputs, reference = build(tr)
    inputs = make_inputs(np.random.default_rng(0))
    ((output, expected),) = reference(inputs).items()

    def peer() -> Contender:
        theirs = loopy_contenders(bench, name, build, inputs)["loopy"]()
        assert theirs.result
        return Contender(theirs.run, theirs.finish, lambda: theirs.result()[output])

    return kernel_job(bench, knl, inputs, expected, {"loopy": peer})


def scheduled(bench: Bench, size: int, _: Path) -> Job:
    return beside_loopy(bench, "dg_volume", functools.partial(workloads.dg_volume, nel=size))


def scheduled_transpose(bench: Bench, size: int, _: Path) -> Job:
    n, m = sides(size)
    return beside_loopy(bench, "transpose", functools.partial(workloads.transpose, n=n, m=m))


def unscheduled(case: type[Case], sizes: Callable[[int], tuple[int, ...]] = sides) -> Make:
    def make(bench: Bench, size: int, _: Path) -> Job:
        inputs = case.inputs(Draw(), *sizes(size))
        expected = case.arrays(np, **inputs)

        def formula(xp: Any, *placed: Any) -> Any:
            return case.arrays(xp, **dict(zip(inputs, placed, strict=True)))

        def with_loopy() -> Contender:
            lp = loopy_peer.import_loopy()
            knl = lp.make_kernel(case.domains, case.body, lang_version=(2018, 2))
            given = inputs | {"n": sizes(size)[0]}  # loopy cannot solve `n + taps - 1` for it.
            return loopy_peer.on_opencl(lp.set_options(knl, return_dict=True), given)

        name = LIBRARIES[backend(bench)]
        peers = {name: on_library(bench, name, formula, *inputs.values())}
        if name == "numpy":
            peers["numba"] = lambda: unscheduled_peers.with_numba(case, inputs, expected)
        job = kernel_job(
            bench,
            case.kernel(tr),
            inputs,
            expected,
            {"loopy": with_loopy} if name == "pyopencl" else peers,
        )
        job.tolerance = 1e-3
        return job

    return make


# The operations that PyOpenCL's arrays lack.
IN_LOOPY = {
    "add_transposed": ("{[i, j]: 0 <= i, j < n}", "out[j, i] = a[j, i] + b[i, j]"),
    "divide": ("{[i]: 0 <= i < n}", "out[i] = a[i] // 7"),
}


def operation_in_loopy(name: str, inputs: list[np.ndarray]) -> Contender:
    lp = loopy_peer.import_loopy()
    knl = lp.make_kernel(*IN_LOOPY[name], lang_version=(2018, 2))
    if name == "divide":
        knl = lp.add_dtypes(knl, {"out": np.int8})
    else:
        knl = lp.split_iname(knl, "j", 16, outer_tag="g.1", inner_tag="l.1")
    knl = lp.split_iname(
        knl, "i", 256 if name == "divide" else 16, outer_tag="g.0", inner_tag="l.0"
    )
    named = dict(zip("ab", inputs, strict=False))
    return loopy_peer.on_opencl(lp.set_options(knl, return_dict=True), named)


def array_operation(name: str, function: Callable[..., Any], count: int = 1) -> Make:
    def make(bench: Bench, size: int, _: Path) -> Job:
        shape = (math.isqrt(size),) * 2 if name == "add_transposed" else (size,)
        inputs = [*Draw()(count, *shape)]
        if name == "divide":
            inputs = [(255 * inputs[0] - 128).astype(np.int8)]
        names = ["treadle", LIBRARIES[backend(bench)]]
        contenders = {who: on_library(bench, who, function, *inputs) for who in names}
        if name in IN_LOOPY and contenders.pop("pyopencl", None):
            contenders["loopy"] = functools.partial(operation_in_loopy, name, inputs)
        files = dict(zip("ab", inputs, strict=False))
        return Job(contenders, function(np, *inputs), name, files, 1e-2 if name == "dot" else None)

    return make


def exponential(module: Any, a: Any) -> Any:
    return exponential_of(module)(a)


@functools.cache
def exponential_of(module: Any) -> Any:
    if hasattr(module, "exp"):
        return module.exp
    return __import__(module.__name__.replace("array", "clmath"), fromlist=["exp"]).exp


def random(bench: Bench, size: int, _: Path) -> Job:
    def make(name: str) -> Contender:
        library = arrays.Library(name, bench)
        if name in ("numpy", "cupy"):
            draw = library.functions.random.default_rng(1).random
        else:
            module = __import__(f"{name}.clrandom", fromlist=["PhiloxGenerator"])
            generator = module.PhiloxGenerator(library.queue.context, seed=1)
            draw = functools.partial(generator.uniform, library.queue)
        return Contender(functools.partial(draw, size, np.float32), library.finish)

    names = ["treadle", LIBRARIES[backend(bench)]]
    contenders: dict[str, Entry] = {name: functools.partial(make, name) for name in names}
    return Job(contenders, None, "random", {"a": np.zeros(size, bool)})


def transfer(direction: str) -> Make:
    def make(bench: Bench, size: int, _: Path) -> Job:
        a, names = Draw()(size), ["treadle", LIBRARIES[backend(bench)]]
        contenders: dict[str, Entry] = {
            name: functools.partial(arrays.transfer, bench, name, direction, a) for name in names
        }
        return Job(contenders, a, direction, {"a": a})

    return make


def program(bench: Bench, size: int, _: Path) -> Job:
    a, b = Draw()(2, size)
    source = f'extern "C" {arrays.CUDA_ADD}' if bench.is_cuda else arrays.OPENCL_ADD
    return Job(arrays.launches(bench, a, b), a + b, "program", {"source": source, "a": a, "b": b})


def operator_matrix(rows: int = 47, terms: int = 22) -> np.ndarray:
    rng = np.random.default_rng(5)
    # GiMMiK has no kernel for a matrix this full unless its values are few.
    return rng.choice(rng.normal(size=23), (rows, terms)) * (rng.random((rows, terms)) < 0.3)


def constant_operator(bench: Bench, size: int, _: Path) -> Job:
    a = operator_matrix()
    b = Draw()(a.shape[1], size, dtype=np.float64)

    def make(peer: Callable[..., operator_peers.Call]) -> Contender:
        library = arrays.Library(LIBRARIES[backend(bench)], bench)
        place = aligned if backend(bench) == "cpu" else library.place
        placed = place(b), place(np.zeros((len(a), size)))
        return Contender(peer(a, *placed), library.finish, lambda: placed[1])

    peers = operator_peers.products_on(backend(bench))
    entries = {name: functools.partial(make, peer) for name, peer in peers.items()}
    return kernel_job(bench, tr.make_constant_matmul(a), {"b": b}, a @ b, entries)


def matrix_product(bench: Bench, size: int, _: Path) -> Job:
    side = round(size ** (1 / 3))
    if backend(bench) == "opencl":
        build = functools.partial(workloads.matmul, prefetch=True, n=side // 64 * 64 or 64)
        job = beside_loopy(bench, f"matmul {side}", build)
        inputs = {name: job.files[name] for name in "ab"}
        return kernel_job(
            bench, build(tr)[0], inputs, job.expected, {"loopy": job.contenders["loopy"]}
        )
    a, b = Draw()(side - 5, side), Draw()(side, side + 5)
    knl = tr.make_kernel(
        "{[i,j,k]: 0<=i<m and 0<=j<n and 0<=k<l}", "c[i,j] = sum(k, a[i,k]*b[k,j])"
    )
    name, c = LIBRARIES[backend(bench)], a @ b
    peer = on_library(bench, name, lambda xp, a, b, c: xp.matmul(a, b, out=c), a, b, c)
    return kernel_job(bench, knl, {"a": a, "b": b}, c, {name: peer})


def sparse_matrix(rows: int) -> Any:
    """Rows of 3 to 14 entries, scattered near the diagonal."""
    import scipy.sparse

    rng = np.random.default_rng(0)
    rowptr = np.r_[0, rng.integers(3, 15, rows).cumsum()].astype(np.int32)
    places = np.repeat(np.arange(rows, dtype=np.int32), np.diff(rowptr))
    colidx = (places + rng.integers(-900, 900, len(places), np.int32)) % rows
    matrix = scipy.sparse.csr_matrix((rng.random(len(places)), colidx, rowptr), (rows, rows))
    matrix.sum_duplicates()
    return matrix


def csr_files(matrix: Any) -> dict[str, Any]:
    return {"rowptr": matrix.indptr, "colidx": matrix.indices, "values": matrix.data}


def sparse_product(bench: Bench, size: int, _: Path) -> Job:
    matrix, x = sparse_matrix(size), Draw()(size, dtype=np.float64)

    def ours() -> Contender:
        placed, y = tr.array.to_device(bench.queue, x), tr.array.empty(bench.queue, size, x.dtype)
        product = tr.sparse.Matrix(bench.queue, matrix).matvec
        return Contender(functools.partial(product, placed, y), bench.queue.finish)

    inputs = dict(rowptr=matrix.indptr, col=matrix.indices, val=matrix.data, x=x)
    peers: dict[str, dict[str, Entry]] = {
        "cpu": {
            "mkl": lambda: _sparse_peers.MklMatrix(matrix).contender(x),
            "scipy": Contender(lambda: matrix @ x),
        },
        "opencl": {
            "loopy": loopy_contenders(bench, "spmv_csr", workloads.spmv_csr, inputs)["loopy"]
        },
        "cuda": {"cusparse": on_host_clock(lambda: _sparse_peers.cusparse_csr(matrix, x, 1))},
    }
    contenders = {"treadle": ours, **peers[backend(bench)]}
    return Job(contenders, matrix @ x, "sparse", csr_files(matrix) | {"x": x})


def sparse_conversion(bench: Bench, size: int, _: Path) -> Job:
    matrix = sparse_matrix(size)
    contenders: dict[str, Entry] = {
        "treadle": Contender(lambda: tr.sparse.Matrix(bench.queue, matrix))
    }
    if backend(bench) == "cpu":
        contenders["mkl"] = Contender(lambda: _sparse_peers.MklMatrix(matrix))
    return Job(contenders, None, "sparse_conversion", csr_files(matrix))


def matrix_market(bench: Bench, size: int, folder: Path) -> Job:
    import scipy.io

    scipy.io.mmwrite(path := folder / "A.mtx", sparse_matrix(size))
    contenders: dict[str, Entry] = {
        "treadle": Contender(lambda: tr.sparse.Matrix(bench.queue, path)),
        "scipy": Contender(lambda: scipy.io.mmread(path, spmatrix=False).tocsr()),
    }
    return Job(contenders, None, "matrix_market")


def npy(order: Any, dtype: str) -> Make:
    def make(_: Bench, size: int, folder: Path) -> Job:
        a = Draw()(*sides(size), dtype=np.float64)
        peer = Contender(lambda: np.ascontiguousarray(np.load(folder / "a.npy"), np.float64))
        return Job({"numpy": peer}, a, "npy", {"a": a.astype(dtype, order)})

    return make


def generation(_: Bench, size: int, folder: Path) -> Job:
    def with_loopy() -> Contender:
        lp = loopy_peer.import_loopy()
        lp.set_caching_enabled(False)
        run = functools.partial(fresh_process.generate, lp, "array_chain", statements=size)
        return Contender(run)

    ours_path = str(folder / "kernel.tr")
    ours = Contender(lambda: tr.generate_code_v2(tr.read_kernel_file(ours_path)).device_code())
    files = {"kernel.tr": tr.to_file_text(workloads.array_chain(tr, size)[1])}
    return Job({"treadle": ours, "loopy": with_loopy}, None, "generation", files)


def kernel_file(_: Bench, size: int, folder: Path) -> Job:
    def with_loopy() -> Contender:
        path = folder / "kernel.pickle"
        path.write_bytes(pickle.dumps(workloads.array_chain(loopy_peer.import_loopy(), size)[1]))
        # Its statements are unpickled only when they are first used.
        return Contender(
            lambda: [
                s.expression
                for s in pickle.loads(path.read_bytes())["array_chain"].instructions
                if s.assignees
            ]
        )

    ours_path = str(folder / "kernel.tr")
    ours = Contender(lambda: tr.read_kernel_file(ours_path))
    files = {"kernel.tr": tr.to_file_text(workloads.array_chain(tr, size)[1])}
    return Job({"treadle": ours, "loopy's pickle": with_loopy}, None, "kernel_file", files)


SCRIPTS = {
    "numpy": "place = get = lambda x: x; xp = np",
    "cupy": "import cupy as xp; place, get = xp.asarray, xp.asnumpy",
    "pyopencl": "import pyopencl as cl, pyopencl.array as xp\n"
    "queue = cl.CommandQueue(cl.create_some_context(False))\n"
    "place, get = lambda x: xp.to_device(queue, x), xp.Array.get",
}


def command_run(bench: Bench, size: int, folder: Path) -> Job:
    x, y = Draw()(2, size)
    knl = tr.make_kernel("{[i]: 0<=i<n}", "z[i] = 2*x[i] + y[i]")
    name = LIBRARIES[backend(bench)]
    line = f"run kernel.tr -d {bench.device} -i x=x.npy -i y=y.npy -o z=ours.npy"
    text = f"""import numpy as np\n{SCRIPTS[name]}
np.save('theirs', get(2*place(np.load('x.npy')) + place(np.load('y.npy'))))"""
    contenders = {"treadle command": command(folder, line), name: script(folder, name, text)}
    return Job(contenders, 2 * x + y, files={"kernel.tr": tr.to_file_text(knl), "x": x, "y": y})


def command_spmv(bench: Bench, size: int, folder: Path) -> Job:
    import scipy.io

    matrix, x = sparse_matrix(size), Draw()(size, dtype=np.float64)
    scipy.io.mmwrite(folder / "A.mtx", matrix)
    name = "cupy" if bench.is_cuda else "scipy"
    text = f"""import numpy as np, scipy.io\n{SCRIPTS["cupy" if bench.is_cuda else "numpy"]}
from {"cupyx.scipy" if bench.is_cuda else "scipy"}.sparse import csr_matrix
np.save('theirs', get(csr_matrix(scipy.io.mmread('A.mtx')) @ place(np.load('x.npy'))))"""
    line = f"spmv A.mtx -d {bench.device} -i x=x.npy -o y=ours.npy"
    contenders = {"treadle command": command(folder, line), name: script(folder, name, text)}
    return Job(contenders, matrix @ x, files={"x": x})


def command_operator(_: Bench, size: int, folder: Path) -> Job:
    text = """import gimmik, numpy as np
open('theirs.cu', 'w').write(next(gimmik.CUDAMatMul(np.load('A.npy')).kernels(np.float64))[0])"""
    contenders = {
        "treadle command": command(folder, "operator A.npy --target cuda -o ours.cu"),
        "gimmik": script(folder, "gimmik", text),
    }
    return Job(contenders, files={"A": operator_matrix(*sides(size))})


def command_emit(_: Bench, size: int, folder: Path) -> Job:
    text = f"""import sys; sys.path.append({str(Path(__file__).absolute().parents[2])!r})
import loopy; from bench.fresh_process import generate
loopy.set_caching_enabled(False); generate(loopy, 'array_chain', statements={size})"""
    contenders = {
        "treadle command": command(folder, "emit kernel.tr --target opencl -o ours.cl"),
        "loopy": script(folder, "loopy", text),
    }
    return Job(contenders, files={"kernel.tr": tr.to_file_text(workloads.array_chain(tr, size)[1])})


def on_elements(make: Make, backends: str = "cpu opencl cuda") -> Feature:
    return Feature(make, 163, ELEMENTS, backends)


FEATURES = {
    "scheduled": Feature(scheduled, 11, 21_011),
    "scheduled_transpose": on_elements(scheduled_transpose),
    "unscheduled": on_elements(unscheduled(studied.Convolve2d)),
    "unscheduled_filter": on_elements(unscheduled(studied.Filter, lambda size: (size, 17))),
    "reduction": on_elements(unscheduled(studied.ColumnSums)),
    "scan": on_elements(unscheduled(studied.RunningSums)),
    "add": on_elements(array_operation("add", lambda _, a, b: a + b, 2)),
    "add_transposed": on_elements(array_operation("add_transposed", lambda _, a, b: a + b.T, 2)),
    "divide": on_elements(array_operation("divide", lambda _, a: a // 7)),
    "exp": on_elements(array_operation("exp", exponential)),
    "convert": on_elements(array_operation("convert", lambda _, a: a.astype(np.float64))),
    "sum": on_elements(array_operation("sum", lambda xp, a: xp.sum(a))),
    "max": on_elements(array_operation("max", lambda xp, a: xp.max(a))),
    "dot": on_elements(array_operation("dot", lambda xp, a, b: xp.dot(a, b), 2)),
    "random": on_elements(random),
    "upload": on_elements(transfer("upload")),
    "download": on_elements(transfer("download")),
    "program": on_elements(program, "opencl cuda"),
    "operator": Feature(constant_operator, 48, 48 * 929),
    "matrix_product": Feature(matrix_product, 23**3, 709**3),
    "sparse_product": Feature(sparse_product, 59, 223_007),
    "sparse_conversion": Feature(sparse_conversion, 59, 223_007),
    "generation": Feature(generation, 2, 10, "cpu"),
    "kernel_file": Feature(kernel_file, 2, 10, "cpu"),
    "npy": on_elements(npy("C", "=f8"), "cpu"),
    "npy_foreign": on_elements(npy("F", ">f8"), "cpu"),
    "matrix_market": Feature(matrix_market, 59, 29_009, "cpu"),
    "command_run": on_elements(command_run),
    "command_spmv": Feature(command_spmv, 59, 29_009),
    "command_operator": Feature(command_operator, 20, 1500, "cpu"),
    "command_emit": Feature(command_emit, 2, 10, "cpu"),
}
