import pytest

from deployval.core import files, yaml_files
from deployval.core.errors import RecipeError


def read_yaml(tmp_path, text, **options):
    (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return yaml_files.read_yaml(tmp_path / "a.yaml", RecipeError, **options)


def test_yaml_values_mean_what_they_look_like(tmp_path):
    text = "\ufeffa: [yes, no, on, 1e-3, 010, 12:30, 2020-01-01, true, ~, -.5]\r\n"
    expected = ["yes", "no", "on", 0.001, 10, "12:30", "2020-01-01", True, None, -0.5]
    assert read_yaml(tmp_path, text) == {"a": expected}


def test_scalars_can_keep_their_spelling(tmp_path):
    found = read_yaml(tmp_path, "0: [007, 1.10, true]\nb:", scalars_as_text=True)
    assert found == {"0": ["007", "1.10", "true"], "b": None}


def test_a_merged_key_may_be_overridden(tmp_path):
    text = "a: &a {x: 1, y: 2}\nb: &b {<<: *a, x: 3}\nc: {<<: *b, y: 4}"
    assert read_yaml(tmp_path, text)["c"] == {"x": 3, "y": 4}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
BAD_YAML = {
    "repeated key": ("a: 1\nb: 2\na: 3", "line 3.*'a' is given twice, first on line 1"),
    "open list": ("a: 1\nb: [1, 2\n", "on line 2"),
    "tab": ("a:\n\tb: 1", "line 2.*not tabs"),
    "backslash": ('a: "C:\\data"', "single quotes"),
    "deep": ("[" * 100_000, "nest"),
    "past the limit": ("[" * 65 + "]" * 65, "nested past the limit"),
    "aliases": (LAUGHS, "aliases expanded"),
    "cycle": ("a: &a [*a]", "aliases expanded"),
    "code": ("a: !!python/object/apply:os.getcwd []", "line 1"),
    "wrong tag": ("a: !!int x", "not valid YAML"),
    "latin-1": (b"a: 1\nb: caf\xe9", "line 2.*UTF-8"),
    "large": ("#" * (yaml_files.MAX_YAML_BYTES + 1), "limit"),
}


@pytest.mark.parametrize("case", BAD_YAML)
def test_bad_yaml_is_refused_with_its_file_and_cause(tmp_path, case):
    text, cause = BAD_YAML[case]
    with pytest.raises(RecipeError, match=f"a.yaml.*{cause}"):
        read_yaml(tmp_path, text)


def test_json_may_start_with_a_byte_order_mark(tmp_path):
    (tmp_path / "a.json").write_text("[1, 2]", "utf-8-sig")
    assert files.read_json(tmp_path / "a.json", RecipeError, tuple[int, int]) == (1, 2)


BAD_JSON = {
    "empty": (b" ", "empty"),
    "cut": (b"[\n1,\n2", "line 3.*stops"),
    "comma": (b"[\n1,\n]", "line 3.*trailing comma"),
    "nan": (b"[\nNaN]", "line 2.*NaN"),
    "infinity": (b"[\n-Infinity]", "line 2.*Infinity"),
    "utf-16": ("[1]".encode("utf-16"), "UTF-8"),
    "deep": (b"[" * 200_000, "nested too deeply"),
}


@pytest.mark.parametrize("case", BAD_JSON)
def test_bad_json_is_refused_with_its_file_and_cause(tmp_path, case):
    content, cause = BAD_JSON[case]
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(RecipeError, match=f"a.json.*{cause}"):
        files.read_json(tmp_path / "a.json", RecipeError)


def test_written_yaml_reads_back_the_same():
    values = {"names": ["089", "1e3", "007", "no", "true", "null", "猫"], "conf": 1e-7, "seed": 10}

    for compact in (False, True):
        text = yaml_files.to_yaml(values, compact=compact)
        assert yaml_files.parse_yaml(text, "text", RecipeError) == values
