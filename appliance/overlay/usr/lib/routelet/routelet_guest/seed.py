"""Reads a cloud-init NoCloud seed. It changes nothing, so a bad seed is refused whole."""

import base64
import gzip
import os
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import yaml

from routelet_guest import places, seed_network
from routelet_guest.settings import Management
from routelet_guest.system import GuestError

_T = TypeVar("_T")
_ALIASES = {
    "/etc/routelet": places.ROUTER_FILE.parent,
    "/etc/frr": places.FRR_FILE.parent,
    "/etc/swanctl": places.SWANCTL,
}
_KEY = re.compile(r"(.* )?(ssh|ecdsa|sk)-\S+ AAAA[\w+/=]+( .*)?")
_ANSWERS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
    "unchanged": None,
}


class _MetaData(msgspec.Struct, rename="kebab"):
    instance_id: str | int = "nocloud"
    local_hostname: str | None = None
    public_keys: str | list[str] = []


class _User(msgspec.Struct):
    name: str = ""
    ssh_authorized_keys: list[str] = []
    passwd: str | None = None
    hashed_passwd: str | None = None
    plain_text_passwd: str | None = None
    lock_passwd: bool = False


class _Password(msgspec.Struct):
    name: str
    password: str | None = None


class _Chpasswd(msgspec.Struct):
    users: list[_Password] = []
    lines: str | list[str] = msgspec.field(default=[], name="list")  # the older form: NAME:PASSWORD
    expire: bool = False


