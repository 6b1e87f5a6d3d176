"""Other programs' exports on real HDFS and YARN."""

import pytest

from tests.hadoop.support import defined
from tests.mr.support import exports, parsed, same_rows

pytestmark = pytest.mark.hadoop


def test_partitions_hive_text_orc_and_spss_give_the_local_rows_in_one_large_container(study):
    inputs = exports(study.folder / "in")
    study.fs("-mkdir", "-p", study.home)
    study.fs("-put", study.folder / "in", study.home)
    large = defined(["mapreduce.job.ubertask.enable=true", "mapreduce.task.io.sort.mb=1100"])  # over the usual heap
    done = study.run("mr/job.py", *study.on_hadoop, *large, *study.flags, f"{study.home}/in")
    assert study.history()["job"]["uberized"]
    assert len(parsed(done.stdout)) == 1 + 130
    assert same_rows(done.stdout, study.spsv("release", *study.flags, *inputs).stdout)
    assert study.files("tmp") == []

    study.fs("-put", study.write("_delta_log", b"{}"), f"{study.home}/in/few")
    refused = study.run("mr/job.py", *study.on_hadoop, *study.flags, f"{study.home}/in/few/Age=70", check=False)
    assert refused.returncode == 1 and "Delta Lake" in refused.stderr
