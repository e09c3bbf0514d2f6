"""Damages a file: its bytes, its words and lines, or the tree that it encodes."""

import copy
import json
import re
import struct
import zlib
from contextlib import suppress

import msgspec
import pyarrow as pa
import zstandard
from pyarrow import parquet

from difftest.workload.export import toml_string

NUMBERS = [0, 1, 2, 3, 4, 7, 8, 31, 32, 33, 63, 64, 65, 255, 256, 1025, -1, -2, -(2**31), -(2**63)]
NUMBERS += [2**bits - less for bits in (16, 24, 31, 32, 40, 63, 64) for less in (0, 1)]
WORDS = ["", " ", ".", "..", "/", "\0", "é", "٣", "²", "nan", "inf", "-0", "1e999", "0x", "null", "true", "9" * 5000]
WORDS += ["x" * 300, "[" * 2000, "{", "*", "\\", '"', "#", ",", "=", "\r", "\x1b[2J", "&a [*a]", "!!set", "2001-13-01"]
OTHERS = [None, True, False, 0.5, -1e300, [], {}, [[]], [None], [0, 0, 0], {"type": "And"}]
_TOKEN = re.compile(rb"0x[0-9a-f]+|-?\d+|[A-Za-z_][\w-]*|[^\w\s]")


def bits(rng, data, span=None):
    """Mostly keeps the length, because offsets would otherwise all break at once."""
    data, place = bytearray(data), rng.choice(span or range(max(len(data), 1)))
    size = rng.choice([1, 2, 4, 8])
    field = slice(place - place % size, place - place % size + size)
    number = int.from_bytes(data[field], "little")
    match rng.randrange(20):
        case 0:
            return bytes(data[:place])
        case 1:
            data[place : place + rng.randrange(9)] = rng.randbytes(rng.randrange(9))
            return bytes(data)
        case 2 | 3 | 4 | 5 | 6 | 7:
            number ^= 1 << rng.randrange(8 * size)
        case 8 | 9 | 10:
            number += rng.choice([-64, -8, -4, -1, 1, 4, 8, 64])
        case 11 | 12:
            number = rng.getrandbits(64)
        case _:
            number = rng.choice(NUMBERS)
    data[field] = (number % 256**size).to_bytes(size, "little")
    return bytes(data)


def text(rng, data):
    lines, tokens = data.splitlines(keepends=True), list(_TOKEN.finditer(data))
    choice = rng.random()
    if choice < 0.1 or not tokens:
        return bits(rng, data)
    if choice < 0.35:
        place = rng.randrange(len(lines))
        lines[place : place + rng.choice([0, 1, 1, 8])] = rng.choices(lines, k=rng.choice([0, 0, 1, 2]))
        return b"".join(lines)
    token = rng.choice(tokens)
    old = token[0]
    if old[-1:].isdigit() and rng.random() < 0.7:
        new = (hex if old.startswith(b"0x") else str)(rng.choice(NUMBERS)).encode()
    else:
        new = rng.choice([rng.choice(tokens)[0], rng.choice(tokens)[0], rng.choice(WORDS).encode(), old.swapcase()])
    return data[: token.start()] + new + data[token.end() :]


def _places(node):
    for key in node.keys() if isinstance(node, dict) else range(len(node)):
        if isinstance(key, str) or key < 3 or key == len(node) - 1 or isinstance(node[key], dict | list):
            yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def tree(rng, root):
    places = list(_places(root))
    (node, key), (other, other_key) = rng.choice(places), rng.choice(places)
    old, choice = node[key], rng.random()
    if choice < 0.15:
        del node[key]
    elif choice < 0.25:
        node[key] = copy.deepcopy(other[other_key])
    elif choice < 0.35:
        node[key] = copy.deepcopy(rng.choice(rng.choice([OTHERS, WORDS, NUMBERS])))
    elif isinstance(old, bool):
        node[key] = not old
    elif isinstance(old, int | float):
        node[key] = rng.choice([rng.choice(NUMBERS), old + rng.choice([-4, -1, 1, 4])])
    elif isinstance(old, str):
        texts = [each[name] for each, name in places if isinstance(each[name], str)]
        node[key] = rng.choice([rng.choice(texts), text(rng, old.encode()).decode(errors="replace")])
    elif isinstance(old, list | bytes):
        node[key] = rng.choice([old[1:], old[:1], old * 2, old[::-1]])
    else:
        node[key] = None
    return root


