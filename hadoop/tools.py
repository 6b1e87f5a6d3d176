"""What the development cluster needs from outside: Java, and files from Maven."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

INSTALL = "On Debian or Ubuntu: apt install openjdk-17-jdk-headless maven. On macOS: brew install openjdk@17 maven."


class ClusterError(Exception):
    pass


def java_home() -> Path:
    java = shutil.which("java", path=f"{os.environ['JAVA_HOME']}/bin" if "JAVA_HOME" in os.environ else None)
    facts = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True) if java else None
    found = facts and re.search(r"java\.home = (.+)", facts.stderr.decode())
    if not found:
        raise ClusterError(f"Hadoop needs Java 17, and there is no `java`. {INSTALL}")
    return Path(found[1])


def fetch(pom: Path, folder: Path) -> Path:
    """`folder`, with the jars that `pom` lists."""
    fetched = folder / "pom.xml"
    if not fetched.exists() or fetched.read_text() != pom.read_text():
        if not shutil.which("mvn"):
            raise ClusterError(f"Hadoop's jars come from Maven, and there is no `mvn`. {INSTALL}")
        print(f"Fetching jars from Maven into {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        if subprocess.run(["mvn", "--quiet", "--batch-mode", "--file", str(pom), *copy]).returncode:
            raise ClusterError("Maven could not fetch the jars; its own message is above.")
        shutil.copy(pom, fetched)
    return folder
