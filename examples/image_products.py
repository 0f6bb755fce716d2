"""Two matrix products that read their factors from images, tested against the plain kernel.

python examples/image_products.py [DEVICE]
"""

import sys

import numpy as np
import treadle as tr


def register_tiles(knl: tr.Kernel) -> tr.Kernel:
    """64 x 64 for each group, and 4 x 4 for each work item."""
    for axis, loop in enumerate("ij"):
        knl = tr.split_iname(knl, loop, 64, outer_tag=f"g.{axis}")
        knl = tr.split_iname(knl, f"{loop}_inner", 4, outer_tag=f"l.{axis}", inner_tag="ilp")
    knl = tr.split_iname(knl, "k", 16)
    knl = tr.split_iname(knl, "k_inner", 8, outer_tag="unr")
    # A loop that was split stands for its parts, and a tuple groups loops along one axis.
    rows = ["k_inner", "i_inner_inner", "i_inner_outer"]
    columns = ["k_inner", ("j_inner_inner", "j_inner_outer")]
    knl = tr.add_prefetch(knl, "a", rows, default_tag="l.auto")
    return tr.add_prefetch(knl, "b", columns, default_tag="l.auto")


def small_tiles(knl: tr.Kernel) -> tr.Kernel:
    """2 x 16 for each group, and four columns for each work item."""
    knl = tr.split_iname(knl, "i", 2, outer_tag="g.0", inner_tag="l.1")
    knl = tr.split_iname(knl, "j", 16, outer_tag="g.1")
    knl = tr.split_iname(knl, "j_inner", 4, outer_tag="ilp", inner_tag="l.0")
    knl = tr.split_iname(knl, "k", 2)
    knl = tr.add_prefetch(knl, "a", "i_inner, k_inner", default_tag="l.auto")
    return tr.add_prefetch(knl, "b", "j_inner, k_inner", default_tag="l.auto")


def main(device: str | None = None, size: int = 128) -> None:
    queue = tr.CommandQueue(device)
    formats = tr.get_supported_image_formats(
        queue.context, tr.mem_flags.READ_ONLY, tr.mem_object_type.IMAGE2D
    )
    if tr.ImageFormat(tr.channel_order.R, tr.channel_type.FLOAT) not in formats:
        sys.exit(f"{queue.device.name} has no images of one float")

    knl = tr.make_kernel(
        f"{{[i, j, k]: 0 <= i, j, k < {size}}}",
        "c[i, j] = sum(k, a[i, k]*b[k, j])",
        [*(tr.ImageArg(name, np.float32, shape=(size, size)) for name in "ab"), ...],
        name="image_product",
    )
    a, b = np.random.default_rng(0).random((2, size, size), np.float32)
    for schedule in (register_tiles, small_tiles):
        # An image stays on the device between calls; a NumPy array is uploaded at each.
        _, (c,) = schedule(knl)(queue, a=tr.image_from_array(queue.context, a), b=b)
        np.testing.assert_allclose(c.get(), a @ b, rtol=1e-4)
        print(f"{schedule.__name__}: correct")
        tr.auto_test_vs_ref(
            knl, queue.context, schedule(knl), op_count=[2 * size**3 / 1e9], op_label=["GFlops"]
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
