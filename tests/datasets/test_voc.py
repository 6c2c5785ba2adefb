import pytest

from deployval.core.errors import DatasetError
from tests.datasets.builders import assert_clean, opened, write


def box(name, edges, extra=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), edges, strict=True)
    place = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<name>{name}</name>{extra}<bndbox>{place}</bndbox>"


def xml(*objects):
    size = "<size><width>100</width><height>60</height></size>"
    return f"<annotation>{size}\n{''.join(f'<object>{o}</object>' for o in objects)}</annotation>"


HEAD = f"<part>{box('head', (45, 20, 50, 25))}</part>"
PETS = xml(box("cat", (41, 19, 60, 42), HEAD), box("dog", (21, 13, 30, 18)))
YEAR = "VOCdevkit/VOC2012"
LAYOUTS = {
    "original": {
        f"{YEAR}/JPEGImages/a.jpg": None,
        f"{YEAR}/Annotations/a.xml": PETS,
        f"{YEAR}/JPEGImages/b.jpg": None,
        f"{YEAR}/Annotations/b.xml": PETS,
        f"{YEAR}/ImageSets/Main/val.txt": "a\r\n",
    },
    "roboflow": {"valid/a.jpg": None, "valid/a.xml": "\ufeff" + PETS, "train/b.xml": PETS},
    "two folders": {"images/A.PNG": None, "annotations/A.xml": PETS},
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_voc_pixels_count_from_one_and_parts_are_not_objects(tmp_path, case):
    assert_clean(opened(write(tmp_path, LAYOUTS[case])))


@pytest.mark.parametrize("edges", [(0, 5, 20, 30), (1.5, 5.25, 20.5, 30)])
def test_tools_that_count_from_zero_are_read_as_given(tmp_path, edges):
    write(tmp_path, {"a.jpg": None, "a.xml": xml(box("cat", edges))})
    assert opened(tmp_path).load(0).truth.boxes.tolist() == [list(edges)]


def test_difficult_objects_are_ignored_and_an_image_without_xml_is_background(tmp_path):
    objects = [box("cat", (5, 5, 9, 9), f"<difficult>{flag}</difficult>") for flag in (0, 1)]
    dataset = opened(write(tmp_path, {"a.jpg": None, "b.jpg": None, "b.xml": xml(*objects)}))
    crowds = {entry.name: dataset.load(entry.id).truth.crowd.tolist() for entry in dataset.entries}
    assert crowds == {"a.jpg": [], "b.jpg": [False, True]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PETS[:-30], "b.xml, line 2: not valid XML"),
        ('<!DOCTYPE a [<!ENTITY e "cat">]>' + xml(box("&e;", (1, 1, 5, 5))), "DOCTYPE"),
        (xml(box("cat", (9, 1, 5, 5))), "ends before it starts"),
        (xml(box("cat", (1, "", 5, 5))), "ymin"),
        (xml(box("", (1, 1, 5, 5))), "no <name>"),
    ],
)
def test_a_bad_xml_file_is_a_problem_of_its_image_alone(tmp_path, content, cause):
    write(tmp_path, {"a.jpg": None, "a.xml": PETS, "b.jpg": None, "b.xml": content})
    (problem,) = opened(tmp_path).problems
    assert cause in str(problem)
    assert problem.index == 1


def test_a_missing_split_is_not_replaced_by_all_images(tmp_path):
    with pytest.raises(DatasetError, match="no test.txt. It holds: val.txt"):
        opened(write(tmp_path, LAYOUTS["original"]), split="test")
