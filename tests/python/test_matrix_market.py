"""The Matrix Market reader."""

import numpy as np
import pytest
import treadle as tr
from numpy.testing import assert_array_equal

BANNER = "%%MatrixMarket matrix "
PLAIN = BANNER + "coordinate real general\n2 2 3\n1 1 1.5\n2 1 -20\n1 1 1\n"


@pytest.fixture
def read(tmp_path, cpu_queue):
    def read_text(text):
        (tmp_path / "a.mtx").write_bytes(text.encode())
        stored = tr.sparse.Matrix(cpu_queue, tmp_path / "a.mtx")
        values, columns, rowptr = stored.to_csr()
        dense = np.zeros(stored.shape, stored.dtype)
        dense[np.repeat(np.arange(len(dense)), np.diff(rowptr)), columns] = values
        return dense

    return read_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("coordinate pattern symmetric\n2 2 2\n1 1\n2 1", [[1.0, 1], [1, 0]]),
        ("coordinate integer skew-symmetric\n2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("coordinate integer general\n1 1 1\n1 1 9007199254740993", [[2**53 + 1]]),
        ("coordinate complex hermitian\n2 2 1\n2 1 1 2", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate real general\n1 2 0", [[0.0, 0]]),
        ("array real general\n2 3\n1\n2\n3\n4\n5\n6", [[1.0, 3, 5], [2, 4, 6]]),
        ("array real symmetric\n2 2\n1\n2\n3", [[1.0, 2], [2, 3]]),
        ("array integer skew-symmetric\n3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ],
)
def test_forms(read, text, expected):
    assert_array_equal(read(BANNER + text), np.array(expected), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \n\n% note\n\t"),
        "\ufeff" + PLAIN.upper(),
        PLAIN.replace("1.5", "+.15D+1").replace("-20", "-2e1 % note"),
    ],
)
def test_spellings(read, text):
    assert_array_equal(read(text), [[2.5, 0], [-20, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: this is not a Matrix Market file"),
        (PLAIN.replace("real", "quaternion"), "line 1: the field"),
        (PLAIN[:-6], "line 4: the file ends after 2 of 3"),
        (PLAIN[:-2], "line 5: the value is missing"),
        (PLAIN + "2 2 1", "line 6: the file goes on"),
        (PLAIN.replace("2 1 -20", "2 3 -20"), "line 4: the column is 3"),
        (PLAIN.replace("2 1 -20", "0 1 -20"), "line 4: the row is 0"),
        (PLAIN.replace("1.5", "1,5"), "line 3: the value is not a number"),
        (PLAIN.replace("1.5", "1 5"), "line 3: this line has too many"),
        (PLAIN.replace("real", "integer"), "line 3: the value is not an integer"),
        (PLAIN.replace("2 2 3", "2 2 99999999999999"), "line 2: 99999999999999 entries"),
        (PLAIN.replace("2 2 3", "99999999999999 2 3"), "line 2: the rows and columns"),
        (PLAIN.replace("general\n2", "symmetric\n3"), "line 2: .* must be square"),
    ],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(tr.Error, match=message):
        read(text)


def test_a_long_file_gives_the_same_entries_and_names_the_line_of_a_mistake(read):
    rng = np.random.default_rng(0)
    places, values = rng.integers(0, 50, (2, 30_000)), rng.integers(-999, 999, 30_000) / 8
    lines = [f"{i + 1} {j + 1} {value}" for i, j, value in zip(*places, values, strict=True)]
    expected = np.zeros((50, 50))
    np.add.at(expected, tuple(places), values)
    head = BANNER + "coordinate real general\n50 50 30000\n"
    for gap in ("\n", "\r\n", "\n\n", "\r"):
        assert_array_equal(read(head + gap.join(lines) + gap), expected)
    for mistake in ("51 1 1", "% a comment"):
        lines[25_000] = mistake
        with pytest.raises(tr.Error, match="line 25003|after 29999"):
            read(head + "\n".join(lines))
