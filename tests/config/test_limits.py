"""Files that would cost far more than their size, and the scanner that finds them and each key's line."""

import random
import tomllib

import pytest

from routelet import ConfigError
from routelet.config import loads
from routelet.config._scan import MAX_KEY_PARTS, first_excess, lines_of_places

DOTS = ".".join("a" * 50)


@pytest.mark.parametrize("part", ["a", " a ", '"a"', "'a.#'"])
@pytest.mark.parametrize(
    "form", ["{} = 1", "[{}]", "[[{}]]", "x = [{{ {} = 1 }}]", "x = {{ y = '''\"''', {} = 1 }}"]
)
def test_a_key_of_very_many_parts_is_refused_by_its_line(form, part):
    with pytest.raises(ConfigError, match=f"r.toml:3: a key has at most {MAX_KEY_PARTS} dotted parts"):
        loads(f"version = 1\n# it's\n{form.format('.'.join([part] * 12_000))}\n", name="r.toml")


def test_a_number_too_long_to_print_is_refused_by_its_line():
    with pytest.raises(ConfigError, match=r":1: .* at most 255 characters"):
        loads(f"version = 0x{'f' * 10_000}\n")


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_in_text_and_comments_are_not_a_keys(quote):
    config = loads(f"version = 1  # {DOTS}\ninterfaces.lo.description = {quote}{DOTS}{quote}")
    assert config.interfaces[0].description == DOTS


@pytest.mark.parametrize("rest", ['"' + '\\"' * 500_000, '"""' + "\n'" * 500_000, "[" * 500_000], ids=len)
def test_what_is_never_closed_is_refused(rest):
    with pytest.raises(ConfigError, match="not valid TOML"):
        loads(f"version = {rest}")


def test_a_fault_is_located_after_a_value_of_very_many_lines():
    text = 'version = 1\n[interfaces.lo]\ndescription = """' + "\\\n" * 100_000 + '"""\nmtu = 1\n'
    with pytest.raises(ConfigError, match=r":100004: interfaces\.lo\.mtu: "):
        loads(text)


SCALARS = [
    "1",
    "-1.5e3",
    "true",
    "1979-05-27 07:32:00.5",
    "''",
    '""',
    r'"a\"#[\\"',
    "'= \"{'",
    '"""\n[x]\n"""""',
    "'''a'\n# '''",
]


def random_document(rng):
    """Each key is named for the line that it is on."""

    def key():
        return rng.choice(["@{}", '"@{}.#"', "'@{}'", "@{} . y"]).format(f"_{rng.getrandbits(40)}")

    def value(depth):
        items = range(rng.randrange(3))
        match rng.randrange(3 if depth else 1):
            case 0:
                return rng.choice(SCALARS)
            case 1:
                return (
                    "["
                    + "".join(value(depth - 1) + rng.choice([",", ", # ]'\n", "\n,"]) for _ in items)
                    + "]"
                )
        return "{" + ", ".join(f"{key()} = {value(depth - 1)}" for _ in items) + "}"

    def statement():
        return rng.choice([f"[{key()}]", "[[list]]", "[[ list.inner ]]", "# a = [", f"{key()} = {value(3)}"])

    text = "\n".join(["[[list]]", *(statement() for _ in range(12))])
    return "\n".join(line.replace("@", f"{n}") for n, line in enumerate(text.split("\n"), 1))


def places(value, place=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in items:
        yield (*place, key)
        yield from places(each, (*place, key))


def test_the_scanner_finds_what_tomllib_does_each_on_its_line():
    rng = random.Random(0)
    for _ in range(500):
        text = random_document(rng)
        lines = lines_of_places(text)
        assert (first_excess(text), lines.keys()) == (None, {*places(tomllib.loads(text))}), text
        for (*_, key), line in lines.items():
            assert "_" not in str(key) or key.startswith(f"{line}_"), text


def test_damaged_text_is_refused_as_a_configuration_error():
    rng = random.Random(0)
    for _ in range(2000):
        text = [*f"version = 1\n{random_document(rng)}"]
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice(["", *"\"'[]{}.,=#\\\n\r "])
        with pytest.raises(ConfigError):
            loads("".join(text))
