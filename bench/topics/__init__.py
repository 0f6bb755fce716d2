"""One module a topic. Its docstring's first line describes it, and `run(bench)` measures it:

def run(bench: Bench) -> None:
    table = bench.table("Copies", unit="GB/s")
    for name in bench.select(SIZES):
        x = np.random.default_rng(0).random(SIZES[name])
        contenders = {
            "treadle": lambda: kernel_contender(bench.queue, knl, {"x": x}),
            "numpy": lambda: Contender(x.copy),
        }
        table.compare(name, contenders, expected=x, work=2 * x.nbytes)

Modules whose names start with an underscore are not topics.
"""
