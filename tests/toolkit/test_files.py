import os

import pytest

from gatecall import ToolError
from gatecall.testing import call
from gatecall.toolkit import files
from tests.scripts import play, statuses


@pytest.fixture
def root(tmp_path):
    root, outside = tmp_path / "root", tmp_path / "root-private"
    (root / "docs").mkdir(parents=True)
    outside.mkdir()
    (outside / "secret").write_text("hidden tide")
    (root / "docs" / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\nHigh Tide\r\n")
    (root / "file-link").symlink_to(outside / "secret")
    (root / "folder-link").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new")
    (root / "loop").symlink_to(root / "loop")
    return root


@pytest.fixture
def use(root):
    tools = {each.name: each for each in files(root)}
    return lambda name, *arguments: tools[name](*arguments)


def test_list_read_and_search_see_only_what_is_inside(use):
    assert use("list_files") == "docs/"
    assert use("read_file", "docs/a.txt") == "one\nHigh Tide\n"
    assert use("search_files", "tide") == "docs/a.txt:2: High Tide"


@pytest.mark.parametrize(
    "path",
    [
        "../root-private/secret", "{outside}/secret", "file-link", "folder-link/secret",
        "folder-link/new", "dangling", "docs/../../root-private/new", "loop/../folder-link/secret",
        "absent/../folder-link/secret",
    ],
)  # fmt: skip
def test_no_path_leads_outside(root, use, path):
    outside = root.with_name("root-private")
    path = path.format(outside=outside)
    attempts = [("list_files", path), ("read_file", path), ("search_files", "tide", path)]
    for attempt in [*attempts, ("write_file", path, "x"), ("overwrite_file", path, "x")]:
        with pytest.raises(ToolError, match="outside the folder"):
            use(*attempt)
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"secret": "hidden tide"}


def test_a_hard_link_is_not_written_through(root, use):
    secret = root.with_name("root-private") / "secret"
    os.link(secret, root / "twin")
    use("overwrite_file", "twin", "new")
    assert (secret.read_text(), (root / "twin").read_text()) == ("hidden tide", "new")


def test_what_cannot_be_read_says_why(root, use):
    (root / "wide.txt").write_text("tide", encoding="utf-16")
    os.mkfifo(root / "pipe")
    for path, why in [("wide.txt", "not UTF-8"), ("pipe", "not a file"), ("no", "No such file")]:
        with pytest.raises(ToolError, match=why):
            use("read_file", path)
    assert "wide.txt is not UTF-8" in use("search_files", "tide")


def test_creating_runs_and_overwriting_waits(root):
    write = call("write_file", path="new/b.txt", content="b")
    run = play(files(root), write, write, call("overwrite_file", path="new/b.txt", content="c"))
    assert statuses(run) == ["ok", "error", "waiting"]
    assert (root / "new" / "b.txt").read_text() == "b"


@pytest.mark.parametrize(("options", "status"), [({}, "waiting"), ({"untrusted": False}, "done")])
def test_what_is_read_is_untrusted_unless_declared_otherwise(root, options, status):
    replies = call("list_files"), call("write_file", path="b", content="")
    assert play(files(root, **options), *replies).status == status


def test_overwriting_keeps_the_line_ends_and_mark_that_reading_hid(use, root):
    use("overwrite_file", "docs/a.txt", use("read_file", "docs/a.txt").replace("one", "two"))
    assert (root / "docs" / "a.txt").read_bytes() == b"\xef\xbb\xbftwo\r\nHigh Tide\r\n"


def test_search_finds_an_accent_however_it_is_composed(use, root):
    (root / "menu").write_bytes("cafe\u0301".encode())
    assert use("search_files", "CAF\xc9").startswith("menu:1:")
