"""Verifying and timing execute a model. This finds what would reach outside the process if it ran."""

import re

from grappler.errors import InputError
from grappler.schema.messages import Message
from grappler.verification.subject import Subject

_MAX_NODES_NAMED = 5

_WRITES_FILES = re.compile(
    r"WriteFile|(Distributed)?Save.*|MergeV2Checkpoints|(Experimental)?DatasetToTFRecord|CacheDataset(V2)?"
    r"|Snapshot.*Dataset.*|Write.*Summary|Create.*Writer|ImportEvent|DebugIdentityV2|DumpTensor|CalibrationStatisticsSaver"
)
_CALLS_OUT = re.compile(
    r"(Eager)?PyFunc(Stateless)?|(Try)?Rpc.*|RemoteCall|DataServiceDataset.*|RegisterDataset.*|Collective.*"
    r"|(Experimental)?SqlDataset|DatasetFromGraph|Abort"
)
_READS_FILES = re.compile(
    r"ReadFile|(Experimental)?MatchingFiles(Dataset)?|ImmutableConst|.*Restore(V2|Slice)?|InitializeTableFromTextFile.*"
    r"|LoadAndRemapMatrix|GenerateVocabRemapping|LoadDataset|ListSnapshotChunksDataset|.*Reader(V2)?|Skipgram"
    r"|(Experimental)?(TFRecord|TextLine|FixedLengthRecord|CSV|LMDB)Dataset(V2)?|RecordInput"
)


def refuse_side_effects(subject: Subject, serving: list[Message], loading: list[Message]) -> None:
    """Raise if the nodes that run in a call, or while the model loads, could write files or call out.

    Loading may read files, and so may a model that has assets, unless it spells a URL, which TensorFlow would fetch.
    """
    spells_url = any(_spells_url(node) for node in (*loading, *serving))
    found = {
        f"{node.op} {node.name!r} {effect}": None
        for nodes, may_read in ((loading, True), (serving, bool(subject.asset_paths)))
        for node in nodes
        if (effect := _effect(node, may_read and not spells_url))
    }
    if found:
        more = f" and {len(found) - _MAX_NODES_NAMED} more" if len(found) > _MAX_NODES_NAMED else ""
        raise InputError(
            f"this would run {subject.label}, where {', '.join(list(found)[:_MAX_NODES_NAMED])}{more}; "
            "if you trust it, give --allow-side-effects"
        )


def _effect(node: Message, may_read: bool) -> str | None:
    prints_to_file = "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file:")
    if _WRITES_FILES.fullmatch(node.op) or prints_to_file:
        return "writes files"
    if _CALLS_OUT.fullmatch(node.op) or ("debug_urls" in node.attr and node.attr["debug_urls"].list.s):
        return "calls out"
    has_vocabulary_file = "vocab_file" in node.attr and node.attr["vocab_file"].s
    if not may_read and (_READS_FILES.fullmatch(node.op) or has_vocabulary_file):
        return "reads files"
    return None


def _spells_url(node: Message) -> bool:
    texts = (text for attr in node.attr.values() for text in (attr.s, *attr.tensor.string_val))
    return any(re.match(rb"[A-Za-z][A-Za-z0-9.]*://", text) for text in texts)
