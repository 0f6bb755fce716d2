"""Long chains of transformations. A step that is refused is dropped, and the chain goes on."""

import treadle as tr

from .kernels import inputs_of, kernel_of, make_case
from .trial import Trial, applying


def _draw_step(pick, knl):
    loops = sorted(knl.all_inames())
    loop, other = pick.choice(loops), pick.choice(loops)
    some = pick.sample(loops, pick.randint(0, min(2, len(loops))))
    swept = pick.choice([some, [name for name in loops if "inner" in name]])
    temporaries = sorted(knl.temporary_variables) or ["none"]
    temporary = pick.choice(temporaries)
    array = pick.choice([*"abxxy", temporary])
    rule = pick.choice(sorted(knl.substitutions) or ["none"])
    within = f"id:{pick.choice(knl.instructions).id}"
    maybe = pick.choice([None, None, within])
    tag = pick.choice([None, "l.auto"])
    fresh = f"v{pick.randrange(10**6)}"
    pattern = pick.choice(["a[p]", "a[p, q]", "x[p]", "x[p, q]", "b[p, q]", "y[p]"])
    space = pick.choice(["private", "local", "global"])
    slabs = pick.choice([(0, 1), (1, 1), (1, 0)])
    reduced = pick.choice([name for name in loops if name.startswith("r")] or loops)
    rare = [
        ("split_iname", [loop, pick.choice([2, 3, 4])], {"slabs": slabs}),
        ("split_iname", [loop, 4], {"outer_tag": "g.0", "inner_tag": "l.0"}),
        ("tag_inames", [{loop: pick.choice(["l.auto", "ilp.seq", "unr_hint", "for"])}], {}),
        ("untag_inames", [loop], {}),
        ("distribute_loops", [loop, within], {}),
        ("map_domain", [f"{{[{loop}] -> [{fresh}]: {fresh} = 3 - {loop}}}"], {}),
        ("group_blocks", [loop, 2], {}),
        ("separate_launches", [[within, f"not {within}"]], {}),
        ("set_instruction_priority", [within, 1], {}),
        ("set_temporary_address_space", [temporary, space], {}),
        ("add_prefetch", [array, swept], {"temporary_address_space": space}),
        ("buffer_array", [array, swept], {"temporary_scope": space, "default_tag": tag}),
        ("precompute", [rule, swept], {"temporary_address_space": space}),
        ("expand_subst", [], {"within": maybe}),
        ("inline_temporaries", [temporary], {}),
        ("reuse_temporary", [[temporary, pick.choice(temporaries)]], {}),
        ("split_array_axis", [temporary, 0, 2], {}),
        ("multi_buffer", [temporary, pick.choice([2, 3])], {}),
        ("transpose_input", [pick.choice("ab"), 0], {"within": maybe}),
        ("add_cache_prefetch", [array, loop, 4], {}),
        ("stream_stores", [pick.choice("xy")], {}),
        ("collect_common_factors_on_increment", [temporary], {}),
        ("realize_reduction", [], {"force_scan": pick.random() < 0.3}),
        ("hoist_reductions", [], {}),
        ("make_reduction_inames_unique", [], {}),
        (pick.choice(["split_reduction_inward", "split_reduction_outward"]), [reduced], {}),
        ("split_k", [reduced, 2], {}),
        ("set_options", [], {"insert_gbarriers": True}),
        ("fold_constants", [], {}),
    ]
    if pick.random() < 0.35:
        return pick.choice(rare)
    return pick.choice(
        [
            ("split_iname", [loop, pick.choice([1, 2, 3, 4])], {"within": maybe}),
            ("split_iname", [loop, pick.choice([2, 4, 8])], {}),
            ("chunk_iname", [loop, pick.choice([2, 3])], {}),
            ("join_inames", [[loop, other]], {}),
            ("reorder_loops", [[loop, other]], {}),
            ("duplicate_inames", [loop, within], {}),
            ("rename_iname", [loop, other], {"existing_ok": True, "within": maybe}),
            ("affine_map_inames", [loop, fresh, f"{fresh} = {other} - {loop}"], {}),
            ("tag_inames", [{loop: pick.choice(["g.0", "g.1", "l.0", "l.0", "l.1"])}], {}),
            ("tag_inames", [{loop: pick.choice(["g.0", "l.0", "ilp", "vec", "unr"])}], {}),
            ("add_prefetch", [array, swept], {"default_tag": tag, "within": maybe}),
            ("add_prefetch", [array, swept], {"temporary_name": temporary}),
            ("add_prefetch", [array, swept], {"temporary_address_space": "global"}),
            ("buffer_array", [array, swept], {"default_tag": tag, "within": maybe}),
            ("extract_subst", [fresh, pattern, "p, q" if "q" in pattern else "p"], {}),
            ("reduction_arg_to_subst_rule", [loop], {}),
            ("precompute", [rule, swept], {"default_tag": tag, "within": maybe}),
            ("assignment_to_subst", [temporary], {"within": maybe}),
            ("privatize_temporaries_with_inames", [loop], {}),
            ("unprivatize_temporaries_with_inames", [loop], {}),
            ("alias_temporaries", [[temporary, pick.choice(temporaries)]], {}),
            ("save_and_reload_temporaries", [], {}),
            ("remove_unused_inames", [], {}),
            ("simplify_indices", [], {}),
        ]
    )


def make(pick, seed):
    case = make_case(pick)
    length, state = pick.choice([6, 12, 25]), pick.getstate()

    def schedule(knl, device):
        pick.setstate(state)
        for _ in range(length):
            try:
                changed = applying([_draw_step(pick, knl)])(knl)
                tr.runtime_source(changed, device)
                knl = changed
            except tr.Error as error:
                if "error[internal]" in str(error):
                    raise
        return knl

    return Trial(kernel_of(case), inputs_of(case, seed), schedule, tolerance=1e-4)
