import numpy as np
import pytest

from parity.core.errors import Error
from parity.data import text


@pytest.fixture
def read(tmp_path):
    def values(content, dtype="float64", size=None):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return text.read_table(tmp_path / "t.csv", np.dtype(dtype), size).values.tolist()

    return values


@pytest.mark.parametrize(
    "content",
    [
        "0.5 -1.25\n3 0.004\n",
        "0.5\n-1.25\n3\n4e-3",
        "\ufeff0.5,-1.25\r\n3,0.004\r\n",
        "0.5, -1.25,\r3, 0.004,\r",
        "0.5\t-1.25\t\n\t\n3\t4.00E-03\t\n",
        "0,5;-1,25\n3;0,004\n;\n",
        "0,5\t-1,25\n3\t0,004\n",
        '"0,5","-1,25"\n"3","0,004"\n',
        '"0.5","-1.25"\n"3","0.004"\n',
        "sep=;\n0.5;-1.25\n3;0.004\n",
        "Exported on day 3\n\nx1,x2\n0.5,-1.25\n3,0.004\n",
        "# numpy's header\n0.5 -1.25 # remark\n3 .004\n",
        "[[ 0.5  -1.25 ]\n [ 3.    0.004]]",
        "[[0.5, -1.25], [3, 0.004]]",
        "+0.5\xa0\u22121.25\n3 0.004\n\x1a",
        b"Gr\xf6\xdfe\n0.5 -1.25 3 0.004",
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == [0.5, -1.25, 3, 0.004]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,5\n1,25\n", "decimal commas"),
        ("0,5 1,25\n", "decimal commas"),
        ("1,234;2,500\n", "line 1.*thousands"),
        ('"1,234.5",2\n', "thousands"),
        ("1 234,5;2\n", "1 234,5"),
        ("1.5,,2\n", "line 1: a cell is empty"),
        ("1.5\n#N/A\n", "line 2: `#N/A`"),
        ("#DIV/0!\n1.5\n", "line 1"),
        ("NA\n1.5\n", "line 1"),
        ("oops,1.5\n2.5,3\n", "line 1: `oops`"),
        ("1.5\n50%\n", "line 2"),
        ("1.5\nTotal\n", "line 2"),
        ("", "no numbers"),
        ("1.5 2".encode("utf-16"), "UTF-16"),
    ],
)
def test_what_could_be_misread_is_refused(read, content, message):
    with pytest.raises(Error, match=message):
        read(content)


def test_commas_separate_where_the_count_or_the_dtype_says_so(read):
    assert read("608,608", size=2) == read("608,608", "int32") == [608, 608]


def test_whole_numbers_keep_every_digit_and_must_fit(read):
    assert read("9007199254740993 2.0", "int64") == [9007199254740993, 2]
    assert read("TRUE false 1", "bool") == [True, False, True]
    for content, dtype in ("1.5", "int32"), ("256", "uint8"), ("-1", "uint8"), ("2", "bool"), ("1e40", "float32"):
        with pytest.raises(Error, match="cannot hold"):
            read(content, dtype)


def test_nan_is_a_value_and_no_heading(read):
    assert np.isnan(read("nan\n1.5")).tolist() == [True, False]


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        ("0,1,2\n0.5,1.0,2.0\n3.0,4.0,5.0\n", "first row"),
        (",0,1,2\n0,0.5,1.0,2.0\n1,3.0,4.0,5.0\n", "first row and first column"),
        (";0;1;2\r\n17;0,5;1,0;2,0\r\n4;3,0;4,0;5,0\r\n", "first row and first column"),
        ("\t0\t1\t2\n0\t0.5\t1.0\t2.0\n1\t3.0\t4.0\t5.0\n", "first row and first column"),
        (",a,b,c\n8,0.5,1.0,2.0\n2,3.0,4.0,5.0\n", "first column"),
        ("Unnamed: 0,0,1,2\n0,0.5,1.0,2.0\n1,3.0,4.0,5.0\n", "first column"),
        ("0,0.5,1.0,2.0\n1,3.0,4.0,5.0\n", "first column"),
        ("0\n0.5\n1.0\n2.0\n3.0\n4.0\n5.0\n", "first row"),
    ],
)
@pytest.mark.parametrize("size", [3, 6])
def test_a_table_as_pandas_saves_it(content, left_out, size):
    table = text.parse_table(content, np.dtype("float32"), "t.csv", size)
    assert table.values.tolist() == [0.5, 1, 2, 3, 4, 5] and left_out in table.notes[0]


@pytest.mark.parametrize(
    ("content", "size"),
    [("0,1,2\n", 3), ("0,1,2\n3,4,5\n", 6), ("0.0,1.0,2.0\n3.0,4.0,5.0\n", 3), ("0\n1\n2\n", 3), ("0\n1\n2\n", 1)],
)
def test_data_that_counts_from_zero_is_kept(content, size):
    table = text.parse_table(content, np.dtype("int32"), "t.csv", size)
    assert table.values.tolist()[:3] == [0, 1, 2] and not table.notes
