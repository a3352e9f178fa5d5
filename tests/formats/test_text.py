"""The core's reader of text, beside protobuf's."""

import random
from pathlib import Path

import pytest
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from grappler import protos
from grappler.formats.text import parse
from grappler.formats.text_grammar import grammar_of
from grappler.schema.messages import serialize

EXAMPLE = Path(__file__).parents[2] / "examples" / "classifier.pbtxt"
USUAL = r"""
# a comment, with a lone " in it
node { name: 'a' "b" input: ["x", "^y"] input: [] device: "\303\251é\n\r\t\\\"\'\0" };
node: < attr { key: "k" value { i: 1 } }, attr { key: "k" value { f: -1.5e-3 } } >
node { attr [{ key: "l" value { list { i: [-9223372036854775808, 0] f: [inf, -0.0, nan, 1e39, .5] b: true } } }] }
node { attr { key: "t" value { s: "" tensor { dtype: DT_DOUBLE double_val: 0.1 uint64_val: 18446744073709551615 } } } }
node { attr { key: "u" value { tensor { dtype: 3 int_val: -2147483648 uint32_val: 4294967295 tensor_shape {} } } } }
versions { producer: 27 } versions { min_consumer: 12 }
"""


def by_core(text, message_class=protos.GraphDef):
    wire = grammar_of(message_class.DESCRIPTOR).to_wire(text.encode())
    try:
        return None if wire is None else serialize(message_class.FromString(wire))
    except DecodeError:
        return None


def by_protobuf(text, message_class=protos.GraphDef):
    return serialize(text_format.Merge(text, message_class()))


@pytest.mark.parametrize("text", [USUAL, EXAMPLE.read_text(), ""], ids=["usual", "example", "empty"])
def test_core_reads_what_programs_write(text):
    assert by_core(text) == by_protobuf(text)


@pytest.mark.parametrize("value", ["i: 010", "i: 0x10", "f: 1.5f", "b: t", r's: "\x41"', r's: "\u00e9"'])
def test_unusual_text_is_left_to_protobuf(value):
    text = f'node {{ attr {{ key: "k" value {{ {value} }} }} }}'
    assert by_core(text) is None
    assert serialize(parse(text, protos.GraphDef, "text")) == by_protobuf(text)


@pytest.mark.parametrize(
    "text", ["version: 2147483648", "version: -", "node {", "node { name: 'a\n' }", "node { >", "nodes {}", "}"]
)
def test_core_takes_no_wrong_text(text):
    assert by_core(text) is None


def test_whatever_the_core_reads_of_damaged_text_protobuf_reads_alike():
    draw, n_read = random.Random(0), 0
    for _ in range(3000):
        start = draw.randrange(len(USUAL))
        text = USUAL[:start] + draw.choice(["", *"0189-+.eE_xf\\\"'{}<>[]:,;# \n"]) + USUAL[start + draw.randrange(3) :]
        if (read := by_core(text)) is not None:
            n_read += 1
            assert read == by_protobuf(text), text
    assert n_read > 300
