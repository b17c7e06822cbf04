import pytest

from ppdet_lite.config import dump_yaml, load_config, parse_yaml, thaw
from ppdet_lite.errors import ConfigError


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def test_bases_merge_left_to_right_under_the_file(write):
    write("base/a.yml", "A: {x: 1, y: 1, list: [1, 2]}\nT: !Tag {kept: no}")
    write("base/b.yml", "_BASE_: a.yml\nA: {y: 2, z: 2}")
    main = write("main.yml", "A: {z: 3, list: [3]}\nT: !Other {}\n_BASE_: [base/a.yml, base/b.yml]")
    config = load_config(main)
    assert thaw(config) == {
        "A": {"x": 1, "y": 2, "z": 3, "list": [3]},
        "T": {"name": "Other"},
        "filename": "main",
    }
    assert str(config.A.origin("y")).endswith("b.yml:2")


def test_a_bundled_config_is_found_by_name_also_as_a_base(write):
    mine = load_config(write("mine.yml", "_BASE_: [picodet_s_320]\nepoch: 3"))
    assert (mine.epoch, mine.LCNet) == (3, load_config("picodet_s_320").LCNet)


@pytest.mark.parametrize(
    ("text", "value"),
    [("1e-4", 1e-4), ("1.0e4", 1e4), ("None", None), ("", None), ("none", "none"), ("no", False)],
)
def test_scalars(write, text, value):
    path = write("a.yml", f"key: {text}")
    assert load_config(path)["key"] == load_config(path, [f"other={text}"])["other"] == value


def test_overrides_apply_in_turn_and_edit_inside_a_tag(write):
    path = write("a.yml", "Data: !COCODataSet {dir: x, anno: y}")
    config = load_config(path, ["Data.dir=a=b", "A.b.c=1", "A.b.d=[2]"])
    assert thaw(config.Data) == {"name": "COCODataSet", "dir": "a=b", "anno": "y"}
    assert thaw(config.A) == {"b": {"c": 1, "d": [2]}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(write, encoding):
    assert load_config(write("a.YML", "name: 猫\r\nn: 1\r\n", encoding))["name"] == "猫"


def test_a_config_is_immutable_and_loads_are_independent(write):
    first = load_config(write("a.yml", "use_ema: true"))
    with pytest.raises(ConfigError, match="override"):
        first["use_ema"] = False
    assert "use_ema" not in load_config(write("b.yml", "epoch: 1"))


def test_a_repeated_key_wins_with_a_warning(write, caplog):
    assert load_config(write("a.yml", "epoch: 1\nepoch: 2")).epoch == 2
    assert "a.yml:2: 'epoch' repeats line 1" in caplog.text


def test_in_paddledetections_files_so_does_one_in_a_section(write, caplog):
    config = load_config(write("a.yml", "A: &a\n  b: 1\n  b: 2\nB: *a"))
    assert config.A.b == 2
    [warning] = caplog.messages
    assert "a.yml:3: 'b' repeats line 2, which is lost" in warning


def test_text_that_looks_like_something_else_stays_text():
    names = {"names": ["no", "1e3", "None", "010", "a: b", '<b>&"猫', "#x", ""]}
    assert thaw(parse_yaml(dump_yaml(names), "dump")) == names


def test_odd_characters_in_text_comments_and_paths_are_kept(write):
    text = "a: red\xa0fox  # note:\xa0“x”\nb: '\xa0quoted'"
    config = load_config(write("a.yml", text), ["c=data/\udcb2\udce2"])
    assert (config.a, config.b, config.c) == ("red\xa0fox", "\xa0quoted", "data/\udcb2\udce2")
    assert load_config(write("copy/a.yml", dump_yaml(config))) == config


@pytest.mark.parametrize(
    ("line", "count", "message"),
    [("- 1\n", 1_000_000, "larger than 1 MiB"), ("- [1, 2]\n", 30_000, "more than 50,000 values")],
)
def test_a_huge_file_is_refused_before_it_is_parsed(write, monkeypatch, line, count, message):
    monkeypatch.setattr("yaml.SafeLoader.get_single_node", lambda _: pytest.fail("parsed"))
    with pytest.raises(ConfigError, match=rf"a\.yml.* {message}"):
        load_config(write("a.yml", "a:\n" + line * count))


def test_a_long_chain_of_bases_is_refused(write):
    files = [write(f"{n}.yml", f"_BASE_: [{n + 1}.yml]") for n in range(999)]
    write("999.yml", "epoch: 7")
    assert load_config(files[-50]).epoch == 7
    with pytest.raises(ConfigError, match=r"/0\.yml reaches a chain of more than 100 bases"):
        load_config(files[0])


def test_a_file_with_bases_may_name_its_run(write):
    assert load_config(write("a.yml", "_BASE_: [shapes]\nfilename: mine")).filename == "mine"
    assert load_config(write("b.yml", "_BASE_: [a.yml]")).filename == "b"


LAUGHS = "a0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_BASE_: [a.yml]", "its own base"),
        ("_BASE_: [b.yml]", r"a\.yml:1: The config .*b\.yml does not exist"),
        ("- 1", "a mapping"),
        ("a: 1\nb: [1", r"a\.yml:2: not valid YAML"),
        ("a: !!python/name:os.getcwd ''", r"a\.yml:1"),
        (LAUGHS, "aliases expand"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than"),
        ("a: 1\nepoch:\xa05\nb: 2", r"a\.yml:2: .*no-break space"),
        ("epoch:\xa05", r"a\.yml:1: .*no-break space"),
        ("A:\n\xa0\xa0b: 1", r"a\.yml:2: .*no-break space"),
        ("A:\n  b:\xa01", r"a\.yml:2: .*no-break space"),
        ("A: {b:\u202f1}", r"a\.yml:1: .*narrow no-break space"),
        ("save_dir: \xa0runs", "no-break space"),
        ("save_dir: runs\u200b", "zero width space"),
        ("save_dir: “runs”", "left double quotation mark"),
        ("a: 1\nepoch：5\nb: 2", r"a\.yml:2: .*fullwidth colon"),
        ("A:\n\tb: 1", r"a\.yml:2: .*the tab"),
        ("_BASE_: detr_r50\nA: {b: 1}\nA: {c: 2}", r"a\.yml:3: 'A' repeats line 2, which is lost"),
        ("_BASE_: detr_r50\nA:\n  b: 1\n  b: 2", r"a\.yml:4: 'b' repeats line 3"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(write, text, message):
    with pytest.raises(ConfigError, match=message):
        load_config(write("a.yml", text))


@pytest.mark.parametrize(("override", "message"), [("epoch", "key=value"), ("l.0=1", "is a list")])
def test_a_bad_override_is_refused(write, override, message):
    with pytest.raises(ConfigError, match=message):
        load_config(write("a.yml", "l: [1]"), [override])


def test_a_section_is_overridden_if_a_key_in_it_is(write):
    config = load_config(write("a.yml", "A: {b: {c: 1}, d: 2}\nE: {f: 3}"), ["A.b.c=5"])
    keys = ["A", "A.b", "A.b.c", "A.d", "E", "absent.key"]
    assert [key for key in keys if config.is_overridden(key)] == ["A", "A.b", "A.b.c"]


def test_an_override_that_the_shell_has_split_is_explained():
    with pytest.raises(ConfigError, match="put the whole override in quotes"):
        load_config("lcnet_cls", ["TrainReader.servers=[cpu1:8100,", "cpu2:8100]"])
