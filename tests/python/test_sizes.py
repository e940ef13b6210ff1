"""Sizes that vary: the ladder, the options size and constant, parts, and stages that are planned once."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import command_line
from graphs import assert_agree, ints, noise, peer_outputs, peer_session
from packages import import_or_skip

nnpass = import_or_skip("nnpass.ort", "lib/libnnpass_ort.so")


def parsed(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    return model


def compiles_for(model, feeds, device="cpu", **options):
    """Checks each result, and gives the program and how many plans each input needed."""
    program, session, counts = nnpass.compile(model, device, **options), peer_session(model), []
    for inputs in feeds:
        before = program.info().compiles
        assert_agree(program.run(inputs), peer_outputs(session, inputs))
        counts.append(program.info().compiles - before)
    return program, counts


def sizes_of(program, plan=-1):
    return {
        size["name"]: (size["min"], size["max"]) for size in program.explain("json")["plans"][plan]["sizes"]
    }


def rows(*counts, columns=8):
    return [{"x": noise(count, columns)} for count in counts]


DENSE = parsed("g (float[n,8] x) => (float[n,8] y) { p = MatMul(x, w)  y = Softmax(p) }", w=noise(8, 8))
U_NET = parsed(
    """g (float[1,4,h,w] x) => (float[1,4,h,w] y) {
        a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k)  b = Conv<strides=[2,2], pads=[1,1,1,1]>(a, k)
        up = Resize(b, , four)  y = Add(up, x) }""",
    k=noise(4, 4, 3, 3),
    four=np.float32([1, 1, 4, 4]),
)
# The rows whose first element is positive, and then a range that is as long as the data says.
STAGED = parsed(
    """g (float[n,8] x) => (float[?,8] y, int64[?] r) {
        first = Gather<axis=1>(x, zero)  keep = Greater(first, none)  kept = Compress<axis=0>(x, keep)
        y = MatMul(kept, w)  sizes = Abs(first)  sum = ReduceSum<keepdims=0>(sizes)  end = Cast<to=7>(sum)
        r = Range(zero, end, one) }""",
    w=noise(8, 8),
    zero=np.int64(0),
    one=np.int64(1),
    none=np.float32(0),
)


def test_a_rung_is_compiled_once(device):
    program, counts = compiles_for(DENSE, rows(40, 33, 64, 65, 50, 128), device)
    assert counts == [1, 0, 0, 1, 0, 0]
    assert sizes_of(program) == {"n": (65, 128)}


def test_the_ladder_can_be_switched_off():
    assert compiles_for(DENSE, rows(40, 33, 40, 0), without="ladder")[1] == [1, 1, 0, 1]


@pytest.mark.parametrize("model", [DENSE, STAGED], ids=["whole", "staged"])
def test_the_bits_do_not_depend_on_what_ran_before(model):
    feeds = rows(1, 9, 40, 64, 70, 300)
    forwards, backwards = nnpass.compile(model, "cpu"), nnpass.compile(model, "cpu")
    expected = [forwards.run(inputs)["y"] for inputs in feeds]
    with ThreadPoolExecutor(3) as pool:
        for want, got in zip(expected[::-1] * 3, pool.map(backwards.run, feeds[::-1] * 3), strict=True):
            np.testing.assert_array_equal(got["y"], want)


def test_a_rung_keeps_the_step_that_the_model_divides_by():
    program, counts = compiles_for(U_NET, [{"x": noise(1, 4, h, w)} for h, w in [(20, 36), (32, 60)]])
    assert counts == [1, 0]
    assert sizes_of(program) == {"h/4": (5, 8), "w/4": (9, 16)}
    with pytest.raises(nnpass.Error, match="1x4x24x36 and 1x4x21x36 do not broadcast"):
        program(noise(1, 4, 21, 36))


def test_a_size_that_follows_from_others_has_no_rung_of_its_own():
    model = parsed("""g (float[p,d] past, float[n,d] new, float[total,4] mask) => (float[total,4] y) {
        all = Concat<axis=0>(past, new)  y = Mul(all, mask) }""")
    feeds = [{"past": noise(p, 4), "new": noise(1, 4), "mask": noise(p + 1, 4)} for p in (17, 31, 32)]
    assert compiles_for(model, feeds)[1] == [1, 0, 0]


def test_only_the_size_that_a_branch_needs_is_exact():
    model = parsed(
        """g (float[n,m] x) => (float[n,m] y) {
        s = Shape<start=1>(x)  rest = Mod(s, two)  odd = Cast<to=9>(rest)
        y = If(odd) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }> }""",
        two=ints(2),
    )
    assert compiles_for(model, [{"x": noise(n, m)} for n, m in [(20, 5), (30, 5), (30, 6)]])[1] == [1, 0, 1]


def test_a_derived_size_of_one_broadcasts_at_exact_sizes():
    model = parsed(
        "g (float[n] x, float[m] z) => (float[m] y) { few = Slice(x, at, end)  y = Add(few, z) }",
        at=ints(4),
        end=ints(99),
    )
    feeds = [{"x": noise(n), "z": noise(m)} for n, m in [(9, 5), (5, 7), (10, 6)]]
    assert compiles_for(model, feeds)[1][2] == 0


def test_stages_are_planned_once_for_their_rungs(device):
    program, counts = compiles_for(STAGED, rows(100, 104, 100, 110), device)
    assert counts[0] > 0 and counts[1:] == [0, 0, 0]
    report = program.explain("json")
    assert any("y" in kernel["nodes"] for kernel in report["kernels"]) and len(report["plans"]) > 1


def test_stages_follow_the_data_to_other_rungs_and_to_nothing():
    positive = np.abs(noise(20, 8))
    program, counts = compiles_for(
        STAGED, [{"x": x} for x in (positive, -positive, 50 * positive, *[noise(20, 8)] * 2)]
    )
    assert counts[-1] == 0
    assert all("time_us" in kernel for kernel in program.profile(positive, format="json")["kernels"])


def test_ranges_reach_the_branches_of_an_if():
    model = parsed(
        """g (bool c, float[n,8] x) => (float[n,8] y) {
        y = If(c) <then_branch = t () => (a) { a = MatMul(x, w) },
                   else_branch = e () => (b) { b = Abs(x) }> }""",
        w=noise(8, 8),
    )
    feeds = [
        {"c": np.array(c), "x": noise(n, 8)} for c, n in [(True, 20), (False, 21), (True, 30), (False, 31)]
    ]
    assert compiles_for(model, feeds)[1] == [1, 1, 0, 0]
    fixed = nnpass.compile(model, "cpu", constant={"c": True}, size={"n": (1, 32)})
    assert [(port.name, port.shape) for port in fixed.inputs + fixed.outputs] == [
        ("x", (32, 8)),
        ("y", (32, 8)),
    ]
    assert_agree(fixed.run({"x": feeds[0]["x"]}), peer_outputs(model, feeds[0]))


def test_a_shape_that_is_data_is_checked_in_every_run():
    model = parsed("g (float[n] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }")
    feeds = [{"x": noise(a * b), "s": ints(a, b)} for a, b in [(5, 7), (7, 6), (9, 4)]]
    program, counts = compiles_for(model, [*feeds, {"x": noise(40), "s": ints(-1, 8)}])
    assert counts[:3] == [1, 0, 0]
    with pytest.raises(nnpass.Error, match="cannot reshape 35 to 5x6"):
        program(noise(35), ints(5, 6))


def test_sizes_are_declared_by_name_with_a_step(device):
    feeds = [{"x": noise(1, 4, h, w)} for h, w in [(8, 12), (20, 4)]]
    program, counts = compiles_for(U_NET, feeds, device, size={"h": (4, 32, 4), "x[3]": "4..16:4"})
    assert counts == [0, 0] and program.info().compiles == 1 and program.inputs[0].shape == (1, 4, 32, 16)
    with pytest.raises(nnpass.Error, match=r"it is 1x4x10x12, but the program takes 1x4x4..32:4x4..16:4"):
        program(noise(1, 4, 10, 12))


def test_a_size_that_is_declared_limits_the_ladder():
    program, _ = compiles_for(U_NET, [{"x": noise(1, 4, 24, 8)}], size={"h": (8, 24, 8)})
    with pytest.raises(nnpass.Error, match='the size "h" is 20, which is not among those declared'):
        program(noise(1, 4, 20, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "rows=1..4"}, 'no free size "rows"; it has n'),
        ({"size": "n=1..4:2"}, "the ends of 1..4 are not multiples of 2"),
        ({"size": "n=1..4:0"}, "the step must be at least 1"),
        ({"size": "n=1..4,4..8"}, "the parts must rise"),
        ({"size": "n=" + ",".join(map(str, range(17)))}, "more plans than the limit of 16"),
        ({"constant": "z=1"}, 'the model has no input "z"'),
        ({"constant": "x=1,2,3"}, "it has 8 elements, but 3 are given"),
    ],
)
def test_wrong_declarations_are_refused(options, message):
    with pytest.raises(nnpass.Error, match=message):
        nnpass.compile(DENSE, "cpu", **options)


def test_parts_share_their_weights_and_are_saved(device):
    model = parsed("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=noise(64, 64))
    feeds = rows(30, 1, 4, 1, columns=64)
    program, counts = compiles_for(model, feeds, device, size={"n": [1, (4, 40)]})
    assert counts == [0] * 4 and program.info().compiles == 2
    assert [sizes_of(program, part) for part in (0, 1)] == [{"n": (1, 1)}, {"n": (4, 40)}]
    assert program.info().persistent_bytes == 64 * 64 * 4
    with pytest.raises(nnpass.Error, match="between the parts"):
        program(noise(2, 64))
    again = pickle.loads(pickle.dumps(program))
    assert again.info().compiles == (2 if device == "cpu" else 0)
    for inputs in feeds:
        np.testing.assert_array_equal(again(**inputs), program(**inputs))


def test_each_part_checks_its_indices():
    model = parsed("g (int64[n] i) => (float[n] y) { y = Gather(table, i) }", table=noise(4))
    program, _ = compiles_for(model, [{"i": ints(3)}, {"i": ints(1, 0)}], size={"n": "1,2..9"})
    for indices in (ints(4), ints(0, 4)):
        with pytest.raises(nnpass.Error, match="index 4"):
            program(indices)


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, z)",
        "y = Sub(z, x)",
        "s = Shape(x)  y = Expand(z, s)",
        "c = Less(x, z)  y = Where(c, z, x)",
    ],
)
def test_an_input_s_size_of_one_broadcasts(device, body):
    model = parsed(f"g (float[h,w] x, float[a,b] z) => (float[?,?] y) {{ {body} }}")
    shapes = [((4, 6), (1, 1)), ((4, 6), (4, 1)), ((1, 6), (3, 6)), ((4, 6), (4, 6))]
    feeds = [{"x": noise(*x), "z": -noise(*z)} for x, z in shapes]
    program, _ = compiles_for(model, feeds, device, shape={"x": "1..8x2..8", "z": "1..8x1..8"})
    with pytest.raises(nnpass.Error, match="do not broadcast"):
        program(noise(4, 6), noise(2, 6))


def test_a_product_s_batch_of_one_broadcasts():
    model = parsed("g (float[a,2,3] x, float[b,3,2] z) => (float[?,2,2] y) { y = MatMul(x, z) }")
    feeds = [{"x": noise(a, 2, 3), "z": noise(b, 3, 2)} for a, b in [(1, 4), (4, 1), (3, 3)]]
    compiles_for(model, feeds, size={"a": (1, 4), "b": (1, 4)})


def test_zeros_of_a_size_that_varies_are_not_stored():
    layer = """t{0} = Transpose<perm=[0,2,1]>(x{0})  s{0} = MatMul(x{0}, t{0})  h{0} = Shape(s{0})
        c{0} = ConstantOfShape(h{0})  z{0} = Mul(c{0}, zero)  a{0} = Add(s{0}, z{0})  p{0} = Softmax(a{0})
        x{1} = MatMul(p{0}, x{0}) """
    layers = layer.format(0, 1) + layer.format(1, 2)
    model = parsed(f"g (float[2,n,32] x0) => (float[2,n,32] x2) {{ {layers} }}", zero=np.float32(0))
    program, _ = compiles_for(model, [{"x0": noise(2, 70, 32) / 4}], size={"n": (2, 4096)})
    assert program.info().scratch_bytes < 4096 * 4096


def test_an_unfolded_range_is_read_as_slices():
    model = parsed(
        """g (float[n] x) => (float[3,?] y) {
        n = Size(x)  count = Sub(n, two)  starts = Range(zero, count, one)  at = Add(starts, offsets)
        y = Gather(x, at) }""",
        zero=np.int64(0),
        one=np.int64(1),
        two=np.int64(2),
        offsets=ints(0, 1, 2).reshape(3, 1),
    )
    program, _ = compiles_for(model, [{"x": noise(9)}], size={"n": (4, 99)})
    assert program.info().persistent_bytes == 0 and len(program.explain("json")["kernels"]) == 1


@pytest.mark.parametrize("body", ["t = Transpose<perm=[0,2,1]>(k)  y = MatMul(q, t)", "y = MatMul(p, k)"])
def test_few_rows_read_a_computed_matrix_where_it_lies(body):
    model = parsed(f"g (float[3,m,70] q, float[3,m,n] p, float[3,n,70] k) => (float[3,m,?] y) {{ {body} }}")
    for m, n in [(1, 1), (1, 67), (4, 150)]:
        feed = {"q": noise(3, m, 70), "p": noise(3, m, n), "k": noise(3, n, 70)}
        program, _ = compiles_for(model, [feed], size={"m": m})
        assert len(program.explain("json")["kernels"]) == 1


@pytest.mark.parametrize("transposed", [0, 1])
def test_large_weights_serve_every_rung(transposed):
    weights = noise(*[300, 250][:: -1 if transposed else 1])
    model = parsed(
        f"g (float[n,300] x) => (float[n,250] y) {{ y = Gemm<transB={transposed}>(x, w) }}", w=weights
    )
    assert compiles_for(model, rows(1, 9, 40, columns=300))[1] == [1, 1, 1]


def test_words_are_looked_up_in_the_transpose_of_tied_weights():
    weights = noise(64, 1024)
    model = parsed(
        "g (int64[n] i) => (float[n,1024] y) { t = Transpose(w)  x = Gather(t, i)  y = MatMul(x, w) }",
        w=weights,
    )
    compiles_for(model, [{"i": ints(1023, 0, 7)}])


def test_the_command_line_takes_sizes_and_constants_and_explains_stages():
    onnx.save(parsed("g (float[n] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }"), "m.onnx")
    np.save("x.npy", noise(12))
    np.save("s.npy", ints(3, 4))
    command_line.nnpass(
        "run", "m.onnx", "--device", "cpu", "-i", "x.npy", "--constant", "s=-1,4", "-o", "y.npy"
    )
    np.testing.assert_array_equal(np.load("y.npy"), noise(12).reshape(3, 4))

    def explained(*words):
        return json.loads(command_line.nnpass("explain", "m.onnx", "--json", "--quick", *words))

    assert (
        len(
            explained("--target", "vulkan:baseline", "--size", "n=4,8..64:4", "--constant", "s=-1,4")["plans"]
        )
        == 2
    )
    assert explained("--device", "cpu", "-i", "x.npy", "-i", "s.npy")["kernels"]


def test_the_provider_gives_a_named_size_to_every_partition_and_body(tmp_path):
    model = parsed(
        """g (bool c, float[n,8] x) => (float[n,8] y) {
        p = MatMul(x, w)
        y = If(c) <then_branch = t () => (float[n,8] a) { a = MatMul(p, w) },
                   else_branch = e () => (float[n,8] b) { b = Softmax(p) }> }""",
        w=noise(8, 8),
    ).SerializeToString()
    options = nnpass.ort.options("cpu", size={"n": (2, 50)}, explain=tmp_path / "plans")
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    plans = (tmp_path / "plans").read_text()
    assert plans.count("\npartition ") == 3 and "free sizes" not in plans
    for c in (True, False):
        inputs = {"c": np.array(c), "x": noise(7, 8)}
        assert_agree(peer_outputs(session, inputs), peer_outputs(onnx.load_from_string(model), inputs))
    with pytest.raises(Exception, match='size names "rows"'):
        onnxruntime.InferenceSession(model, nnpass.ort.options("cpu", size="rows=2"), enable_fallback=False)


def test_a_computed_size_of_zero_in_a_reshape_stands_for_the_inputs():
    model = parsed(
        """g (float[c,d] z) => (float[a,b] y) {
        width = Shape<start = 1>(z)
        odd = Mod(width, two)
        shape = Concat<axis = 0>(open, odd)
        y = Reshape(z, shape) }""",
        two=ints(2),
        open=ints(-1),
    )
    program = nnpass.compile(model, "cpu")
    for shape, expected in {(0, 2): (0, 2), (3, 2): (3, 2), (3, 5): (15, 1), (3, 4): (3, 4)}.items():
        assert program.run({"z": noise(*shape)})["y"].shape == expected
