"""Listing, reading and publishing on HDFS, as a user who is not its superuser. No job runs here."""

import os

import pytest

from anonlib.errors import InputError, OutputError, SpsvError
from anonlib.io.readers import open_inputs, read_table
from anonlib.policy import InputSettings
from hadoop import cluster
from mr.runners.hadoop_folder import HadoopFolder
from mr.stores import remote
from mr.stores.inputs import expand
from tests.mr.support import write_large_tables

pytestmark = pytest.mark.hadoop

NAMES = ["a b/day=1/part-0", "a b/day=2/part [1]%20", "a b/day=2/part-0", "a b/empty", "c/day=1/part-0"]


def test_folders_and_globs_are_listed_and_read_but_hidden_subfolders_are_not_entered(study):
    sizes = zip(NAMES, [9_000_000, 5, 300_000, 0, 70_000], strict=True)
    contents = {f"{study.home}/in/{name}": os.urandom(size) for name, size in sizes}
    for uri, content in contents.items():
        study.store.put(study.write("file", content), uri)
    study.store.put(b"x", f"{study.home}/in/_temporary/day=1/part-0")
    study.fs("-chmod", "000", f"{study.home}/in/_temporary")
    try:
        with pytest.raises(SpsvError, match="Permission denied"):
            study.store.files(f"{study.home}/in/_temporary")
        uris = list(contents)
        for pattern, places in {"in": range(5), "in/*/day=1": [0, 4], "in/{c/day=1,a b/e*}": [3, 4]}.items():
            found = remote.remote_files(study.store, f"{study.home}/{pattern}")
            assert [file.uri for file in found] == [uris[place] for place in places]
            assert all(file.open().read() == contents[file.uri] for file in found)
        [file] = remote.remote_files(study.store, remote.literal(uris[1]))
        assert file.head == contents[uris[1]]
    finally:
        study.fs("-chmod", "700", f"{study.home}/in/_temporary")


def test_a_file_that_is_cut_short_or_gone_is_an_error_that_shows_no_partitions_value(study):
    study.store.put(study.write("file", bytes(400_000)), uri := f"{study.home}/name=secret/part-0")
    [file] = remote.remote_files(study.store, study.home)
    for change in (lambda: study.store.remove(uri), lambda: study.store.put(b"short", uri)):
        change()
        with pytest.raises(InputError, match=r"/name=\*/part-0") as error:
            file.open().read()
        assert "secret" not in str(error.value)
    with pytest.raises(InputError, match="changed during the run"):
        file.listing.check()


def test_a_name_with_a_colon_can_be_listed_and_read(study):
    (folder := study.folder / "in" / "12:00").mkdir(parents=True)
    (folder / "t.csv").write_bytes(b"n\n1\n")
    [file] = remote.remote_files(study.store, f"file://{study.folder}/in/*/t.csv")
    assert file.head == b"n\n1\n"


def test_the_driver_reads_under_a_hundredth_of_a_large_table(study):
    def received():
        counts = study.store.jvm[".fs.FileSystem"].getGlobalStorageStatistics().get("hdfs")
        return counts.getLong("bytesRead")

    for path in write_large_tables(study.folder):
        study.store.put(path, uri := f"{study.home}/{path.name}")
        before = received()
        open_inputs(expand([uri], study.store), InputSettings())
        assert 0 < received() - before < path.stat().st_size / 100
        assert read_table(expand([uri], study.store), InputSettings()) == read_table([path], InputSettings())


@pytest.fixture
def shown(study, monkeypatch):
    """The names in the order in which they appear anywhere but in a hidden folder."""
    names = []

    def noting(call):
        def noted(source, uri):
            call(source, uri)
            names.extend([] if ".unfinished-" in uri else [uri.rpartition("/")[2]])

        return noted

    for name in ("put", "rename"):
        monkeypatch.setattr(study.store, name, noting(getattr(study.store, name)))
    return names


def staged(store, uri):
    folder = HadoopFolder(store, uri)
    folder.check()
    for _ in range(2):  # as when a job starts again with whole files
        place = folder.begin()
        for name in ("part-00000", "part-00001"):
            store.put(b"1\n", f"{place}/{name}")
    return folder


@pytest.mark.parametrize("place", ["new", "empty", "elsewhere"])
def test_success_comes_last_on_every_file_system(study, shown, place):
    parent = f"file://{study.tmp}" if place == "elsewhere" else study.home
    if place == "empty":
        study.fs("-mkdir", "-p", f"{parent}/out")
    folder = staged(study.store, f"{parent}/out")
    folder.seal({})
    folder.publish()
    folder.close()
    whole = ["_SUCCESS", "_manifest.json", "part-00000", "part-00001"]
    assert (study.store.names(parent), sorted(study.store.names(f"{parent}/out"))) == (["out"], whole)
    assert shown == ["out"] if place == "new" else (shown[-1], sorted(shown)) == ("_SUCCESS", whole)


@pytest.mark.parametrize("exists", [True, False])
def test_a_folder_that_cannot_be_finished_is_left_as_it_was(study, monkeypatch, exists):
    def rename(uri, target, real=study.store.rename):
        if len(list((study.tmp / "out").iterdir())) > 3:
            raise SpsvError("The quota is spent.")
        real(uri, target)

    if exists:
        (study.tmp / "out").mkdir()
    folder = staged(study.store, f"file://{study.tmp}/out")
    monkeypatch.setattr(study.store, "rename", rename)
    with pytest.raises(SpsvError, match="quota"):
        folder.seal({})
        folder.publish()
    folder.close()
    assert list(study.tmp.rglob("*")) == [study.tmp / "out"] * exists


def test_a_folder_that_another_program_fills_meanwhile_is_refused(study):
    folder = staged(study.store, f"{study.home}/out")
    study.store.put(b"theirs", f"{study.home}/out/part-00000")
    with pytest.raises(OutputError, match="is not empty"):
        folder.seal({})
        folder.publish()
    folder.close()
    assert study.files() == ["out/part-00000"]


def test_a_bare_path_is_on_the_default_file_system_in_the_users_home(study):
    root = cluster.setting("fs.defaultFS")
    assert [study.store.qualified(path) for path in ("a", "/a")] == [f"{root}/user/analyst/a", f"{root}/a"]