def _structured(decode, encode, otherwise):
    def mutate(rng, data):
        if rng.random() < 0.75:
            with suppress(Exception):  # an earlier change has left no tree, or this one cannot be encoded
                return encode(tree(rng, decode(data)))
        return otherwise(rng, data)

    return mutate


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{toml_string(key)} = {_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def _encode_toml(root):
    return "".join(f"{toml_string(key)} = {_toml(value)}\n" for key, value in root.items()).encode()


def _decode_trace(data):
    source = pa.BufferReader(data)
    table = parquet.read_table(source) if data.startswith(b"PAR1") else pa.ipc.open_file(source).read_all()
    table.validate(full=True)
    return table


def trace(rng, data):
    """Whole files with wrong contents, as another emulator might write them, or else damaged bytes."""
    if rng.random() < 0.3:
        return bits(rng, data)
    with suppress(Exception):  # as in _structured
        table, sink, choice = _decode_trace(data), pa.BufferOutputStream(), rng.random()
        name = rng.choice(table.column_names)
        place = table.column_names.index(name)
        if choice < 0.25:
            table = table.replace_schema_metadata({"difftest": json_file(rng, table.schema.metadata[b"difftest"])})
        elif choice < 0.35:
            table = table.drop_columns([name])
        elif choice < 0.4:
            table = table.set_column(place, name, rng.choice(table.columns))
        elif choice < 0.5:
            table = table.take(rng.sample(range(len(table)), rng.randrange(1, len(table) + 1)))
        else:
            cells = table[name].to_pylist()
            row = rng.choice([row for row, cell in enumerate(cells) if cell] or [0])
            cells[row] = (tree(rng, [cells[row]]) or [None])[0]
            table = table.set_column(place, name, pa.array(cells, table[name].type))
        with (parquet.ParquetWriter if data.startswith(b"PAR1") else pa.ipc.new_file)(sink, table.schema) as writer:
            writer.write_table(table, rng.choice([7, 1000]))
        return sink.getvalue().to_pybytes()
    return data


def elf(rng, data):
    """Each header and section is as likely to be hit as any other, whatever its size."""
    spans = [range(64)]
    with suppress(struct.error, OverflowError):
        programs, sections, program_count, section_count = struct.unpack_from("<2Q8xH2xH", data, 32)
        spans += [range(programs, programs + 56 * program_count), range(sections, sections + 64 * section_count)] * 2
        for index in range(min(section_count, 32)):
            kind, start, size = struct.unpack_from("<4xI16x2Q", data, sections + 64 * index)
            spans += [range(start, start + size)] * (3 if kind == 7 else 1)  # notes have the most fields
    return bits(rng, data, rng.choice([span for span in spans if span and span.stop <= len(data)] or [None]))


def bundle(rng, data):
    if not data.startswith(b"CCOB") and rng.random() < 0.4:
        return compressed(data, rng.choice([2, 3]), rng.randrange(2))
    return bits(rng, data, rng.choice([range(32), range(200), None]))


def compressed(plain, version, method):
    payload = zstandard.compress(plain) if method else zlib.compress(plain)
    layout = struct.Struct("<4sHHII8x" if version == 2 else "<4sHHQQ8x")
    return layout.pack(b"CCOB", version, method, layout.size + len(payload), len(plain)) + payload


json_file = _structured(json.loads, lambda root: json.dumps(root).encode(), text)
json_lines = _structured(
    lambda data: list(map(json.loads, data.splitlines())), lambda root: "\n".join(map(json.dumps, root)).encode(), text
)

BY_SUFFIX = {
    ".arrow": trace,
    ".parquet": trace,
    ".bin": bits,
    ".bundle": bundle,
    ".co": elf,
    ".hsaco": elf,
    ".dat": _structured(msgspec.msgpack.decode, msgspec.msgpack.encode, bits),
    ".json": json_file,
    ".jsonl": json_lines,
    ".npy": lambda rng, data: text(rng, data[:128]) + data[128:],
    ".toml": _structured(msgspec.toml.decode, _encode_toml, text),
    ".yaml": _structured(msgspec.yaml.decode, msgspec.yaml.encode, text),
}
