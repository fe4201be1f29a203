from pathlib import Path

import numpy as np
import pytest

from parity.core.errors import Error
from parity.data import labels

CLASSES = [2, 0, 1, 1, 2, 0]
FILES = [Path("photos", f"{name}.png") for name in "abcdef"]
ONE_HOT = np.eye(3)[CLASSES]


def lines(pattern, heading=""):
    return heading + "".join(
        pattern.format(at=at, nth=at + 1, label=label, file=file) + "\n"
        for at, (label, file) in enumerate(zip(CLASSES, FILES, strict=True))
    )


def read(tmp_path, content, count=6):
    file = tmp_path / ("labels.txt" if isinstance(content, str) else "labels.npy")
    file.write_bytes(content.encode()) if isinstance(content, str) else np.save(file, content)
    return labels.from_file(file, count, FILES).classes.tolist()


FORMS = {
    "integers": np.array(CLASSES, np.uint8),
    "a column of floats": np.array(CLASSES, np.float32)[:, None],
    "one-hot": ONE_HOT,
    "one-hot with a batch axis": ONE_HOT[:, None].astype(bool),
    "smoothed": 0.9 * ONE_HOT + 0.1 / 3,
    "lines": lines("{label}"),
    "savetxt": lines("{label:.18e}"),
    "one row": "2,0,1,1,2,0",
    "JSON": "[\n 2,\n 0,\n 1,\n 1,\n 2,\n 0\n]",
    "printed and wrapped": "[2 0 1 1\n 2 0]",
    "Excel": "\ufeff" + lines('"{label}";;', "Test set;;\n;;\nlabel;;\n").replace("\n", "\r\n") + ";;\r\n",
    "decimal commas": lines("{nth};{label},0", "Nr;Klasse\n"),
    "pandas' index": lines("{at},{label}", ",0\n"),
    "numbered from 1": lines("{nth},{label}", "ImageId,Label\n"),
    "one-hot text": "\n".join(" ".join(f"{value:g}" for value in row) for row in ONE_HOT),
    "file names in another order": "file,label\n" + "\n".join(reversed(lines("{file.name},{label}").split())),
    "paths, and more files than were given": lines("{file} {label}") + "photos/z.png 1\n",
    "among other columns": lines("{nth},{label},{file.name},seen", "nr,Class ID,filename,remark\n"),
    "names without a suffix": lines("{file.stem}\t{label}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_classes(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == CLASSES


REFUSED = {
    "holds 5 labels, but INPUT_DATA holds 6": np.array(CLASSES[:5]),
    "holds 12 labels": lines("{label}") * 2,
    "remove line 1 if it is pandas' heading": lines("{label}", "0\n"),
    "label 3 is 0.5": np.array([2, 0, 0.5, 1, 2, 0]),
    "label 1 is -1": np.array([-1, *CLASSES[1:]]),
    "row 2 is not one-hot": ONE_HOT + (np.arange(6) == 1)[:, None],
    "holds no class numbers": "cat\ndog\n",
    "line 3: `#N/A` is not a number": "2\n0\n#N/A\n1\n2\n0\n",
    "no label of its own for photos/f.png": lines("{file.name},{label}").replace("f.png", "g.png"),
    "line 7: a.png has a label already": lines("{file.name},{label}") + "a.png,1\n",
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_does_not_fit_is_named(tmp_path, words):
    with pytest.raises(Error, match=words):
        read(tmp_path, REFUSED[words])


def test_an_archive_holds_them_beside_the_samples(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros((6, 4)), y=CLASSES)
    assert labels.from_file(tmp_path / "data.npz", 6, FILES).classes.tolist() == CLASSES


def test_folders_count_in_order_of_name_and_empty_ones_too(tmp_path):
    for name in "dog", "bird", "cat/young", ".ipynb_checkpoints", "__MACOSX":
        (tmp_path / name).mkdir(parents=True)
    found = labels.from_folders([tmp_path / "cat/young/1.png", tmp_path / "cat/2.png", tmp_path / "dog/1.png"])
    assert (found.classes.tolist(), found.names) == ([1, 1, 2], ["bird", "cat", "dog"])
    with pytest.raises(Error, match=r"no class for .*stray"):
        labels.from_folders([tmp_path / "cat/2.png", tmp_path / "stray.png"])
