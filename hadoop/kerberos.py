"""Kerberos for the development cluster: a realm of MIT's KDC on loopback, and the settings that make Hadoop use it."""

import getpass
import os
import platform
import secrets
import shutil
import subprocess
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from hadoop import tools
from hadoop.tools import ClusterError

REALM = "SPSV.TEST"
POM = Path(__file__).with_name("native-pom.xml")
SERVICES = {
    "dfs.namenode": ("hdfs", "kerberos.principal", "keytab.file"),
    "dfs.datanode": ("hdfs", "kerberos.principal", "keytab.file"),
    "yarn.resourcemanager": ("yarn", "principal", "keytab"),
    "yarn.nodemanager": ("yarn", "principal", "keytab"),
    "mapreduce.jobhistory": ("hdfs", "principal", "keytab"),
}
CONFIGURATION = """\
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
udp_preference_limit = 1
[realms]
{realm} = {{
  kdc = {address}
  kdc_listen = {address}
  kdc_tcp_listen = {address}
  database_name = {folder}/principals
  key_stash_file = {folder}/stash
}}
[logging]
kdc = STDERR
"""


class Realm:
    def __init__(self, home: Path) -> None:
        self.folder, self._native = home / "state" / "kerberos", home / "lib-native"

    @property
    def exists(self) -> bool:
        return self.folder.exists()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def create(self, address: str, users: list[str]) -> None:
        """Make the KDC's database, and a keytab with the daemons' principals and those of `users`."""
        self._unpack_native_library()
        self.folder.mkdir(mode=0o700)
        (self.folder / "krb5.conf").write_text(CONFIGURATION.format(realm=REALM, address=address, folder=self.folder))
        password = f"{secrets.token_hex()}\n"
        self._run("kdb5_util", "create", "-s", "-W", text=password * 2)
        names = {*users, *(f"{account}/localhost" for account, _, _ in SERVICES.values())}
        requests = [f'addprinc -randkey {name}\nktadd -k "{self.folder}/keytab" {name}\n' for name in names]
        self._run("kadmin.local", text="".join(requests))

    def kdc(self) -> list[str]:
        return [_tool("krb5kdc"), "-n", "-P", f"{self.folder}/kdc.pid"]

    def log_in(self, user: str) -> None:
        """Get a ticket, which lasts a day. A KDC that is starting gets ten seconds."""
        request = ("kinit", "-k", "-t", f"{self.folder}/keytab", "-c", self.tickets(user), user)
        for _ in range(100):
            with suppress(ClusterError):
                return self._run(*request)
            time.sleep(0.1)
        return self._run(*request)

    def tickets(self, user: str) -> str:
        return f"FILE:{self.folder}/tickets-{user}"

    def environment(self) -> dict[str, str]:
        """For every process of the cluster. It holds no ticket, so tasks have only their job's tokens."""
        file = f"{self.folder}/krb5.conf"
        java = f'"-Djava.security.krb5.conf={file}" "-Djava.library.path={self._native}"'
        return {"KRB5_CONFIG": file, "KRB5_KDC_PROFILE": file, "JAVA_TOOL_OPTIONS": java}

    def settings(self, submitter: str) -> dict[str, object]:
        # The shuffle serves only files that the submitter owns, and containers run as whoever started the cluster.
        rule = f"RULE:[1:$1]({submitter})s/.*/{getpass.getuser()}/"
        found: dict[str, object] = {
            "hadoop.security.authentication": "kerberos",
            "hadoop.security.auth_to_local": f"{rule}\nDEFAULT",
            "hadoop.rpc.protection": "privacy",
            "dfs.block.access.token.enable": "true",
            "dfs.data.transfer.protection": "privacy",
            "ignore.secure.ports.for.testing": "true",  # or the DataNode would need HTTPS
        }
        for prefix, (account, principal, keytab) in SERVICES.items():
            found[f"{prefix}.{principal}"] = f"{account}/localhost@{REALM}"
            found[f"{prefix}.{keytab}"] = self.folder / "keytab"
        return found

    def _unpack_native_library(self) -> None:
        [jar] = tools.fetch(POM, self._native).glob("*.jar")
        machine = platform.machine().replace("x86_64", "amd64")
        library = zipfile.Path(jar, f"nativelib/{platform.system()}-{machine}/libhadoop.so")
        if not library.exists():
            raise ClusterError("Kerberos needs Hadoop's native library, which is at hand only for Linux.")
        (self._native / library.name).write_bytes(library.read_bytes())

    def _run(self, name: str, *arguments: str, text: str = "") -> None:
        command = [_tool(name), *arguments]
        done = subprocess.run(command, input=text, env=self.environment(), capture_output=True, text=True)
        if done.returncode:
            raise ClusterError(f"{name} failed: {done.stderr.strip()}")


def _tool(name: str) -> str:
    if found := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])):
        return found
    raise ClusterError(f"There is no `{name}`. On Debian or Ubuntu: apt install krb5-kdc krb5-admin-server krb5-user.")