class _File(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    content: Any = ""
    encoding: str = "text/plain"
    permissions: str | int = 0o644
    owner: str = ""  # which follows from the path
    defer: bool = False


class _UserData(msgspec.Struct):
    hostname: str | None = None
    password: str | None = None
    chpasswd: _Chpasswd = msgspec.field(default_factory=_Chpasswd)
    ssh_pwauth: bool | str | int = "unchanged"
    ssh_authorized_keys: list[str] = []
    users: list[str | _User] = []
    write_files: list[_File] = []


class Seed(NamedTuple):
    instance_id: str
    hostname: str | None
    password: str | None
    ssh_passwords: bool | None  # whether SSH takes passwords, if the seed says
    keys: list[str]
    management: Management | None
    files: dict[Path, tuple[bytes, int]]  # with their modes
    ignored: list[str]


def load(directory: Path) -> Seed:
    meta = _converted("meta-data", _document(directory / "meta-data"), _MetaData)
    given = _document(directory / "user-data")
    user = _converted("user-data", given, _UserData)
    users = [each for each in user.users if isinstance(each, _User)]
    keys = [
        *(meta.public_keys.splitlines() if isinstance(meta.public_keys, str) else meta.public_keys),
        *user.ssh_authorized_keys,
        *(key for each in users if each.name == places.USER for key in each.ssh_authorized_keys),
    ]
    for key in keys:
        if not _KEY.fullmatch(key.strip()):
            raise GuestError(f"ssh_authorized_keys: {key[:30]!r} is not an SSH public key")
    network = _document(file) if (file := directory / "network-config").exists() else {}
    return Seed(
        instance_id=str(meta.instance_id),
        hostname=user.hostname or meta.local_hostname,
        password=_password(user, users),
        ssh_passwords=_ssh_passwords(user.ssh_pwauth),
        keys=[key.strip() for key in keys],
        management=_management(network),
        files={_path(each): (_content(each), _mode(each)) for each in user.write_files},
        ignored=[
            *(str(key) for key in given if key not in _UserData.__struct_fields__),
            *(f"the user {each.name}" for each in users if each.name != places.USER),
            *["others' passwords"] * bool(_changed_passwords(user.chpasswd).keys() - {places.USER}),
            *["chpasswd's expire"] * user.chpasswd.expire,
            *(
                f"{places.USER}'s {key}"
                for each in given.get("users", ())
                if isinstance(each, dict) and each.get("name") == places.USER
                for key in each.keys() - _User.__struct_fields__
            ),
            *seed_network.ignored(network),
        ],
    )


def _changed_passwords(chpasswd: _Chpasswd) -> dict[str, str | None]:
    lines = chpasswd.lines.splitlines() if isinstance(chpasswd.lines, str) else chpasswd.lines
    listed = (line.partition(":") for line in lines if line.strip())
    return {name.strip(): word for name, _, word in listed} | {
        each.name: each.password for each in chpasswd.users
    }


def _password(data: _UserData, users: list[_User]) -> str | None:
    """From any of cloud-init's keys for it, since one that was passed over would leave the console open."""
    given = [_changed_passwords(data.chpasswd).get(places.USER, "")]
    if given[0] in (None, "R", "RANDOM"):
        raise GuestError(f"chpasswd: the appliance makes no random passwords; give {places.USER} one")
    given.append(data.password)
    for user in (each for each in users if each.name == places.USER):
        given += [places.LOCKED * user.lock_passwd, user.hashed_passwd, user.plain_text_passwd, user.passwd]
    password = next(filter(None, given), None)
    if password and not password.isprintable():
        raise GuestError("password: it must be one line of printable characters")
    return password


def _ssh_passwords(value: bool | str | int) -> bool | None:
    if (word := str(value).strip().lower()) not in _ANSWERS:
        raise GuestError(f"ssh_pwauth: {value!r} is neither true nor false")
    return _ANSWERS[word]


def _document(path: Path) -> Any:
    try:
        document = yaml.safe_load(content := path.read_bytes())
    except OSError as error:
        raise GuestError(f"{path.name}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise GuestError(f"{path.name}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise GuestError(f"{path.name} is not YAML") from None
    is_cloud_config = content.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"#cloud-config")
    if document is not None and path.name == "user-data" and not is_cloud_config:
        raise GuestError("user-data must start with #cloud-config")
    if not isinstance(document, dict | None):
        raise GuestError(f"{path.name} is not a YAML mapping")
    return {key: value for key, value in (document or {}).items() if value is not None}


def _refusal(name: str, error: Exception) -> GuestError:
    """YAML takes even 52:54:00:12:34:00 for a number."""
    hint = "; put it in quotes" if re.match(r"Expected `str.*got `(int|float|bool)`", str(error)) else ""
    return GuestError(f"{name}: {str(error).replace('`$.', '`')}{hint}")


def _converted(name: str, document: object, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise _refusal(name, error) from None


def _management(document: dict[str, Any]) -> Management | None:
    try:
        return seed_network.management(document)
    except (ValueError, msgspec.ValidationError) as error:
        raise _refusal("network-config", error) from None


def _path(file: _File) -> Path:
    path = Path(os.path.normpath(file.path))
    for alias, directory in _ALIASES.items():
        if path.is_relative_to(alias):
            path = directory / path.relative_to(alias)
    if places.DATA not in path.parents:
        raise GuestError(f"write_files: {file.path} is not under /data, and nothing else is kept")
    return path


def _content(file: _File) -> bytes:
    if not isinstance(file.content, str | bytes):
        raise GuestError(f"write_files: the content of {file.path} is not text")
    content = file.content.encode() if isinstance(file.content, str) else file.content
    try:
        for step in reversed(file.encoding.lower().split("+")):
            if step in ("b64", "base64"):
                content = base64.b64decode(b"".join(content.split()), validate=True)
            elif step in ("gz", "gzip"):
                content = gzip.decompress(content)
            elif step != "text/plain":
                raise ValueError(step)
    except (ValueError, OSError, EOFError, zlib.error):
        raise GuestError(f"write_files: cannot decode {file.path} as {file.encoding}") from None
    return content


def _mode(file: _File) -> int:
    octal = f"{file.permissions:o}" if isinstance(file.permissions, int) else file.permissions
    if not re.fullmatch(r"(0o?)?[0-7]{3}", octal):
        raise GuestError(f"write_files: the permissions of {file.path} are not such as '0644'")
    return int(octal, 8)
